//! Finding and installing the Terraform binary.
//!
//! Where a test needs a version that is not pinned, a script claims to be that version and hands
//! all other work to the real binary.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::mirror::{Mirror, Release, archive};
use crate::support::{Outcome, Signal, World, task, tools, until};

const CANNOT_INSTALL: i32 = 16;

/// A world with nothing on `PATH` or in the cache, and an empty mirror.
struct Machine {
    world: World,
    mirror: Mirror,
}

impl Machine {
    fn new() -> Self {
        let (world, mirror) = (World::new(), Mirror::start());
        world.set_env(
            "PATH",
            std::env::join_paths([world.path("bin"), world.path("bin2")]).unwrap(),
        );
        world.write("mirror.asc", mirror.public_key());
        world.write("catalog.json", r#"{"service": {"name": "web", "port": 80}}"#);
        world.write("empty/main.tf", "variable \"services\" {}\n");
        Self { world, mirror }
    }

    /// Writes a configuration whose driver has these `settings`, and gives the flag that names it.
    fn configure(&self, name: &str, settings: &str) -> String {
        let text = format!(
            "working_dir = \"work-{name}\"\n\
             driver \"terraform\" {{\n{settings}\n}}\n\
             catalog \"file\" {{ path = \"catalog.json\" }}\n{}",
            task("lb").module("./empty")
        );
        self.world.write(format!("{name}.hcl"), text);
        format!("-config-file={name}.hcl")
    }

    fn use_mirror(&self) -> String {
        format!("releases_url = {:?}\nreleases_key = \"mirror.asc\"\n", self.mirror.url)
    }

    #[track_caller]
    fn run(&self, settings: &str) -> Outcome {
        self.world.run(&["run", &self.configure("main", &(self.use_mirror() + settings))])
    }

    fn script(&self, claim: &str) -> String {
        format!(
            "#!/bin/sh\n\
             if [ \"$1\" = version ]; then echo '{claim}'; exit; fi\n\
             echo '{claim}' > {:?}\n\
             exec {:?} \"$@\"\n",
            self.world.path("used"),
            tools::TERRAFORM.path()
        )
    }

    fn executable(&self, path: &str, content: &str) {
        fs::set_permissions(self.world.write(path, content), Permissions::from_mode(0o755))
            .unwrap();
    }

    fn place(&self, path: &str, claim: &str) {
        self.executable(path, &self.script(claim));
    }

    fn publish(&self, version: &str) -> Release {
        let script = self.script(&format!("Terraform v{version}"));
        self.mirror.publish("terraform", version, script.as_bytes())
    }

    /// The claim of the script that last ran a task.
    fn used(&self) -> String {
        self.world.read("used").trim().to_owned()
    }

    /// What `tools/` holds besides the lock.
    fn installed(&self) -> Vec<String> {
        let entries = fs::read_dir(self.world.path("tools")).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name != ".tfsync-install.lock").collect()
    }

    /// Asserts that installing into `tools/` fails for this `reason` and leaves nothing there.
    #[track_caller]
    fn refuses(&self, settings: &str, reason: &str) {
        self.run(&format!("path = \"tools\"\n{settings}")).exits(CANNOT_INSTALL).says(reason);
        assert_eq!(self.installed(), [""; 0]);
    }
}

