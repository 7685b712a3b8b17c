//! Reads the secrets of providers for a run, and keeps all secrets out of what is shown.
//!
//! Each run reads afresh, so a rotated value is used by the next one, and a failure is that run's
//! alone. Only a secret that Vault has issued is kept between runs.

mod evaluate;
mod mask;
mod vault;

use std::ffi::OsString;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde_json::Value;

use self::evaluate::Evaluator;
pub use self::mask::{MaskedStream, Segmenter, mask, remember, remember_all};
use self::vault::Vault;
use crate::config::{CatalogConfig, Config, Proof, Template, Token, read_token};
use crate::net::{self, NetError};
use crate::sensitive::secrets_in;
use crate::task::{Hook, HookAction, Provider, Secret, Task};

/// The time limit for all the reads of one run together.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// Clones share their leases, which are renewed until the last one is dropped.
#[derive(Clone)]
pub struct Secrets(Arc<SecretSources>);

struct SecretSources {
    config: Config,
    vault: Option<Arc<Vault>>,
}

/// Why a secret could not be read. The message holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SecretError(String);

impl Secrets {
    /// Starts to look after Vault's token, if a template needs it.
    pub fn new(config: &Config) -> Result<Self, NetError> {
        let vault = config.secrets.vault.as_ref().map(Vault::start).transpose()?.map(Arc::new);
        Ok(Self::with(config, vault))
    }

    /// Keeps Vault's token and leases if its settings are the same: a wrapped token opens only once.
    pub fn reconfigured(&self, config: &Config) -> Result<Self, NetError> {
        match config.secrets.vault == self.0.config.secrets.vault {
            true => Ok(Self::with(config, self.0.vault.clone())),
            false => Self::new(config),
        }
    }

    fn with(config: &Config, vault: Option<Arc<Vault>>) -> Self {
        let secrets = Self(Arc::new(SecretSources { config: config.clone(), vault }));
        secrets.remember_own();
        secrets
    }

    /// The task with its providers' templates evaluated. From now on its secrets are masked.
    pub async fn resolve(&self, task: &Arc<Task>) -> Result<Arc<Task>, SecretError> {
        self.remember_own();
        // Terraform takes what follows a `//` for a directory, and quotes the source without it.
        let of_source = secrets_in("", &task.module.as_str().into());
        remember_all(of_source.iter().flat_map(|secret| secret.split("//")));
        remember_all(task.hooks.iter().flat_map(of_hook));
        remember_all(task.providers.iter().flat_map(of_provider).chain(task.secrets()));
        if !task.providers.iter().any(has_template) {
            return Ok(task.clone());
        }
        let mut task = Task::clone(task);
        let mut evaluator = Evaluator::new(&self.0.config.secrets.consul, self.0.vault.as_deref());
        let deadline = tokio::time::Instant::now() + READ_TIMEOUT;
        for Provider { id, arguments, env, .. } in &mut task.providers {
            let failed = |name: &str, why: String| {
                SecretError(format!("cannot evaluate `{name}` of provider `{id}`: {}", mask(&why)))
            };
            for (name, value) in arguments {
                for text in strings(value) {
                    *text = evaluator.text(text, deadline).await.map_err(|e| failed(name, e))?;
                }
            }
            for (name, value) in env {
                let text = evaluator.text(value.expose(), deadline).await;
                let text = text.map_err(|why| failed(name, why))?;
                if text.contains('\0') {
                    return Err(failed(name, "a variable cannot hold a NUL character".into()));
                }
                *value = Secret::new(text);
            }
        }
        // A template may have given a URL, whose password can be printed on its own.
        remember_all(task.providers.iter().flat_map(of_provider));
        Ok(Arc::new(task))
    }

