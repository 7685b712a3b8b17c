//! Finds and parses the files that the command line names, in the order in which they merge.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::syntax::{self, Diagnostic, Format, SyntaxNode};
use super::{Host, Report};
use crate::text;

const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_TOTAL_BYTES: u64 = 64 << 20;
/// The most configuration files that one directory may have.
const MAX_FILES: usize = 10_000;

pub fn read(host: &Host, paths: &[PathBuf], report: &Report) -> Vec<SyntaxNode> {
    let mut files = Vec::new();
    for path in paths {
        let found = expand(host, path, report)
            .map_err(|error| Diagnostic::error(format!("cannot read {}: {error}", path.display())));
        files.extend(report.ok(found).unwrap_or_default());
    }
    let readable = files.iter().filter(|file| Format::of(file).is_some());
    let sizes = readable.filter_map(|file| Some(fs::metadata(host.path(file)).ok()?.len()));
    if sizes.fold(0, u64::saturating_add) > MAX_TOTAL_BYTES {
        let limit = MAX_TOTAL_BYTES >> 20;
        let message = format!("the configuration is larger than the limit of {limit} MiB");
        report.add(Diagnostic::error(message));
        return Vec::new();
    }
    let trees = Vec::from_iter(files.iter().filter_map(|it| report.ok(parse(host, it, report))?));
    if trees.is_empty() && !report.has_errors() {
        let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        let error = Diagnostic::error(format!("no configuration in [{}]", names.join(", ")));
        report
            .add(error.help("name a .hcl or .json file that is not empty, or a directory of them"));
    }
    trees
}

/// The text of a configuration or variable file.
pub fn text(host: &Host, path: &Path) -> Result<String, String> {
    terraform_text(host, path).map(|text| text.replace("\r\n", "\n"))
}

/// The text with its CRLFs, which Terraform keeps in a heredoc.
pub fn terraform_text(host: &Host, path: &Path) -> Result<String, String> {
    text::read_with_crlf(&host.path(path), MAX_FILE_BYTES)
        .map_err(|error| format!("cannot read {}: {}", path.display(), error.fault))
}

fn expand(host: &Host, path: &Path, report: &Report) -> io::Result<Vec<PathBuf>> {
    if !fs::metadata(host.path(path))?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(host.path(path))? {
        let file = path.join(entry?.file_name());
        if Format::of(&file).is_none() || is_litter(&file) || host.path(&file).is_dir() {
            continue;
        }
        // CTS passes over `OLD.HCL`, so reading it could start tasks that never ran before.
        if file.extension().is_some_and(|end| end == end.to_ascii_lowercase()) {
            files.push(file);
        } else {
            report.add(skipped(&file));
        }
        if files.len() > MAX_FILES {
            let why = format!("it holds more than the limit of {MAX_FILES} files");
            return Err(io::Error::other(why));
        }
    }
    files.sort();
    Ok(files)
}

/// What macOS puts beside a file that it copies, and Emacs beside one that is being edited.
fn is_litter(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("._") || name.starts_with(".#")
}

fn parse(host: &Host, file: &Path, report: &Report) -> Result<Option<SyntaxNode>, Diagnostic> {
    let Some(format) = Format::of(file) else {
        report.add(skipped(file));
        return Ok(None);
    };
    let text = text(host, file).map_err(Diagnostic::error)?;
    let name = file.display().to_string();
    (!text.trim().is_empty()).then(|| syntax::parse(format, &name, &text)).transpose()
}

fn skipped(file: &Path) -> Diagnostic {
    Diagnostic::warning(format!("{} is not read", file.display()))
        .help("give it a name that ends in .hcl or .json")
}
