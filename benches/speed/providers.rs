//! What providers cost: on the disk when tasks share one, and in time when one is large.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use serde_json::json;
use walkdir::os::unix::MetadataExt;
use walkdir::{DirEntry, WalkDir};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::catalog::{self, Instance};
use crate::figures::{Bench, median};
use crate::load::family_mib;
use crate::rig::{Rig, SERVICES, names, one_each};
use crate::support::{Aws, Reply, task, tools};
use crate::wire;

/// New tasks that start together.
pub fn shared(bench: &mut Bench) {
    let (rig, tasks) = (Rig::new(), names("app", bench.size(40, 4)));
    pack_provider(&rig);
    rig.register(&catalog::instances(&tasks, 1));
    rig.config(one_each(&tasks)).write();
    let _daemon = rig.start(&tasks, 1);

    let files = executables(rig.world.dir());
    let copies: BTreeSet<u64> = files.map(|file| file.metadata().unwrap().ino()).collect();
    assert!(!copies.is_empty(), "the provider was unpacked nowhere");
    bench.at_most(
        &format!("copies on disk for {} tasks", tasks.len()),
        copies.len() as f64,
        "",
        1.0,
    );
}

/// Terraform only links to a provider that is unpacked. An archive it unpacks, as it does a download.
fn pack_provider(rig: &Rig) {
    let unpacked = executables(&tools::provider_mirror()).next().unwrap();
    let mut above = unpacked.path().iter().rev().skip(1).map(|part| part.display());
    let (platform, version) = (above.next().unwrap(), above.next().unwrap());
    let dir = rig.world.path("packed/registry.terraform.io/hashicorp/local");
    fs::create_dir_all(&dir).unwrap();
    let archive = dir.join(format!("terraform-provider-local_{version}_{platform}.zip"));
    let mut archive = ZipWriter::new(File::create(archive).unwrap());
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    archive.start_file("terraform-provider-local", stored.unix_permissions(0o755)).unwrap();
    io::copy(&mut File::open(unpacked.path()).unwrap(), &mut archive).unwrap();
    archive.finish().unwrap();
    rig.world.take_providers_from(&rig.world.path("packed"));
}

/// The provider's executables under `dir`, by whatever links they are reached.
fn executables(dir: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    WalkDir::new(dir).follow_links(true).into_iter().flatten().filter(|file| {
        file.file_name().to_string_lossy().starts_with("terraform-provider-local")
            && file.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o100 != 0)
    })
}

/// The real AWS provider, kept alive. Against the same task without `warm_providers`.
pub fn warm(bench: &mut Bench) {
    let [baseline, ours] = [false, true].map(|warm| change_in_aws(bench, warm));
    bench.compare("one change applied with a warm provider", [ours, baseline], "s", 0.7);
}

/// The median seconds for a change, after the first apply.
fn change_in_aws(bench: &Bench, warm: bool) -> f64 {
    let rig = Rig::new();
    let (world, aws) = (&rig.world, Aws::start(&rig.world));
    world.write("parameter/main.tf", include_str!("parameter.tf"));
    world.write("parameter/variables.tf", SERVICES);
    let config = rig.config([task("lb").module("./parameter").with(r#"providers = ["aws"]"#)]);
    config
        .text(aws.provider("ssm"))
        .driver(if warm { "warm_providers = true" } else { "" })
        .write();
    rig.register(&[Instance::new("web", 0)]);
    let daemon = world.start();
    daemon.settle("lb");

    let changes = (1..=bench.size(5, 1)).map(|change| {
        let written = rig.register(&[Instance::new("web", change)]);
        let applied = wire::send(rig.api_port(), "POST", "/v1/tasks/lb/sync", "").answered;
        assert_eq!(members_in(&aws), change + 1);
        applied - written
    });
    let took = median(&Vec::from_iter(changes));
    let what = format!("memory between runs, with warm_providers = {warm}");
    bench.show(&what, family_mib(daemon.process.id()), "MiB");
    took
}

fn members_in(aws: &Aws) -> usize {
    let request = aws.request("ssm").header("X-Amz-Target", "AmazonSSM.GetParameter");
    let request = request.header("Content-Type", "application/x-amz-json-1.1");
    let answer = Reply::to(request.json(&json!({ "Name": "members" }))).expect(200);
    answer["Parameter"]["Value"].as_str().unwrap().parse().unwrap()
}
