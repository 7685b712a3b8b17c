//! The environment that Terraform runs in: tfsync's own, then Consul's settings for that backend,
//! then the task's `task_env`, and last the variables that tfsync must own.

use std::ffi::OsString;

use tokio::process::Command;

use crate::config::{ConsulConfig, Endpoint, Token};
use crate::driver::Job;

/// Variables that Terraform does not inherit. They would make tasks share a workspace or data
/// directory, or mix a trace log into the output.
const WITHHELD: [&str; 6] =
    ["TF_WORKSPACE", "TF_DATA_DIR", "TF_LOG", "TF_LOG_CORE", "TF_LOG_PROVIDER", "TF_LOG_PATH"];

pub fn set(command: &mut Command, consul: Option<&ConsulConfig>, job: &Job) {
    if let Some(consul) = consul {
        // Terraform's client would prefer an inherited token file to the token given here.
        command.env_remove("CONSUL_HTTP_TOKEN_FILE").envs(consul_variables(consul));
    }
    command.envs(job.root.env.iter().map(|(name, value)| (name, value.expose())));
    for name in WITHHELD {
        command.env_remove(name);
    }
    let inherited_agent = std::env::var("TF_APPEND_USER_AGENT").unwrap_or_default();
    let agent = format!("{inherited_agent} tfsync/{}", env!("CARGO_PKG_VERSION"));
    command.env("TF_APPEND_USER_AGENT", agent.trim());
    command.envs([("TF_IN_AUTOMATION", "1"), ("TF_INPUT", "0"), ("CHECKPOINT_DISABLE", "1")]);
}

/// A variable as the job's Terraform sees it.
pub fn variable(job: &Job, name: &str) -> Option<String> {
    let own = job.root.env.get(name).map(|value| value.expose().to_owned());
    own.or_else(|| std::env::var(name).ok()).filter(|value| !value.is_empty())
}

/// Whether OpenTofu is told to encrypt the job's state.
pub fn encrypts(job: &Job) -> bool {
    let root = job.source.local.as_ref().filter(|_| job.task.root.is_some());
    variable(job, "TF_ENCRYPTION").is_some() || root.is_some_and(|it| it.declared.encrypts)
}

fn consul_variables(consul: &ConsulConfig) -> Vec<(&'static str, OsString)> {
    let address = match &consul.endpoint {
        Endpoint::Url(url) => url.clone(),
        Endpoint::Unix(path) => format!("unix://{}", path.display()),
    };
    let mut variables = vec![("CONSUL_HTTP_ADDR", address.into())];
    match &consul.token {
        Some(Token::Value(token)) => variables.push(("CONSUL_HTTP_TOKEN", token.expose().into())),
        Some(Token::File(path)) => variables.push(("CONSUL_HTTP_TOKEN_FILE", path.into())),
        None => {}
    }
    if let Some(auth) = &consul.auth {
        let pair = format!("{}:{}", auth.username, auth.password.expose());
        variables.push(("CONSUL_HTTP_AUTH", pair.into()));
    }
    let tls = &consul.tls;
    if let Some(ca) = &tls.ca {
        variables.push((if ca.is_dir() { "CONSUL_CAPATH" } else { "CONSUL_CACERT" }, ca.into()));
    }
    if let Some(identity) = &tls.identity {
        variables.push(("CONSUL_CLIENT_CERT", (&identity.cert).into()));
        variables.push(("CONSUL_CLIENT_KEY", (&identity.key).into()));
    }
    if let Some(name) = &tls.server_name {
        variables.push(("CONSUL_TLS_SERVER_NAME", name.into()));
    }
    if !tls.verify {
        variables.push(("CONSUL_HTTP_SSL_VERIFY", "false".into()));
    }
    variables
}
