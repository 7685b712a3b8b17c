//! Commits a PAN-OS firewall's candidate configuration, which its Terraform provider only edits.
//!
//! The commit is partial: it takes the changes of the configured administrator and nobody else's.

mod answer;
mod settings;

use std::time::Duration;

use reqwest::Method;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::answer::{Commit, has_ended, last_commit, parse, success, text};
use self::settings::{Login, Settings};
use crate::config::{ClientTls, Endpoint, Transport};
use crate::net::{self, NetError, Server};
use crate::secrets;
use crate::task::{Provider, Secret, Task};

const RETRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const POLL: Duration = Duration::from_millis(500);
const LONGEST_COMMIT: Duration = Duration::from_secs(30 * 60);
/// Large enough for the list of all jobs, with their warnings.
const MAX_ANSWER: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
#[error("the PAN-OS commit failed: {0}")]
pub struct CommitError(String);

/// Commits for each of the task's `panos` providers that has `auto_commit`. The task's templates
/// must have been evaluated.
pub async fn commit(task: &Task, cancel: &CancellationToken) -> Result<(), CommitError> {
    for provider in task.providers.iter().filter(|it| it.auto_commit && it.name == "panos") {
        commit_for(provider, task, cancel).await?;
    }
    Ok(())
}

async fn commit_for(
    provider: &Provider,
    task: &Task,
    cancel: &CancellationToken,
) -> Result<(), CommitError> {
    let work = async {
        let firewall = Firewall::connect(Settings::of(provider, task)?).await?;
        for retry in 0..RETRIES {
            let Err(error) = firewall.commit().await else { return Ok(()) };
            tracing::warn!(task_name = %task.name, %error, "trying the PAN-OS commit again");
            sleep(FIRST_PAUSE * (1 << retry)).await;
        }
        firewall.commit().await
    };
    let result = match cancel.run_until_cancelled(timeout(LONGEST_COMMIT, work)).await {
        Some(Ok(result)) => result,
        Some(Err(_)) => Err(format!("it did not end in {} minutes", LONGEST_COMMIT.as_secs() / 60)),
        None => Err("it was interrupted, and may yet finish on the firewall".into()),
    };
    result.map_err(|why| CommitError(secrets::mask(&why).into_owned()))?;
    tracing::info!(task_name = %task.name, "the firewall's configuration is committed");
    Ok(())
}

struct Firewall {
    server: Server,
    settings: Settings,
}

impl Firewall {
    /// Exchanges a password for a key, and tries the key: a wrong one is not worth a retry.
    async fn connect(settings: Settings) -> Result<Self, String> {
        let tls =
            ClientTls { verify: settings.verify, ca: None, identity: None, server_name: None };
        let transport = Transport {
            dial_keep_alive: Duration::ZERO,
            dial_timeout: Duration::ZERO,
            idle_conn_timeout: Duration::from_secs(5),
            tls_handshake_timeout: Duration::ZERO,
            max_idle_conns: 1,
        };
        let server = Server::new(&Endpoint::Url(settings.url.clone()), &tls, &transport);
        let mut firewall = Self { server: server.map_err(|error| error.to_string())?, settings };
        if let Settings { login: Login::Password(password), username, .. } = &firewall.settings {
            let form = [("type", "keygen"), ("user", username), ("password", password.expose())];
            let answer = firewall.post(&form).await?;
            let key = text(&success(&answer)?, "key").ok_or("the firewall gave no API key")?;
            secrets::remember(&key);
            firewall.settings.login = Login::Key(Secret::new(key));
        }
        let info = [("type", "op"), ("cmd", "<show><system><info></info></system></show>")];
        success(&firewall.post(&info).await?)?;
        Ok(firewall)
    }

    async fn commit(&self) -> Result<(), String> {
        let admin = escape(&self.settings.username);
        let command = format!(
            "<commit><description>Consul-Terraform-Sync Commit</description>\
             <partial><admin><member>{admin}</member></admin></partial></commit>"
        );
        let answer = self.post(&[("type", "commit"), ("cmd", &command)]).await?;
        let job = match Commit::of(&answer)? {
            Commit::Job(id) => Some(id),
            Commit::Needless => None,
            Commit::Repeated => {
                let all = [("type", "op"), ("cmd", "<show><jobs><all></all></jobs></show>")];
                last_commit(&self.post(&all).await?, &self.settings.username)?
            }
        };
        let Some(id) = job else { return Ok(()) };
        let command = format!("<show><jobs><id>{}</id></jobs></show>", escape(&id));
        while !has_ended(&self.post(&[("type", "op"), ("cmd", &command)]).await?, &id)? {
            sleep(POLL).await;
        }
        Ok(())
    }

    async fn post(&self, fields: &[(&str, &str)]) -> Result<String, String> {
        let Settings { url, login, target, timeout, .. } = &self.settings;
        let mut form = fields.to_vec();
        if let Login::Key(key) = login {
            form.push(("key", key.expose()));
            form.extend(target.as_deref().map(|target| ("target", target)));
        }
        let request = self.server.request(Method::POST, "/api").timeout(*timeout).form(&form);
        let unreachable = |why: NetError| format!("cannot reach {url}: {why}");
        let response = request.send().await.map_err(|error| unreachable(error.into()))?;
        let status = response.status();
        let body = net::read_body(response, MAX_ANSWER).await.map_err(unreachable)?;
        let body = String::from_utf8_lossy(&body).into_owned();
        match status.is_success() || parse(&body).is_ok() {
            true => Ok(body),
            false => Err(format!("{url} answered {status}")),
        }
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
