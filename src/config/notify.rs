//! The `notify` blocks.

use std::collections::BTreeMap;
use std::path::PathBuf;

use reqwest::Url;
use reqwest::header::HeaderName;
use serde::Serialize;

use super::decode::{Block, Keyword, Spanned, items, unknown};
use super::{ApiConfig, Host, Template, patterns};
use crate::task::{NamePatterns, Secret};

#[derive(Clone, Debug, PartialEq)]
pub struct NotifyConfig {
    pub format: NotifyFormat,
    pub url: NotifyUrl,
    /// Each value may be a template.
    pub headers: BTreeMap<String, Secret>,
    pub events: Vec<NotifyEvent>,
    pub tasks: NamePatterns,
    pub dashboard_url: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotifyFormat {
    Slack,
    Webhook,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NotifyUrl {
    /// It may be a template.
    Written(Secret),
    /// It is read for each message.
    File(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NotifyEvent {
    Stale,
    Failed,
    Held,
    Retained,
    Drifted,
    Recovered,
}

impl Keyword for NotifyEvent {
    const WHAT: &str = "event";
    const WORDS: &[(&str, Self)] = &[
        ("failed", Self::Failed),
        ("recovered", Self::Recovered),
        ("held", Self::Held),
        ("retained", Self::Retained),
        ("stale", Self::Stale),
        ("drifted", Self::Drifted),
    ];
}

pub fn http_url(text: &str) -> Option<Url> {
    Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

pub fn decode(root: &mut Block, api: &ApiConfig, host: &Host) -> Vec<NotifyConfig> {
    let (report, mut all) = (root.report, Vec::new());
    for label in root.labelled("notify") {
        let format = match &*label.key.to_ascii_lowercase() {
            "slack" => NotifyFormat::Slack,
            "webhook" => NotifyFormat::Webhook,
            other => {
                report.add(unknown(
                    &label.key_span,
                    "unknown kind of `notify`".to_owned(),
                    other,
                    &["slack", "webhook"],
                ));
                continue;
            }
        };
        for body in items(&label.node) {
            all.extend(one(&mut Block::new("`notify`", [body], report), format, api, host));
        }
    }
    all
}

fn one(
    block: &mut Block,
    format: NotifyFormat,
    api: &ApiConfig,
    host: &Host,
) -> Option<NotifyConfig> {
    let report = block.report;
    let mut url_in = |key: &'static str| {
        let Spanned::<String> { value, span } = block.get(key)?;
        if http_url(&value).is_none() && !Template::is_in(&value) {
            report.add(span.error("expected a URL that starts with http:// or https://"));
        }
        Some(value)
    };
    let (written, dashboard_url) = (url_in("url"), url_in("dashboard_url"));
    let headers = block.get::<BTreeMap<String, Spanned<String>>>("headers").unwrap_or_default();
    for (name, Spanned { value, span }) in &headers {
        if name.parse::<HeaderName>().is_err() || value.contains(char::is_control) {
            report.add(
                span.error(format!("the header {name:?} cannot be sent"))
                    .help("write a plain name, and one line of text"),
            );
        }
    }
    let all_events = || NotifyEvent::WORDS.iter().map(|(_, event)| *event).collect();
    let (events, tasks) = (block.get("events").unwrap_or_else(all_events), patterns::tasks(block));
    let url = match (written, block.get::<Spanned<String>>("url_file")) {
        (Some(url), None) => NotifyUrl::Written(Secret::new(url)),
        (None, Some(Spanned { value, span })) => {
            let path = host.path(value);
            if !path.exists() {
                report.add(
                    span.warning(format!("cannot find {}", path.display()))
                        .help("until then nothing is sent"),
                );
            }
            NotifyUrl::File(path)
        }
        _ => {
            block.lacks("either `url` or `url_file`");
            return None;
        }
    };
    Some(NotifyConfig {
        format,
        url,
        headers: headers.into_iter().map(|(name, it)| (name, Secret::new(it.value))).collect(),
        events,
        tasks,
        dashboard_url: dashboard_url.unwrap_or_else(|| format!("{}/ui", api.url())),
    })
}