#[test]
fn a_signed_release_of_real_terraform_is_installed_and_runs_the_task() {
    let machine = Machine::new();
    let real = fs::read(tools::TERRAFORM.path()).unwrap();
    let said = Outcome::of(machine.world.command(tools::TERRAFORM.path()).arg("version")).stdout;
    let version = said.split_whitespace().nth(1).unwrap().trim_start_matches('v');
    machine.mirror.publish("terraform", version, &real);

    machine.run(r#"path = "tools""#).succeeds();

    assert_eq!(machine.installed(), ["terraform"]);
    assert!(fs::read(machine.world.path("tools/terraform")).unwrap() == real);
}

#[test]
fn a_constraint_installs_the_newest_stable_match_into_the_cache_once() {
    let machine = Machine::new();
    let [_, newest, ..] =
        ["1.9.8", "1.10.2", "1.10.3", "1.11.0-rc1", "2.0.0"].map(|it| machine.publish(it));

    for _ in 0..2 {
        machine.run(r#"version = "~> 1.9, != 1.10.3""#).succeeds();
    }

    assert_eq!(machine.used(), "Terraform v1.10.2");
    assert!(machine.world.path("home/.cache/tfsync/terraform/1.10.2/terraform").is_file());
    assert_eq!(machine.mirror.requests("/terraform/index.json"), 1);
    assert_eq!(machine.mirror.requests(&newest.archive), 1);
}

#[test]
fn opentofu_is_installed_from_its_own_layout() {
    let machine = Machine::new();
    machine.world.set_env("XDG_CACHE_HOME", machine.world.path("cache"));
    for version in ["1.10.0", "1.11.0-beta1"] {
        let script = machine.script(&format!("OpenTofu v{version}"));
        machine.mirror.publish("tofu", version, script.as_bytes());
    }

    machine.run(r#"distribution = "opentofu""#).succeeds();

    assert_eq!(machine.used(), "OpenTofu v1.10.0");
    assert!(machine.world.path("cache/tfsync/opentofu/1.10.0/tofu").is_file());
}

#[test]
fn an_old_release_needs_no_index_and_is_checked_by_the_signature_named_after_the_key() {
    let machine = Machine::new();
    let (mirror, release) = (&machine.mirror, machine.publish("0.14.0"));
    let named = format!("{}.{}.sig", release.checksums, mirror.key_id());
    mirror.put(&named, mirror.get(&release.signature));
    mirror.put(&release.signature, Mirror::start().sign(&mirror.get(&release.checksums)));

    machine.run(r#"version = "0.14.0""#).succeeds();

    assert_eq!(machine.used(), "Terraform v0.14.0");
    assert_eq!(mirror.requests("/terraform/index.json"), 0);
}

#[test]
fn a_tampered_archive_is_refused_and_never_run() {
    let machine = Machine::new();
    let release = machine.publish("1.9.8");
    let planted = format!("#!/bin/sh\necho ran > {:?}\n", machine.world.path("used"));
    machine.mirror.put(&release.archive, archive("terraform", planted.as_bytes()));

    machine.refuses("", "was damaged or altered");
    assert_eq!(machine.used(), "");
}

#[test]
fn checksums_that_the_key_did_not_sign_are_refused_before_the_archive_is_fetched() {
    let machine = Machine::new();
    let (mirror, release) = (&machine.mirror, machine.publish("1.9.8"));
    let by_another_key = Mirror::start().sign(&mirror.get(&release.checksums));

    for signature in [by_another_key, mirror.sign(b"other checksums"), Vec::new()] {
        mirror.put(&release.signature, signature);
        machine.refuses("", "is not by the key");
    }
    assert_eq!(mirror.requests(&release.archive), 0);
}

#[test]
fn a_mirror_is_held_to_the_vendors_key_and_its_password_is_not_shown() {
    let machine = Machine::new();
    machine.publish("1.9.8");
    let url = machine.mirror.url.replace("//", "//reader:swordfish@");

    let flag = machine.configure("main", &format!("releases_url = {url:?}"));
    let outcome = machine.world.run(&["run", &flag]).exits(CANNOT_INSTALL);

    let outcome = outcome.says("is not by the key C874011F0AB405110D02105534365D9472D7468F");
    assert!(!outcome.output().contains("swordfish"));
}

#[test]
fn the_signed_files_of_one_release_cannot_pass_for_another() {
    let machine = Machine::new();
    let (old, new) = (machine.publish("1.0.0"), machine.publish("1.9.8"));
    machine.mirror.put(&new.archive, machine.mirror.get(&old.archive));
    machine.mirror.put(&new.checksums, machine.mirror.get(&old.checksums));
    machine.mirror.put(&new.signature, machine.mirror.get(&old.signature));

    machine.refuses("", "no checksum for terraform_1.9.8_");
}

#[test]
fn a_binary_that_is_not_the_promised_version_is_not_kept() {
    let machine = Machine::new();
    machine.mirror.publish("terraform", "1.9.8", machine.script("Terraform v1.0.0").as_bytes());

    machine.refuses("", "its binary is Terraform 1.0.0, not Terraform 1.9.8");
}

#[test]
fn a_cut_transfer_leaves_nothing_and_is_tried_three_times() {
    let machine = Machine::new();
    machine.publish("1.9.8");
    machine.mirror.cut_archives(3 + 2);

    machine.refuses("", "the transfer broke off");
    machine.run(r#"path = "tools""#).succeeds();
    assert_eq!(machine.installed(), ["terraform"]);
}

#[test]
fn two_processes_at_once_download_once_and_both_run() {
    let machine = Machine::new();
    let (world, release) = (&machine.world, machine.publish("1.9.8"));
    machine.mirror.hold_archives();
    let start = |name| {
        world.spawn(
            name,
            &mut world.tfsync(&["run", &machine.configure(name, &machine.use_mirror())]),
        )
    };

    let mut first = start("first");
    until("the first is downloading", || machine.mirror.requests(&release.archive) == 1);
    let mut second = start("second");
    until("the second waits", || world.read("second.log").contains("waiting for another process"));
    machine.mirror.release_archives();

    assert_eq!([first.wait(), second.wait()], [0, 0]);
    assert_eq!(machine.mirror.requests(&release.archive), 1);
}

#[test]
fn a_process_killed_while_downloading_does_not_hinder_the_next() {
    let machine = Machine::new();
    let (world, release) = (&machine.world, machine.publish("1.9.8"));
    machine.mirror.hold_archives();
    let flag = machine.configure("main", &(machine.use_mirror() + r#"path = "tools""#));
    let mut killed = world.spawn("killed", &mut world.tfsync(&["run", &flag]));
    until("it is downloading", || machine.mirror.requests(&release.archive) == 1);
    killed.signal(Signal::KILL);
    killed.wait();
    assert!(!world.path("tools/terraform").exists());
    machine.mirror.release_archives();

    world.run(&["run", &flag]).succeeds();
    assert_eq!(machine.installed(), ["terraform"]);
}

#[test]
fn the_first_suitable_binary_is_taken_from_the_current_directory_then_path() {
    let machine = Machine::new();
    machine.place("terraform", "Terraform v1.5.7");
    machine.place("bin/terraform", "OpenTofu v1.10.0");
    machine.place("bin2/terraform", "Terraform v1.9.8");
    machine.place("home/.cache/tfsync/terraform/1.10.0/terraform", "Terraform v1.10.0");

    machine.run("").succeeds();
    assert_eq!(machine.used(), "Terraform v1.5.7");
    machine.run(r#"version = ">= 1.9""#).succeeds().says("is OpenTofu 1.10.0, not Terraform");
    assert_eq!(machine.used(), "Terraform v1.9.8");
}

#[test]
fn the_binary_at_path_is_used_with_a_warning_if_its_exact_version_or_distribution_differs() {
    let machine = Machine::new();
    machine.place("tools/terraform", "OpenTofu v99.0.0");

    let outcome = machine.run("path = \"tools\"\nversion = \"1.9.8\"").succeeds();

    outcome.says("not version 1.9.8").says("is OpenTofu 99.0.0, not Terraform");
    assert_eq!(machine.used(), "OpenTofu v99.0.0");
}

#[test]
fn an_unsuitable_binary_at_path_is_an_error_and_is_left_alone() {
    let machine = Machine::new();
    machine.publish("1.9.8");
    for (script, reason) in [
        (machine.script("Terraform v0.12.31"), "needs 0.13 or later"),
        (machine.script("Terraform v1.5.7"), r#"version = "~> 1.9" does not allow"#),
        (machine.script("Vault v1.9.8"), "does not print a Terraform or OpenTofu version"),
        ("#!/bin/sh\necho no version is set >&2; exit 1".to_owned(), "no version is set"),
        ("#!/bin/sh\nwhile :; do printf %9999s; done".to_owned(), "printed more than"),
    ] {
        machine.executable("tools/terraform", &script);
        machine.run("path = \"tools\"\nversion = \"~> 1.9\"").exits(CANNOT_INSTALL).says(reason);
        assert_eq!(machine.world.read("tools/terraform"), script);
    }
}

#[test]
fn when_every_source_fails_the_error_says_why_for_each_and_what_to_do() {
    let machine = Machine::new();
    machine.publish("1.5.7");
    machine.publish("1.9.8");
    machine.place("bin/terraform", "Terraform v1.3.9");
    machine.place("bin/tofu", "OpenTofu v1.10.0");

    machine
        .run("version = \">= 1.10\"\ninstall_sources = [\"conda\", \"releases\"]")
        .exits(CANNOT_INSTALL)
        .says("bin/terraform is Terraform 1.3.9, not Terraform >= 1.10")
        .says("- conda: none of micromamba, mamba and conda is on PATH")
        .says("- releases: none of its versions for this machine matches; they run from 1.5.7 to 1.9.8")
        .says(r#"bin/tofu, set distribution = "opentofu""#)
        .says("Install it yourself on PATH");
}

#[test]
fn conda_forge_supplies_the_version_asked_for_when_the_source_before_it_fails() {
    let machine = Machine::new();
    let world = &machine.world;
    let client = tools::conda_client().expect("this test needs micromamba, mamba or conda on PATH");
    fs::create_dir(world.path("bin")).unwrap();
    symlink(&client, world.path("bin").join(client.file_name().unwrap())).unwrap();
    world.set_env("PATH", format!("{}:/usr/bin:/bin", world.path("bin").display()));
    // The client keeps the user's mirrors, proxies and package cache, which has this version.
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy();
        let marks = ["HOME", "CONDA", "MAMBA", "PROXY", "SSL_", "CA_BUNDLE"];
        if marks.iter().any(|mark| name.to_uppercase().contains(mark)) {
            world.set_env(&name, value);
        }
    }

    let settings = "path = \"tools\"\nversion = \"~> 1.14.0, <= 1.14.3\"\n";
    machine.run(&format!("{settings}install_sources = [\"releases\", \"conda\"]")).succeeds();

    assert_eq!(machine.installed(), ["terraform"]);
    Outcome::of(world.command(world.path("tools/terraform")).arg("version"))
        .says("Terraform v1.14.3");
}
