//! Which versions and which configurations of providers a module gets.

use std::fs;

use serde_json::json;
use walkdir::WalkDir;

use super::{by_hand, config, seen, shows, start};
use crate::support::{Vault, World, task, tools};

/// Adds a version to the world's mirror. Every version is the same program.
fn offer(world: &World, kind: &str, version: &str) {
    let real = match kind {
        "local" => tools::provider_mirror(),
        _ => tools::mirror_of(tools::NULL_PROVIDER),
    };
    let address = format!("registry.terraform.io/hashicorp/{kind}");
    let package = fs::read_dir(real.join(&address)).unwrap().next().unwrap().unwrap().path();
    for file in WalkDir::new(&package).min_depth(2).into_iter().map(|it| it.unwrap().into_path()) {
        let copy = world
            .path("mirror")
            .join(&address)
            .join(version)
            .join(file.strip_prefix(&package).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
    world.take_providers_from(&world.path("mirror"));
}

fn require(world: &World, local: &str, null: &str) {
    let text = format!("required_providers {{\nlocal = {local:?}\nnull = {null:?}\n}}");
    world.write("own/main.tf", format!("variable \"services\" {{}}\nterraform {{\n{text}\n}}\n"));
}

/// The versions of `local` and `null`.
fn locked(world: &World) -> Vec<String> {
    let lock = world.read("sync-tasks/lb/.terraform.lock.hcl");
    let lines = lock.lines().filter(|line| line.trim().starts_with("version"));
    lines.map(|line| line.split('"').nth(1).unwrap().to_owned()).collect()
}

#[test]
fn only_the_provider_that_must_be_raised_is_and_a_modules_lock_file_has_the_last_word() {
    let world = start();
    config(&world, task("lb").module("./own")).write();
    ["local", "null"].into_iter().for_each(|kind| offer(&world, kind, "1.0.0"));
    require(&world, "1.0.0", "~> 1.0");
    by_hand(&world, "own", &["init"]);
    fs::rename(world.path("own/.terraform.lock.hcl"), world.path("lock")).unwrap();
    world.run(&["run"]).succeeds();

    ["local", "null"].into_iter().for_each(|kind| offer(&world, kind, "1.1.0"));
    require(&world, "1.1.0", "~> 1.0");
    world.run(&["run"]).succeeds();
    assert_eq!(locked(&world), ["1.1.0", "1.0.0"]);

    fs::rename(world.path("lock"), world.path("own/.terraform.lock.hcl")).unwrap();
    world.run(&["run"]).fails().says("update the lock file beside the module");
    require(&world, "~> 1.0", "~> 1.0");
    world.run(&["run"]).succeeds();
    assert_eq!(locked(&world), ["1.0.0", "1.0.0"]);
}

#[test]
fn a_module_gets_each_alias_of_a_provider_with_its_own_settings() {
    let world = start();
    let vault = Vault::start(&world);
    let mirrors = [tools::provider_mirror(), tools::mirror_of(tools::VAULT_PROVIDER)];
    let mirrors =
        String::from_iter(mirrors.map(|it| format!("filesystem_mirror {{ path = {it:?} }}\n")));
    world.write("terraformrc", format!("provider_installation {{\n{mirrors}}}\n"));
    let mut blocks = String::new();
    for (alias, nested) in [("east", ""), ("west", r#"headers { name = "a" value = "b" }"#)] {
        let created = vault.write("auth/token/create", json!({ "display_name": alias }));
        let token = created["auth"]["client_token"].as_str().unwrap();
        blocks += &format!(
            "terraform_provider \"vault\" {{ alias = {alias:?} address = {:?} token = {token:?} skip_child_token = true {nested} }}\n",
            vault.http.url("")
        );
    }
    let read = |name: &str, provider: &str| {
        format!(
            "data \"vault_generic_secret\" {name:?} {{\nprovider = {provider}\npath = \"auth/token/lookup-self\"\n}}\n"
        )
    };
    let names = "[for it in [data.vault_generic_secret.a, data.vault_generic_secret.b] : nonsensitive(it.data.display_name)]";
    for (providers, aliases, uses, expected) in [
        (
            r#""vault.east", "vault.west""#,
            "vault.east, vault.west",
            ["vault.west", "vault.east"],
            ["west", "east"],
        ),
        (r#""vault.east", "vault.west""#, "vault.west", ["vault", "vault.west"], ["east", "west"]),
        (r#""vault.west""#, "vault.west", ["vault", "vault.west"], ["west", "west"]),
    ] {
        let required = format!(
            "vault = {{ source = \"hashicorp/vault\", configuration_aliases = [{aliases}] }}"
        );
        let head = format!(
            "variable \"services\" {{}}\nterraform {{\nrequired_providers {{\n{required}\n}}\n}}\n"
        );
        world.write(
            "own/main.tf",
            head + &read("a", uses[0]) + &read("b", uses[1]) + &shows(&world, names),
        );
        let lb = task("lb").module("./own").with(&format!("providers = [{providers}]"));
        config(&world, lb).text(&blocks).driver("warm_providers = true").write();
        world.run(&["run"]).succeeds();
        assert_eq!(
            seen(&world),
            json!(expected.map(|name| format!("token-{name}"))),
            "{providers}"
        );
    }
}
