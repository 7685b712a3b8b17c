//! Variable files give a module what they would give it under plain Terraform.

use super::{by_hand, config, seen, shows, start};
use crate::support::task;

const HCL: &str = "a = {\r\n size = 1\r\n size = 2\r\n third = 1 / 3\r\n long = 18446744073709551617\r\n\
                   crlf = <<E\r\nx\r\nE\r\n\
                   loop = <<-E\n    %{ for it in [1, 2] ~}\n    - ${it}\n    %{ endfor ~}\n    E\n}\n";
const JSON: &str = r#"{"//": "why", "b": {"//": "${kept}", "long": 18446744073709551617}}"#;

#[test]
fn terraform_reads_the_values_and_a_comment_is_no_change() {
    let world = start();
    let variables =
        "variable \"services\" { default = {} }\nvariable \"a\" {}\nvariable \"b\" {}\n";
    for dir in ["plain", "own"] {
        world.write(format!("{dir}/main.tf"), shows(&world, "[var.a, var.b]") + variables);
    }
    world.write("a.tfvars", HCL);
    world.write("b.tfvars.json", JSON);
    by_hand(&world, "plain", &["init"]);
    by_hand(
        &world,
        "plain",
        &["apply", "-auto-approve", "-var-file=../a.tfvars", "-var-file=../b.tfvars.json"],
    );
    let expected = world.read("seen");
    world.remove("seen");

    config(
        &world,
        task("lb").module("./own").with(r#"variable_files = ["a.tfvars", "b.tfvars.json"]"#),
    )
    .write();
    let daemon = world.start();
    daemon.settle("lb");
    assert_eq!(world.read("seen"), expected);
    assert_eq!(seen(&world)[0]["crlf"], "x\r\n");

    world.write("a.tfvars", format!("# A comment.\n{}", HCL.replace("size = 2", "size   = 2")));
    assert_eq!(daemon.call("POST", "/v1/reload", serde_json::json!({})).status, 200);
    daemon.settle("lb");
    assert_eq!(daemon.log().matches("executing task").count(), 1);

    world.write("a.tfvars", "\na = [\n  1 + \"one\",\n]\n");
    world.run(&["inspect"]).fails().says("a.tfvars:3, in the variable");
}
