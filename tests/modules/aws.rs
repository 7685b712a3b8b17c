//! The module `aws-target-group`, with the real provider and moto standing in for AWS.

use serde_json::json;

use super::{builtin, instance};
use crate::support::{Aws, Reply, World};

/// Calls an action, and gives the sorted texts of the answer's elements named `wanted`.
fn call(aws: &Aws, service: &str, form: &[(&str, &str)], wanted: &str) -> Vec<String> {
    let reply = Reply::to(aws.request(service).form(form));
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
    let aws = Aws::start(&world);

    let elb = |action: &str, form: &[(&str, &str)], wanted: &str| {
        let form = [&[("Action", action), ("Version", "2015-12-01")], form].concat();
        call(&aws, "elasticloadbalancing", &form, wanted)
    };
    let vpc = [("Action", "CreateVpc"), ("Version", "2016-11-15"), ("CidrBlock", "10.0.0.0/16")];
    let vpc = call(&aws, "ec2", &vpc, "vpcId").remove(0);
    let group = [
        ("Name", "web"),
        ("Protocol", "HTTP"),
        ("Port", "80"),
        ("TargetType", "ip"),
        ("VpcId", &vpc),
    ];
    let arn = elb("CreateTargetGroup", &group, "TargetGroupArn").remove(0);
    let targets = |field| elb("DescribeTargetHealth", &[("TargetGroupArn", &arn)], field);

    let task = builtin("aws-target-group", &format!("target_group_arn = {arn:?}"));
    let task = task.with(r#"providers = ["aws"]"#);
    world.config().file_catalog("catalog").text(aws.provider("elbv2")).task(task).write();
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
