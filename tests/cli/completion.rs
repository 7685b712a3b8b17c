//! Shell completion. `HOME` is the world's own.

use crate::support::{Outcome, World};

/// The sorted candidates for the end of `line`.
pub fn complete(world: &World, line: &str) -> Vec<String> {
    let outcome = Outcome::of(world.tfsync(&[]).env("COMP_LINE", line)).succeeds();
    assert_eq!(outcome.stderr, "");
    let mut candidates: Vec<_> = outcome.stdout.lines().map(str::to_owned).collect();
    candidates.sort();
    candidates
}

#[test]
fn commands_flags_and_paths_are_completed() {
    let world = World::new();
    world.set_env("CTS_ADDRESS", format!("http://127.0.0.1:{}", world.port("nobody")));
    assert_eq!(complete(&world, "tfsync st"), ["start"]);
    assert_eq!(complete(&world, "tfsync task d"), ["delete", "disable"]);
    assert_eq!(complete(&world, "tfsync start -con"), ["-config-dir", "-config-file"]);
    assert_eq!(complete(&world, "tfsync start -config-dir mod"), ["module/"]);
    assert_eq!(complete(&world, "tfsync task create -task-file=module/m"), ["module/main.tf"]);
    assert_eq!(complete(&world, "tfsync task enable "), [""; 0]);
    world.run(&["completions", "bash"]).succeeds().says("--auto-approve");
}

#[test]
fn the_hook_is_added_once_and_removed_without_a_trace() {
    let world = World::new();
    world.run(&["-autocomplete-install"]).exits(1).says("no start-up file");
    let mine = "alias ll='ls -l'\n";
    world.write("dotfiles/profile", mine);
    std::os::unix::fs::symlink("../dotfiles/profile", world.path("home/.bash_profile")).unwrap();
    world.write("home/.zshrc", "setopt autocd");
    world.write("home/.config/fish/config.fish", "");
    let fish = "home/.config/fish/completions/tfsync.fish";

    assert_eq!(world.run(&["-autocomplete-install"]).succeeds().output(), "");
    let bash = ["-c", ". home/.bash_profile && complete -p tfsync"];
    Outcome::of(world.command("bash").args(bash)).succeeds().says("complete -C");
    assert!(world.read("home/.zshrc").starts_with("setopt autocd\nautoload"));
    assert!(world.read(fish).contains("COMP_LINE"));
    world.run(&["-autocomplete-install"]).exits(1).says("already");

    world.run(&["-autocomplete-uninstall"]).succeeds();
    assert_eq!(world.read("dotfiles/profile"), mine);
    assert!(world.path("home/.bash_profile").is_symlink() && !world.path(fish).exists());
    assert!(!world.read("home/.zshrc").contains("tfsync"));
    world.run(&["-autocomplete-uninstall"]).exits(1);
}
