//! The repository's Terraform files are formatted.

use std::fs;
use std::path::Path;

use walkdir::WalkDir;

use crate::support::{Outcome, World, tools};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// What running an example leaves in its directory, and its `.gitignore` must list.
const LEFTOVERS: [&str; 2] = ["out", "sync-tasks"];

#[test]
fn terraform_files_are_formatted() {
    let world = World::new();
    let repository = Path::new(REPOSITORY);
    let is_source = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0
            || !(name.starts_with('.') || name == "target" || LEFTOVERS.contains(&&*name))
    };
    // A copy, because `-recursive` would also judge build output and generated root modules.
    let mut files = 0;
    for entry in WalkDir::new(repository).into_iter().filter_entry(is_source) {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "tf") {
            let copy = Path::new("copy").join(path.strip_prefix(repository).unwrap());
            world.write(copy, fs::read(&path).unwrap());
            files += 1;
        }
    }
    assert_ne!(files, 0);
    let mut terraform = world.command(tools::TERRAFORM.path());
    Outcome::of(terraform.args(["-chdir=copy", "fmt", "-check", "-recursive", "-no-color"]))
        .succeeds();
}