    /// The value of a credential that may be a template. From now on it is masked.
    pub async fn evaluate(&self, credential: &Secret, what: &str) -> Result<Secret, SecretError> {
        let mut evaluator = Evaluator::new(&self.0.config.secrets.consul, self.0.vault.as_deref());
        let text =
            evaluator.text(credential.expose(), tokio::time::Instant::now() + READ_TIMEOUT).await;
        let text =
            text.map_err(|why| SecretError(format!("cannot evaluate {what}: {}", mask(&why))))?;
        remember(text.trim());
        Ok(Secret::new(text.trim()))
    }

    /// The credentials of tfsync itself, of its environment and of the backend.
    fn remember_own(&self) {
        let Config { secrets, driver, api, catalogs, .. } = &self.0.config;
        let vault_token = secrets.vault.as_ref().and_then(|vault| vault.token.as_ref());
        for token in secrets.consul.token.iter().chain(vault_token) {
            match token {
                Token::Value(token) => remember(token.expose()),
                // Whoever needs the token reports a file that cannot be read.
                Token::File(path) => remember(&net::read_text(path).unwrap_or_default()),
            }
        }
        for catalog in catalogs.values() {
            if let CatalogConfig::Nomad(nomad) = catalog {
                nomad.token.iter().for_each(|token| remember(token.expose()));
            }
        }
        let password = secrets.consul.auth.as_ref().map(|auth| &auth.password);
        password.into_iter().chain(&api.token).for_each(|secret| remember(secret.expose()));
        let token_files = api
            .holders
            .iter()
            .filter_map(|it| if let Proof::File(path) = &it.proof { Some(path) } else { None });
        token_files
            .filter_map(|path| read_token(path).ok())
            .for_each(|token| remember(token.expose()));
        let backend = driver.backend().into_iter().flat_map(|backend| &backend.arguments);
        remember_all(backend.flat_map(|(name, value)| secrets_in(name, value)));
        remember_all(&*OF_ENVIRONMENT);
    }
}

/// The environment's secrets are masked too, since Terraform and hooks inherit it and may print it.
static OF_ENVIRONMENT: LazyLock<Vec<String>> = LazyLock::new(|| {
    let variables = std::env::vars_os().filter(|(name, _)| name != "PWD");
    let secrets = |(name, value): (OsString, OsString)| {
        secrets_in(&name.to_string_lossy(), &value.to_string_lossy().into())
    };
    variables.flat_map(secrets).collect()
});

fn of_provider(provider: &Provider) -> impl Iterator<Item = String> {
    let env = provider.env.iter().flat_map(|(name, it)| secrets_in(name, &it.expose().into()));
    provider.arguments.iter().flat_map(|(name, value)| secrets_in(name, value)).chain(env)
}

/// An argument counts as named by the option before it, as in `--token VALUE`.
fn of_hook(hook: &Hook) -> Vec<String> {
    match &hook.action {
        HookAction::Url(url) => secrets_in("webhook", &url.expose().into()),
        HookAction::Command { args, .. } => {
            let (mut secrets, mut option) = (Vec::new(), "");
            for arg in args {
                // The password can follow a user's name, as in `curl -u NAME:PASSWORD`.
                let login = arg.split_once(':').filter(|_| matches!(option, "-u" | "--user"));
                secrets.extend(login.map(|(_, password)| password.to_owned()));
                secrets.extend(secrets_in(option, &arg.as_str().into()));
                option = if arg.starts_with('-') && !arg.contains('=') { arg } else { "" };
            }
            secrets
        }
    }
}

fn has_template(provider: &Provider) -> bool {
    fn within(value: &Value) -> bool {
        match value {
            Value::String(text) => Template::is_in(text),
            Value::Array(items) => items.iter().any(within),
            Value::Object(entries) => entries.values().any(within),
            _ => false,
        }
    }
    provider.arguments.values().any(within)
        || provider.env.values().any(|value| Template::is_in(value.expose()))
}

fn strings(value: &mut Value) -> Vec<&mut String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter_mut().flat_map(strings).collect(),
        Value::Object(entries) => entries.values_mut().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}
