//! The configuration as the rest of tfsync sees it. Every path is absolute.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::{ApiConfig, Backend};
use crate::task::{Digest, FreezeSchedule, MachineSet, Secret, Task};
use crate::version::VersionRule;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The daemon's `id`, if it is written.
    pub id: Option<String>,
    pub log: LogConfig,
    pub api: ApiConfig,
    /// `None` if it is turned off, or Consul is neither configured nor used.
    pub registration: Option<RegistrationConfig>,
    /// The parent of the task directories.
    pub working_dir: PathBuf,
    /// At least 1.
    pub max_parallel_tasks: usize,
    /// By name. Every query of every task names one of them, and asks only what it can answer.
    pub catalogs: BTreeMap<String, CatalogConfig>,
    pub driver: super::DriverConfig,
    pub cluster: Option<super::ClusterConfig>,
    pub secrets: super::SecretsConfig,
    /// The tasks are in the order written.
    pub tasks: Vec<Task>,
    pub machine_sets: Vec<MachineSet>,
    pub freezes: Vec<FreezeSchedule>,
    pub notify: Vec<super::NotifyConfig>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogConfig {
    pub level: tracing::Level,
    pub format: LogFormat,
    pub syslog: Option<SyslogConfig>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SyslogConfig {
    /// Its number, at most 23.
    pub facility: u8,
    pub name: String,
    /// Tried in order.
    pub sockets: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CatalogConfig {
    Consul(Box<ConsulConfig>),
    /// A file, or a directory of files.
    File {
        path: PathBuf,
    },
    Kubernetes(KubernetesConfig),
    Nomad(Box<NomadConfig>),
}

impl CatalogConfig {
    /// A short digest of the settings that say which data it reads, without those that say how.
    pub fn location(&self) -> u32 {
        let server = |endpoint: &Endpoint| match endpoint {
            Endpoint::Url(url) => url.clone(),
            Endpoint::Unix(path) => path.display().to_string(),
        };
        let location = match self {
            Self::Consul(it) => Digest::of(&(server(&it.endpoint), &it.namespace, &it.partition)),
            Self::File { path } => Digest::of(&path.to_string_lossy()),
            Self::Kubernetes(KubernetesConfig { kubeconfig, context }) => {
                Digest::of(&(kubeconfig.as_ref().map(|it| it.to_string_lossy()), context))
            }
            Self::Nomad(it) => Digest::of(&(server(&it.endpoint), &it.namespace, &it.region)),
        };
        location.short()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct KubernetesConfig {
    /// `None`: `KUBECONFIG`, then `~/.kube/config`, then the pod's own service account.
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

/// How to reach Nomad, with the values from the environment filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct NomadConfig {
    pub endpoint: Endpoint,
    pub token: Option<Secret>,
    /// The namespace for queries that name none.
    pub namespace: Option<String>,
    pub region: Option<String>,
    pub tls: ClientTls,
    pub transport: Transport,
}

/// The `consul` block, with the environment filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct ConsulConfig {
    pub endpoint: Endpoint,
    pub token: Option<Token>,
    pub auth: Option<BasicAuth>,
    /// From `CONSUL_NAMESPACE`, for queries that name none.
    pub namespace: Option<String>,
    /// From `CONSUL_PARTITION`.
    pub partition: Option<String>,
    pub tls: ClientTls,
    pub transport: Transport,
}

/// The daemon as a service in Consul.
#[derive(Clone, Debug, PartialEq)]
pub struct RegistrationConfig {
    pub consul: ConsulConfig,
    pub id: String,
    pub name: String,
    pub address: Option<String>,
    pub namespace: Option<String>,
    pub check: DefaultCheck,
    /// The name of the cluster that it is a member of.
    pub cluster: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DefaultCheck {
    Off,
    /// Wherever the API listens.
    OfApi,
    /// A URL with no `/` at the end.
    At(String),
}

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// `http://` or `https://`, a host, and perhaps a port and a path; no `/` at the end.
    Url(String),
    Unix(PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Value(Secret),
    /// Read at each use, so that it can be rotated.
    File(PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub struct BasicAuth {
    pub username: String,
    pub password: Secret,
}

/// How to speak to an `https://` endpoint.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientTls {
    pub verify: bool,
    /// A PEM file, or a directory of them. `None`: the system's roots.
    pub ca: Option<PathBuf>,
    pub identity: Option<Identity>,
    pub server_name: Option<String>,
}

/// The PEM files of a certificate and its key.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Identity {
    /// Without a file for the key, it is in the certificate's.
    pub(super) fn of(cert: Option<PathBuf>, key: Option<PathBuf>) -> Option<Self> {
        cert.map(|cert| Self { key: key.unwrap_or_else(|| cert.clone()), cert })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Transport {
    pub dial_keep_alive: Duration,
    pub dial_timeout: Duration,
    pub idle_conn_timeout: Duration,
    pub tls_handshake_timeout: Duration,
    /// The lower of `max_idle_conns` and `max_idle_conns_per_host`; 0 with `disable_keep_alives`.
    pub max_idle_conns: usize,
}

/// The `driver "terraform"` block.
#[derive(Clone, Debug, PartialEq)]
pub struct TerraformConfig {
    pub install: InstallConfig,
    /// Copy Terraform's command lines and output to the log.
    pub log: bool,
    /// Keep Terraform's trace log in each task's directory.
    pub persist_log: bool,
    /// Keep providers running between a task's runs.
    pub warm_providers: bool,
    /// The top-level one, where tasks share providers.
    pub working_dir: PathBuf,
    pub backend: Backend,
    /// The agent and credentials for a Consul backend, be it this one or the one before.
    pub consul: Box<ConsulConfig>,
}

/// Which binary to run, and where to get it.
#[derive(Clone, Debug, PartialEq)]
pub struct InstallConfig {
    pub distribution: Distribution,
    /// The directory that holds the binary, or is to.
    pub path: Option<PathBuf>,
    pub version: Option<VersionRule>,
    /// Tried in order.
    pub sources: Vec<InstallSource>,
    /// A mirror of the distribution's release site.
    pub releases_url: Option<String>,
    /// The armoured public key that signs the mirror's checksums, instead of the distribution's own.
    pub releases_key: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    Terraform,
    OpenTofu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstallSource {
    Releases,
    Conda,
}
