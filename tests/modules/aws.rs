//! The module `aws-target-group`, with the real provider and moto standing in for AWS.

use serde_json::json;

use super::{builtin, instance};
use crate::support::{Http, Reply, World, tools, until};

/// Calls an action, and gives the sorted texts of the answer's elements named `wanted`.
fn call(moto: &Http, service: &str, form: &[(&str, &str)], wanted: &str) -> Vec<String> {
    // moto checks no signature, but finds the service in its scope.
    let scope =
        format!("AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/{service}/aws4_request");
    let reply = Reply::to(moto.request("POST", "/").header("Authorization", scope).form(form));
    assert_eq!(reply.status, 200, "{}", reply.text);
    let answer = roxmltree::Document::parse(&reply.text).unwrap();
    let found = answer.descendants().filter(|node| node.tag_name().name() == wanted);
    let mut texts: Vec<String> = found.filter_map(|node| node.text().map(Into::into)).collect();
    texts.sort();
    texts
}

#[test]
fn targets_come_and_go_with_the_instances() {
    let world = World::new();
    world.take_providers_from(&tools::mirror_of(tools::AWS_PROVIDER));
    world.set_env("AWS_EC2_METADATA_DISABLED", "true");
    let port = world.port("moto");
    let mut server = world.command(tools::MOTO.path());
    let _server = world.spawn("moto", server.args(["-H", "127.0.0.1", "-p", &port.to_string()]));
    let moto = Http::new(port);
    until("moto answers", || moto.get("/moto-api/").status == 200);

    let elb = |action: &str, form: &[(&str, &str)], wanted: &str| {
        let form = [&[("Action", action), ("Version", "2015-12-01")], form].concat();
        call(&moto, "elasticloadbalancing", &form, wanted)
    };
    let vpc = [("Action", "CreateVpc"), ("Version", "2016-11-15"), ("CidrBlock", "10.0.0.0/16")];
    let vpc = call(&moto, "ec2", &vpc, "vpcId").remove(0);
    let group = [
        ("Name", "web"),
        ("Protocol", "HTTP"),
        ("Port", "80"),
        ("TargetType", "ip"),
        ("VpcId", &vpc),
    ];
    let arn = elb("CreateTargetGroup", &group, "TargetGroupArn").remove(0);
    let targets = |field| elb("DescribeTargetHealth", &[("TargetGroupArn", &arn)], field);

    // Every request of the provider goes to moto.
    world.set_env("AWS_ENDPOINT_URL", moto.url(""));
    let provider = format!(
        r#"terraform_provider "aws" {{
          region = "us-east-1"
          access_key = "test"
          secret_key = "test"
          skip_credentials_validation = true
          skip_metadata_api_check = true
          skip_requesting_account_id = true
          endpoints {{ elbv2 = {:?} }}
        }}"#,
        moto.url("")
    );
    let task = builtin("aws-target-group", &format!("target_group_arn = {arn:?}"));
    let task = task.with(r#"providers = ["aws"]"#);
    world.config().file_catalog("catalog").text(provider).task(task).write();
    world.list_services(json!([
        instance("web", "1", "10.0.0.1", 8081),
        instance("web", "same-target", "10.0.0.1", 8081),
        instance("web", "2", "10.0.0.2", 8082),
        instance("web", "by-name", "localhost", 80),
        instance("web", "ipv6", "::1", 80),
    ]));
    world.run(&["run"]).succeeds();
    assert_eq!(targets("Id"), ["10.0.0.1", "10.0.0.2"]);

    world.list_services(json!([instance("web", "same-target", "10.0.0.1", 8081)]));
    world.run(&["run"]).succeeds();
    assert_eq!([targets("Id"), targets("Port")], [["10.0.0.1"], ["8081"]]);
}
