//! A notice as the body of a request.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::tracker::{Notice, ReportKind};
use crate::config::{NotifyConfig, NotifyEvent, NotifyFormat};
use crate::secrets::mask;

/// How many subjects the text names, and how many characters all their causes share.
const MAX_LISTED: usize = 10;
const MAX_CAUSE_CHARS: usize = 2000;
const IN_FRAGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub fn body(notice: &Notice, config: &NotifyConfig) -> Value {
    let link = |name: &str| link(&config.dashboard_url, notice.kind, name);
    let url = if let [(name, _)] = &notice.subjects[..] {
        link(name)
    } else {
        config.dashboard_url.clone()
    };
    match config.format {
        NotifyFormat::Slack => {
            // In a code block Slack formats nothing, and a backtick would end it.
            let text =
                text(notice, escape, |cause| format!("```{}```", escape(&cause.replace('`', "'"))));
            json!({ "text": format!("{text}\n<{}|Open the dashboard>", escape(&url)), "unfurl_links": false })
        }
        NotifyFormat::Webhook => {
            let subject = |(name, cause): &(String, String)| json!({ "kind": notice.kind, "name": name, "cause": shorten(cause, MAX_CAUSE_CHARS), "url": link(name) });
            json!({
                "event": notice.event,
                "time": jiff::Timestamp::now(),
                "text": format!("{}\n{url}", text(notice, str::to_owned, str::to_owned)),
                "subjects": Vec::from_iter(notice.subjects.iter().map(subject)),
            })
        }
    }
}

fn text(notice: &Notice, plain: fn(&str) -> String, quoted: fn(&str) -> String) -> String {
    let Notice { event, kind, subjects } = notice;
    let noun = match kind {
        ReportKind::Task => "task",
        ReportKind::MachineSet => "machine set",
        ReportKind::Catalog => "catalog",
    };
    let [one, several] = match event {
        NotifyEvent::Stale => [
            "is stale, so its tasks keep what they have",
            "are stale, so their tasks keep what they have",
        ],
        NotifyEvent::Failed => ["has failed", "have failed"],
        NotifyEvent::Held => ["is held", "are held"],
        NotifyEvent::Retained => ["has retained instances", "have retained instances"],
        NotifyEvent::Drifted => ["has drifted", "have drifted"],
        NotifyEvent::Recovered => ["has recovered", "have recovered"],
    };
    let mut lines = vec![match &subjects[..] {
        [(name, _)] => format!("tfsync: {noun} '{}' {one}.", plain(name)),
        _ => format!("tfsync: {} {noun}s {several}.", subjects.len()),
    }];
    for (name, cause) in subjects.iter().take(MAX_LISTED) {
        lines.extend((subjects.len() > 1).then(|| format!("• {}", plain(name))));
        let room = MAX_CAUSE_CHARS / subjects.len().min(MAX_LISTED);
        lines.extend((!cause.is_empty()).then(|| quoted(&shorten(cause, room))));
    }
    lines.extend(
        (subjects.len() > MAX_LISTED).then(|| format!("and {} more", subjects.len() - MAX_LISTED)),
    );
    lines.join("\n")
}

fn link(dashboard: &str, kind: ReportKind, name: &str) -> String {
    match kind {
        ReportKind::Task => format!("{dashboard}#task={}", utf8_percent_encode(name, IN_FRAGMENT)),
        ReportKind::MachineSet => {
            format!("{dashboard}#machines={}", utf8_percent_encode(name, IN_FRAGMENT))
        }
        ReportKind::Catalog => dashboard.to_owned(),
    }
}

/// Masking comes first, because a secret that has been cut is no longer recognised.
fn shorten(cause: &str, room: usize) -> String {
    let cause = mask(cause.trim());
    cause
        .char_indices()
        .nth(room)
        .map_or_else(|| cause.to_string(), |(end, _)| format!("{}…", &cause[..end]))
}

/// Slack's three control characters, without which a text can hold no mention and no link's label.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::NotifyUrl;
    use crate::task::NamePatterns;

    fn slack(subjects: Vec<(String, String)>) -> String {
        let (url, dashboard_url) =
            (NotifyUrl::File("url".into()), "https://tfsync.example/ui".to_owned());
        let (headers, events, tasks) = (Default::default(), vec![], NamePatterns::all());
        let config = NotifyConfig {
            format: NotifyFormat::Slack,
            url,
            headers,
            events,
            tasks,
            dashboard_url,
        };
        let notice = Notice { event: NotifyEvent::Failed, kind: ReportKind::Task, subjects };
        body(&notice, &config)["text"].as_str().unwrap().to_owned()
    }

    #[test]
    fn catalog_text_can_neither_ping_anybody_nor_leave_its_code_block() {
        assert_eq!(
            slack(vec![("lb".into(), "``` <!channel> & <@U1>".into())]),
            "tfsync: task 'lb' has failed.\n```''' &lt;!channel&gt; &amp; &lt;@U1&gt;```\n\
             <https://tfsync.example/ui#task=lb|Open the dashboard>"
        );
    }

    #[test]
    fn a_message_about_many_tasks_stays_short() {
        let text = slack((0..500).map(|it| (format!("t{it}"), "é".repeat(10_000))).collect());
        assert!(
            text.starts_with("tfsync: 500 tasks have failed.") && text.contains("and 490 more")
        );
        assert!(text.chars().count() < 3000);
    }
}
