//! The little that tfsync must know of the user's settings for Terraform itself.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::config::Distribution;
use crate::config::syntax::{self, Format};
use crate::driver::Job;
use crate::driver::terraform::environment::variable;

/// The plugin cache that the user has chosen.
pub fn plugin_cache(job: &Job, distribution: Distribution) -> Option<PathBuf> {
    let dir = variable(job, "TF_PLUGIN_CACHE_DIR")
        .or_else(|| cache_setting(&text(job, distribution), |name| variable(job, name)))?;
    Some(job.task.run_dir().join(dir))
}

/// Whether Terraform may run other binaries than those that `init` installed.
pub fn overrides_providers(job: &Job, distribution: Distribution) -> bool {
    variable(job, "TF_REATTACH_PROVIDERS").is_some()
        || text(job, distribution).contains("dev_overrides")
}

/// The top-level settings of all the files.
pub fn settings(job: &Job, distribution: Distribution) -> impl Iterator<Item = (String, Value)> {
    files(job, distribution).into_iter().flat_map(|text| {
        let format = if text.trim_start().starts_with('{') { Format::Json } else { Format::Hcl };
        let tree = syntax::parse(format, "", &text).map(|tree| tree.to_json());
        tree.unwrap_or_default().as_object().cloned().unwrap_or_default()
    })
}

fn text(job: &Job, distribution: Distribution) -> String {
    files(job, distribution).join("\n")
}

/// The CLI configuration's files, the one that wins first.
fn files(job: &Job, distribution: Distribution) -> Vec<String> {
    let read = |path: PathBuf| fs::read_to_string(path).ok();
    let named = ["TF_CLI_CONFIG_FILE", "TERRAFORM_CONFIG"].iter().find_map(|it| variable(job, it));
    if let Some(file) = named {
        return Vec::from_iter(read(job.task.run_dir().join(file)));
    }
    let under = |name, path| variable(job, name).map(|dir| PathBuf::from(dir).join(path));
    let tofu = |path: Option<PathBuf>| path.filter(|_| distribution == Distribution::OpenTofu);
    let main = [
        tofu(under("HOME", ".tofurc")),
        under("HOME", ".terraformrc"),
        tofu(under("XDG_CONFIG_HOME", "opentofu/tofurc")),
    ];
    let listed = under("HOME", ".terraform.d").and_then(|dir| fs::read_dir(dir).ok());
    let mut more: Vec<_> = listed.into_iter().flatten().flatten().map(|it| it.path()).collect();
    more.retain(|path| path.to_string_lossy().trim_end_matches(".json").ends_with(".tfrc"));
    more.sort();
    let main = main.into_iter().flatten().find_map(read);
    Vec::from_iter(main.into_iter().chain(more.into_iter().filter_map(read)))
}

fn cache_setting(text: &str, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        // Comments and strings are matched too, so that a setting inside one is passed over.
        [
            r#""?\bplugin_cache_dir"?\s*[=:]\s*"([^"]+)"|(?:#|//).*|/\*(?s:.*?)\*/|"[^"\n]*""#,
            r"\$\{(\w+)\}|\$(\w+)",
        ]
        .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
    });
    let [setting, reference] = &*PATTERNS;
    let written = setting.captures_iter(text).find_map(|found| found.get(1))?;
    let value = |found: &Captures| variable(found.extract::<1>().1[0]).unwrap_or_default();
    Some(reference.replace_all(written.as_str(), value).into_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_setting_is_found_outside_comments_and_expanded() {
        let read = |text| super::cache_setting(text, |name| Some(format!("/{name}")));
        let hcl = "# plugin_cache_dir = \"a\"\nx = \"*/*\"\nplugin_cache_dir = \"$HOME/b${C}\"";
        assert_eq!(read(hcl).unwrap(), "/HOME/b/C");
        assert_eq!(read(r#"{"plugin_cache_dir": "/j"}"#).unwrap(), "/j");
        assert_eq!(read("/*\nplugin_cache_dir = \"a\"\n*/"), None);
    }
}
