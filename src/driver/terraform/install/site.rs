//! Where a distribution's release site, or a mirror of it, keeps each file.

use std::collections::BTreeMap;
use std::env::consts::{ARCH, OS};

use reqwest::Url;
use semver::Version;
use serde::Deserialize;

use super::wanted::names;
use crate::config::Distribution;

#[derive(Debug, thiserror::Error)]
#[error("releases_url must be an http or https URL")]
pub struct BadUrl;

pub struct ReleaseSite {
    distribution: Distribution,
    pub index: Url,
    /// Holds a directory for each version.
    releases: Url,
}

#[derive(Deserialize)]
struct Index<T> {
    versions: T,
}

#[derive(Deserialize)]
struct HashiCorpRelease {
    #[serde(default)]
    builds: Vec<HashiCorpBuild>,
}

#[derive(Deserialize)]
struct HashiCorpBuild {
    filename: String,
}

#[derive(Deserialize)]
struct OpenTofuRelease {
    id: String,
    files: Vec<String>,
}

impl ReleaseSite {
    pub fn new(distribution: Distribution, mirror: Option<&str>) -> Result<Self, BadUrl> {
        let root = |official| {
            let url = Url::parse(mirror.unwrap_or(official)).ok();
            url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or(BadUrl)
        };
        let (index, releases) = match distribution {
            Distribution::Terraform => {
                let releases = join(&root("https://releases.hashicorp.com")?, &["terraform"]);
                (join(&releases, &["index.json"]), releases)
            }
            Distribution::OpenTofu => (
                join(&root("https://get.opentofu.org/tofu")?, &["api.json"]),
                root("https://github.com/opentofu/opentofu/releases/download")?,
            ),
        };
        Ok(Self { distribution, index, releases })
    }

    /// The versions in the index that have an archive for this machine.
    pub fn versions(&self, index: &[u8]) -> serde_json::Result<Vec<Version>> {
        let listed: Vec<(String, Vec<String>)> = match self.distribution {
            Distribution::Terraform => {
                let index: Index<BTreeMap<String, HashiCorpRelease>> =
                    serde_json::from_slice(index)?;
                let files = |it: HashiCorpRelease| it.builds.into_iter().map(|it| it.filename);
                index.versions.into_iter().map(|(id, it)| (id, files(it).collect())).collect()
            }
            Distribution::OpenTofu => {
                let index: Index<Vec<OpenTofuRelease>> = serde_json::from_slice(index)?;
                index.versions.into_iter().map(|it| (it.id, it.files)).collect()
            }
        };
        let usable = |(id, files): (String, Vec<String>)| {
            id.parse().ok().filter(|version| files.contains(&self.archive_name(version)))
        };
        Ok(listed.into_iter().filter_map(usable).collect())
    }

    pub fn archive_name(&self, version: &Version) -> String {
        self.name(version, &format!("{}.zip", platform()))
    }

    pub fn archive(&self, version: &Version) -> Url {
        self.file(version, &self.archive_name(version))
    }

    pub fn checksums(&self, version: &Version) -> Url {
        self.file(version, &self.name(version, "SHA256SUMS"))
    }

    /// Where the signature of the checksums is, and where else it may be.
    pub fn signature(&self, version: &Version, key_id: &str) -> (Url, Option<Url>) {
        let url = |end: &str| self.file(version, &self.name(version, &format!("SHA256SUMS.{end}")));
        match self.distribution {
            // The plain `.sig` of a release from before April 2021 is by a key since revoked.
            Distribution::Terraform => (url(&format!("{key_id}.sig")), Some(url("sig"))),
            // OpenTofu's `.sig` is Cosign's.
            Distribution::OpenTofu => (url("gpgsig"), None),
        }
    }

    fn name(&self, version: &Version, end: &str) -> String {
        format!("{}_{version}_{end}", names(self.distribution).program)
    }

    fn file(&self, version: &Version, name: &str) -> Url {
        let directory = match self.distribution {
            Distribution::Terraform => version.to_string(),
            Distribution::OpenTofu => format!("v{version}"),
        };
        join(&self.releases, &[&directory, name])
    }
}

fn join(base: &Url, segments: &[&str]) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

/// This machine in Go's words, such as `linux_amd64`.
pub fn platform() -> String {
    let os = if OS == "macos" { "darwin" } else { OS };
    let arch = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    };
    format!("{os}_{arch}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terraform_comes_from_hashicorps_release_site() {
        let site = ReleaseSite::new(Distribution::Terraform, None).unwrap();
        assert_eq!(site.index.as_str(), "https://releases.hashicorp.com/terraform/index.json");
        assert_eq!(
            site.signature(&Version::new(1, 12, 1), "72D7468F").0.as_str(),
            "https://releases.hashicorp.com/terraform/1.12.1/terraform_1.12.1_SHA256SUMS.72D7468F.sig"
        );
    }

    #[test]
    fn opentofu_is_listed_on_its_own_site_and_comes_from_github() {
        let site = ReleaseSite::new(Distribution::OpenTofu, None).unwrap();
        assert_eq!(site.index.as_str(), "https://get.opentofu.org/tofu/api.json");
        assert_eq!(
            site.signature(&Version::new(1, 8, 0), "E5FD9F80").0.as_str(),
            "https://github.com/opentofu/opentofu/releases/download/v1.8.0/tofu_1.8.0_SHA256SUMS.gpgsig"
        );
    }

    #[test]
    fn a_mirror_may_sit_under_a_path_with_or_without_a_final_slash() {
        for mirror in ["https://mirror.example/tools", "https://mirror.example/tools/"] {
            let site = ReleaseSite::new(Distribution::Terraform, Some(mirror)).unwrap();
            assert_eq!(site.index.as_str(), "https://mirror.example/tools/terraform/index.json");
        }
    }

    #[test]
    fn a_version_with_no_archive_for_this_machine_is_not_offered() {
        let index = serde_json::json!({"versions": [
            {"id": "1.9.0", "files": ["tofu_1.9.0_plan9_mips.zip"]},
            {"id": "nightly", "files": []},
            {"id": "1.8.0", "files": [format!("tofu_1.8.0_{}.zip", platform())]},
        ]});
        let site = ReleaseSite::new(Distribution::OpenTofu, None).unwrap();
        assert_eq!(site.versions(index.to_string().as_bytes()).unwrap(), [Version::new(1, 8, 0)]);
    }
}
