//! Posts one `notify` block's messages, in order. No error names its URL or its headers.

use std::time::Duration;

use reqwest::header::{HeaderValue, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use super::message;
use super::tracker::Notice;
use crate::config::{NotifyConfig, NotifyUrl, Template, http_url};
use crate::engine::daemon::Handle;
use crate::net::{self, NetError};
use crate::secrets::{Secrets, remember};
use crate::task::Secret;

const MAX_QUEUED: usize = 100;
/// The waits between them double from a second, and add up to about four minutes.
const TRIES: u32 = 9;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// What it has been given is still delivered after it is dropped.
pub struct Outbox(mpsc::Sender<Notice>);

enum Undelivered {
    /// With the wait that the receiver asks for.
    ForNow(String, Option<Duration>),
    ForGood(String),
}

impl Outbox {
    pub fn open(config: NotifyConfig, daemon: Handle, deliveries: &TaskTracker) -> Self {
        let (sender, mut queue) = mpsc::channel(MAX_QUEUED);
        deliveries.spawn(async move {
            let mut secrets = None;
            while let Some(notice) = queue.recv().await {
                // The last messages go out after the daemon has stopped.
                secrets = daemon.engine().await.ok().map(|it| it.runner.secrets).or(secrets);
                let Some(secrets) = &secrets else { return };
                let body = message::body(&notice, &config);
                if let Err(error) = deliver(|| post(&config, secrets, &body)).await {
                    tracing::error!(error, event = ?notice.event, "a notification is given up");
                }
            }
        });
        Self(sender)
    }

    pub fn post(&self, notice: Notice) {
        if self.0.try_send(notice).is_err() {
            tracing::error!("a notification is dropped, since {MAX_QUEUED} wait for delivery");
        }
    }
}

async fn deliver<F: Future<Output = Result<(), Undelivered>>>(
    post: impl Fn() -> F,
) -> Result<(), String> {
    for done in 1.. {
        match post().await {
            Ok(()) => break,
            Err(Undelivered::ForNow(error, asked)) if done < TRIES => {
                let wait = asked
                    .unwrap_or_default()
                    .min(MAX_RETRY_AFTER)
                    .max(Duration::from_secs(1 << (done - 1)));
                tracing::warn!(error, ?wait, "a notification will be tried again");
                tokio::time::sleep(wait).await;
            }
            Err(Undelivered::ForNow(error, _) | Undelivered::ForGood(error)) => return Err(error),
        }
    }
    Ok(())
}

async fn post(config: &NotifyConfig, secrets: &Secrets, body: &Value) -> Result<(), Undelivered> {
    let for_now = |error: &dyn std::fmt::Display| Undelivered::ForNow(error.to_string(), None);
    let url = match &config.url {
        NotifyUrl::Written(url) => {
            secrets.evaluate(url, "the `url` of `notify`").await.map_err(|it| for_now(&it))?
        }
        NotifyUrl::File(path) => Secret::new(net::read_text(path).map_err(|it| for_now(&it))?),
    };
    remember(url.expose().trim());
    let url = http_url(url.expose())
        .ok_or_else(|| for_now(&"its URL must start with http:// or https://"))?;
    let mut request =
        net::webhook_client().map_err(|it| for_now(&it))?.post(url).timeout(REQUEST_TIMEOUT);
    for (name, value) in &config.headers {
        // A plain value such as `tfsync` must not be masked everywhere, and is never shown anyway.
        let value = match Template::is_in(value.expose()) {
            true => {
                secrets.evaluate(value, "a header of `notify`").await.map_err(|it| for_now(&it))?
            }
            false => value.clone(),
        };
        let value = HeaderValue::try_from(value.expose())
            .map_err(|_| Undelivered::ForGood(format!("the header {name} is not one line")))?;
        request = request.header(name, value);
    }
    let response = request.json(body).send().await.map_err(|it| for_now(&NetError::from(it)))?;
    let (status, why) = (response.status(), format!("its URL answered {}", response.status()));
    match status {
        _ if status.is_success() => Ok(()),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => {
            Err(Undelivered::ForNow(why, retry_after(&response)))
        }
        _ if status.is_server_error() => Err(Undelivered::ForNow(why, retry_after(&response))),
        _ => Err(Undelivered::ForGood(why)),
    }
}

fn retry_after(response: &Response) -> Option<Duration> {
    Some(Duration::from_secs(
        response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim().parse().ok()?,
    ))
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::time::Instant;

    use super::*;

    /// The seconds at which a message is tried, if each try ends in this way.
    async fn tries(answer: fn() -> Undelivered) -> Vec<u64> {
        let (began, times) = (Instant::now(), RefCell::new(Vec::new()));
        let post = || async {
            times.borrow_mut().push(began.elapsed().as_secs());
            Err(answer())
        };
        assert!(deliver(post).await.is_err());
        times.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn a_message_is_tried_within_bounds_and_no_sooner_than_the_receiver_asks() {
        assert_eq!(tries(|| Undelivered::ForGood(String::new())).await, [0]);
        assert_eq!(
            tries(|| Undelivered::ForNow(String::new(), None)).await,
            [0, 1, 3, 7, 15, 31, 63, 127, 255]
        );
        assert_eq!(
            tries(|| Undelivered::ForNow(String::new(), Some(Duration::from_secs(30)))).await[..3],
            [0, 30, 60]
        );
        assert_eq!(tries(|| Undelivered::ForNow(String::new(), Some(Duration::MAX))).await[1], 300);
    }
}
