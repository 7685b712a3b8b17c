//! The real programs that tests run, pinned here and installed from conda-forge on first use.
//!
//! Each has a prefix of its own in the user's cache, shared by all checkouts. An install holds a
//! lock and is marked complete last, so parallel tests wait and an interrupted one is done again.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

pub const TERRAFORM: Tool = Tool::new("terraform", "terraform=1.14.3");
pub const OLDEST_TERRAFORM: Tool = Tool::new("terraform", "terraform=0.13.7");
pub const OPENTOFU: Tool = Tool::new("tofu", "opentofu=1.11.5");
pub const CONSUL: Tool = Tool::new("consul", "consul=1.7.3");
pub const NOMAD: Tool = Tool::new("nomad", "nomad=1.11.3");
pub const VAULT: Tool = Tool::new("vault", "vault=1.21.4");
pub const KUBERNETES: Tool = Tool::new("kube-apiserver", "kubernetes-server=1.34");
pub const ETCD: Tool = Tool::new("etcd", "etcd=3.4.16");
pub const POSTGRES: Tool = Tool::new("postgres", "postgresql=18.6");
/// The last that writes a certificate of version 1 by default.
pub const OPENSSL: Tool = Tool::new("openssl", "openssl=3.1");
pub const NGINX: Tool = Tool::new("nginx", "nginx=1.31.1");
pub const PROMETHEUS: Tool = Tool::new("prometheus", "prometheus=2.34.0");
pub const ACTIONLINT: Tool = Tool::new("actionlint", "actionlint=1.7.12");
pub const MOTO: Tool = Tool::new("moto_server", "moto=5.1.22");
pub const AWS_PROVIDER: &str = "terraform-provider-aws=6.46.0";
pub const DNS_PROVIDER: &str = "terraform-provider-dns=3.5.0";
const LOCAL_PROVIDER: &str = "terraform-provider-local=2.9.0";
pub const NULL_PROVIDER: &str = "terraform-provider-null=3.2.4";
pub const VAULT_PROVIDER: &str = "terraform-provider-vault=5.9.0";

#[derive(Clone, Copy, Debug)]
pub struct Tool {
    program: &'static str,
    package: &'static str,
}

impl Tool {
    const fn new(program: &'static str, package: &'static str) -> Self {
        Self { program, package }
    }

    /// The pinned one, unless `TFSYNC_TEST_PACKAGES` has another, as in `terraform=1.5.7 vault=1.20`.
    fn package(self) -> String {
        let name = |package: &str| package.split('=').next().map(str::to_owned);
        let others = env::var("TFSYNC_TEST_PACKAGES").unwrap_or_default();
        let other = others.split_whitespace().find(|it| name(it) == name(self.package));
        other.unwrap_or(self.package).to_owned()
    }

    /// The executable: that of its package, or without a conda client the one on `PATH`.
    pub fn path(self) -> PathBuf {
        let (program, package) = (self.program, &self.package());
        let pinned = install(package).map(|prefix| prefix.join("bin").join(program));
        pinned.or_else(|| on_path(program)).unwrap_or_else(|| {
            panic!(
                "this test needs `{program}`: put it on PATH, or install micromamba, mamba or \
                 conda and the tests will fetch {package} themselves"
            )
        })
    }

    /// As [`Tool::dir`], but installed at `prefix`, for a user who cannot read the cache.
    pub fn dir_under(self, prefix: &Path) -> PathBuf {
        let cached = self.dir();
        let Some(client) = conda_client() else { return cached };
        create(&client, prefix, &self.package());
        prefix.join("bin")
    }

    /// The directory that holds the executable.
    pub fn dir(self) -> PathBuf {
        self.path().parent().unwrap().to_owned()
    }
}

/// A filesystem mirror that holds the provider `hashicorp/local`.
pub fn provider_mirror() -> PathBuf {
    mirror_of(LOCAL_PROVIDER)
}

/// A filesystem mirror that holds the provider of this package.
pub fn mirror_of(package: &str) -> PathBuf {
    let pinned = install(package).map(|prefix| prefix.join("plugins"));
    pinned.or_else(|| env::var_os("TFSYNC_TEST_PROVIDERS").map(PathBuf::from)).unwrap_or_else(
        || {
            panic!(
                "this test needs {package}: install micromamba, mamba or conda, or set \
         TFSYNC_TEST_PROVIDERS to a directory that `terraform providers mirror` has filled"
            )
        },
    )
}

/// A program that conda-forge lacks, from Debian's `package`.
pub fn debian(program: &str, package: &str) -> PathBuf {
    let system = Some(Path::new("/usr/sbin").join(program)).filter(|path| path.is_file());
    on_path(program).or(system).unwrap_or_else(|| {
        panic!("this test needs `{program}`: run `apt-get install {package}`, or put it on PATH")
    })
}

/// The first conda client on `PATH`.
pub fn conda_client() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(on_path)
}

/// The prefix that holds `package`; `None` if it is missing and there is no client to install it.
fn install(package: &str) -> Option<PathBuf> {
    let cache = cache();
    let prefix = cache.join(package.replace('=', "-"));
    let complete = prefix.join(".complete");
    if complete.exists() {
        return Some(prefix);
    }
    let client = conda_client()?;

    // One lock for all packages, because they share the client's download cache.
    fs::create_dir_all(&cache).unwrap();
    let lock = File::create(cache.join("lock")).unwrap();
    lock.lock().unwrap();
    if !complete.exists() {
        // A conda prefix cannot be moved, so it is built in place rather than aside.
        if prefix.exists() {
            fs::remove_dir_all(&prefix).unwrap();
        }
        create(&client, &prefix, package);
        File::create(complete).unwrap();
    }
    Some(prefix)
}

fn create(client: &Path, prefix: &Path, package: &str) {
    let output = Command::new(client)
        .args(["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(prefix)
        .arg(package)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{} could not install {package}:\n{}{}",
        client.display(),
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
}

/// Where the tests keep what they share between processes and checkouts.
pub(super) fn cache() -> PathBuf {
    env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute())
        .or_else(|| env::home_dir().map(|home| home.join(".cache")))
        .unwrap_or_else(env::temp_dir)
        .join("tfsync-tests")
}

pub(super) fn on_path(program: impl AsRef<Path>) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    env::split_paths(&path).map(|dir| dir.join(&program)).find(|file| file.is_file())
}
