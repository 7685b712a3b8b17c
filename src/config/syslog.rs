//! The `syslog` block. Whether the socket is there is found out only when logging starts.

use super::decode::{Block, Spanned, unknown};
use super::{Host, SyslogConfig};

const LOCAL0: u8 = 16;
const FACILITIES: [(&str, u8); 20] = [
    ("kern", 0),
    ("user", 1),
    ("mail", 2),
    ("daemon", 3),
    ("auth", 4),
    ("syslog", 5),
    ("lpr", 6),
    ("news", 7),
    ("uucp", 8),
    ("cron", 9),
    ("authpriv", 10),
    ("ftp", 11),
    ("local0", LOCAL0),
    ("local1", 17),
    ("local2", 18),
    ("local3", 19),
    ("local4", 20),
    ("local5", 21),
    ("local6", 22),
    ("local7", 23),
];
/// The syslog sockets of Linux, macOS and the BSDs.
const SOCKETS: [&str; 3] = ["/dev/log", "/var/run/syslog", "/var/run/log"];

pub fn decode(mut block: Block, host: &Host) -> Option<SyslogConfig> {
    let written = block.get("facility").filter(|text: &Spanned<String>| !text.value.is_empty());
    let name = block.text("name");
    if !block.get("enabled").unwrap_or(written.is_some() || name.is_some()) {
        return None;
    }
    let facility = written.map_or(Some(LOCAL0), |Spanned { value, span }| {
        let found = FACILITIES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&value));
        block.report.ok(found.map(|(_, code)| *code).ok_or_else(|| {
            let names = FACILITIES.map(|(name, _)| name);
            unknown(&span, "unknown syslog facility".into(), &value, &names)
        }))
    })?;
    Some(SyslogConfig {
        facility,
        name: name.unwrap_or_else(|| "consul-terraform-sync".to_owned()),
        sockets: match host.var("TFSYNC_SYSLOG_SOCKET") {
            Some(path) => vec![host.path(path)],
            None => SOCKETS.map(Into::into).into(),
        },
    })
}
