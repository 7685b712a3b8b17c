//! `-autocomplete-install` and `-autocomplete-uninstall`: one line in each shell's start-up file,
//! which makes the shell ask `complete`. Every other byte of the file stays as it was.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::exit::Code;
use super::flags::program;
use crate::files;

const BASH_FILES: &[&str] = match cfg!(target_os = "macos") {
    true => &[".bash_profile"],
    false => &[".bashrc", ".bash_profile", ".bash_login", ".profile"],
};
const ZSH_PRELUDE: &str = "autoload -U +X bashcompinit && bashcompinit";

struct ShellHook {
    file: PathBuf,
    line: String,
    /// A line that must come before, and that other programs' hooks may share.
    prelude: Option<&'static str>,
}

pub fn install() -> Result<Code, String> {
    each_hook("is already installed", |hook, text| {
        if has_line(text, &hook.line) {
            return Ok(false);
        }
        let prelude = hook.prelude.filter(|prelude| !has_line(text, prelude));
        let mut lines = if text.is_empty() || text.ends_with(b"\n") { vec![] } else { vec![""] };
        lines.extend(prelude.into_iter().chain([hook.line.as_str(), ""]));
        hook.file.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = File::options().append(true).create(true).open(&hook.file)?;
        file.write_all(lines.join("\n").as_bytes()).map(|()| true)
    })
}

pub fn uninstall() -> Result<Code, String> {
    each_hook("is not installed", |hook, text| {
        if !has_line(text, &hook.line) {
            return Ok(false);
        }
        let others = lines(text).filter(|line| line.trim_ascii() != hook.line.as_bytes());
        let kept: Vec<u8> = others.flatten().copied().collect();
        // An empty file would hide the completions that fish finds elsewhere.
        if kept.is_empty() && hook.file.extension().is_some_and(|end| end == "fish") {
            return fs::remove_file(&hook.file).map(|()| true);
        }
        // Start-up files are often links into a repository.
        let target = hook.file.canonicalize()?;
        let mode = target.metadata()?.permissions().mode() & 0o777;
        files::write_whole(&target, &kept, mode).map(|()| true).map_err(io::Error::other)
    })
}

/// `change` says whether it had anything to do. It is an error if no hook had.
fn each_hook(
    state: &str,
    change: impl Fn(&ShellHook, &[u8]) -> io::Result<bool>,
) -> Result<Code, String> {
    let mut changed = false;
    for hook in hooks()? {
        let text = if hook.file.exists() { fs::read(&hook.file) } else { Ok(Vec::new()) };
        let result = text.and_then(|text| change(&hook, &text));
        changed |= result.map_err(|error| format!("{}: {error}", hook.file.display()))?;
    }
    changed.then_some(Code::Success).ok_or_else(|| format!("completion {state}"))
}

fn hooks() -> Result<Vec<ShellHook>, String> {
    let home = std::env::home_dir().ok_or("cannot find the home directory")?;
    let binary = std::env::current_exe().map_err(|error| format!("cannot find myself: {error}"))?;
    let (name, binary) = (program(), quoted(&binary.to_string_lossy()));
    // The argument of `complete -C` is itself a command line.
    let command = quoted(&binary);
    let mut hooks = Vec::new();
    if let Some(file) = BASH_FILES.iter().map(|file| home.join(file)).find(|file| file.exists()) {
        hooks.push(ShellHook {
            file,
            line: format!("complete -C {command} {name}"),
            prelude: None,
        });
    }
    if home.join(".zshrc").exists() {
        let line = format!("complete -o nospace -C {command} {name}");
        hooks.push(ShellHook { file: home.join(".zshrc"), line, prelude: Some(ZSH_PRELUDE) });
    }
    let config = std::env::var_os("XDG_CONFIG_HOME").filter(|dir| Path::new(dir).is_absolute());
    let fish = config.map_or_else(|| home.join(".config"), PathBuf::from).join("fish");
    if fish.is_dir() {
        let ask = quoted(&format!("(env COMP_LINE=(commandline -cp) {binary})"));
        let line = format!("complete -f -c {name} -a {ask}");
        let file = fish.join(format!("completions/{name}.fish"));
        hooks.push(ShellHook { file, line, prelude: None });
    }
    if hooks.is_empty() {
        return Err(format!("found no start-up file of bash, zsh or fish in {}", home.display()));
    }
    Ok(hooks)
}

/// One word for any of the three shells.
fn quoted(text: &str) -> String {
    match text.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c)) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

fn has_line(text: &[u8], wanted: &str) -> bool {
    lines(text).any(|line| line.trim_ascii() == wanted.as_bytes())
}
