//! Log lines, on standard error and perhaps in syslog: CTS's text format, or JSON.
//!
//! Catalog text and Terraform's output pass through here, so in the text format a value can start
//! no line of its own and send nothing to a terminal. In both formats, known secrets are masked.

use std::fmt::{self, Write as _};
use std::io;
use std::sync::Arc;

use indicatif::MultiProgress;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use crate::config::{LogConfig, LogFormat};
use crate::secrets::mask;
use crate::syslog::{Syslog, Unreachable};

/// Lines are printed above the bars of `progress`. Libraries are not heard: they log headers.
pub fn start(config: &LogConfig, progress: &MultiProgress) -> Result<(), Unreachable> {
    let syslog = config.syslog.as_ref().map(Syslog::open).transpose()?.map(Arc::new);
    let output = Output { progress: progress.clone(), format: config.format, syslog };
    let lines = tracing_subscriber::fmt::layer().with_writer(move || output.clone());
    let lines = match config.format {
        LogFormat::Text => lines.event_format(Text).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), config.level);
    let _ = tracing_subscriber::registry().with(lines).with(ours).try_init();
    Ok(())
}

/// `text` with each control character but line feed and tab written out.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if c.is_control() && !matches!(c, '\n' | '\t') => out.extend(c.escape_default()),
            _ => out.push(c),
        }
    }
    out
}

#[derive(Clone)]
struct Output {
    progress: MultiProgress,
    format: LogFormat,
    syslog: Option<Arc<Syslog>>,
}

impl io::Write for Output {
    /// A log that cannot be written must not stop an apply.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let masked = matches!(self.format, LogFormat::Json).then(|| masked_json(line)).flatten();
        let shown = masked.as_ref().map_or(line, String::as_bytes);
        let _ = self.progress.suspend(|| io::stderr().write_all(shown));
        if let Some(syslog) = &self.syslog {
            syslog.write(&String::from_utf8_lossy(shown));
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Masks value by value, so that the line stays JSON whatever a secret looks like.
fn masked_json(line: &[u8]) -> Option<String> {
    let mut event: serde_json::Map<_, _> = serde_json::from_slice(line).ok()?;
    for (name, value) in &mut event {
        if let serde_json::Value::String(text) = value
            && !matches!(name.as_str(), "timestamp" | "level" | "target")
        {
            *text = mask(text).into_owned();
        }
    }
    Some(format!("{}\n", serde_json::Value::Object(event)))
}

/// `2026-12-25T05:13:32.204Z [INFO]  engine: executing task: task_name=edge`
struct Text;

impl<S, N> FormatEvent<S, N> for Text
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<S, N>, mut out: Writer, event: &Event) -> fmt::Result {
        let now = jiff::ZonedDateTime::now();
        let layout = if now.offset().is_zero() { "%FT%T%.3fZ" } else { "%FT%T%.3f%z" };
        let level = format!("[{}]", event.metadata().level());
        let component = event.metadata().target().split("::").nth(1).unwrap_or("tfsync");
        let mut fields = Fields::default();
        event.record(&mut fields);
        writeln!(out, "{} {level:<7} {component}: {fields}", now.strftime(layout))
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    pairs: String,
    /// Values with quotes or of several lines. They follow the others, and need no escapes.
    blocks: String,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        let (name, shown) = (field.name(), printable(&mask(value)));
        let _ = if name == "message" {
            self.message.write_str(&shown.replace('\n', "\n  | "))
        } else if shown.contains(['\n', '"']) {
            write!(self.blocks, "\n  {name}=\n  | {}", shown.trim_end().replace('\n', "\n  | "))
        } else if shown.is_empty() || shown.contains([' ', '\t', '=']) {
            write!(self.pairs, " {name}=\"{shown}\"")
        } else {
            write!(self.pairs, " {name}={shown}")
        };
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

impl fmt::Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.pairs.is_empty() && self.blocks.is_empty() { "" } else { ":" };
        write!(f, "{}{colon}{}{}", self.message, self.pairs, self.blocks)
    }
}
