//! The keys that last as long as a session: the members' records, and the locks.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::placement::{FORMAT, Record};
use super::{Member, View};
use crate::consul::Error;
use crate::consul::kv::Kv;

const MEMBERS: &str = "live/members/";
/// How long a blocking query lasts, and so how long one that was cut silently can hide a change.
pub const WAIT: Duration = Duration::from_secs(5);

pub struct Live {
    pub index: u64,
    /// With its session; the longest-standing first.
    pub members: Vec<(String, Record)>,
    /// By key: the session, and the id of its member.
    pub locks: BTreeMap<String, (String, String)>,
}

pub fn member_key(id: &str) -> String {
    format!("{MEMBERS}{}", utf8_percent_encode(id, NON_ALPHANUMERIC))
}

impl Live {
    /// Waits for a change since `index`, unless that is 0.
    pub async fn read(kv: &Kv, index: u64) -> Result<Self, Error> {
        let (index, mut entries) = kv.watch("live/", index, WAIT).await?;
        entries.sort_by_key(|entry| entry.create_index);
        let mut live = Self { index, members: Vec::new(), locks: BTreeMap::new() };
        for entry in entries {
            let Some(session) = entry.session else { continue };
            if !entry.key.starts_with(MEMBERS) {
                live.locks
                    .insert(entry.key, (session, String::from_utf8_lossy(&entry.value).into()));
                continue;
            }
            let record = serde_json::from_slice::<Record>(&entry.value).ok();
            let record = record.filter(|record| record.format <= FORMAT).ok_or_else(|| {
                Error::Invalid(format!(
                    "{} was written by a newer tfsync; upgrade this one",
                    entry.key
                ))
            })?;
            live.members.push((session, record));
        }
        Ok(live)
    }

    pub fn show_in(&self, view: &mut View) {
        let member = |(_, record): &(String, Record)| {
            let Record { id, service_name, url, configuration, leaving, .. } = record;
            let [id, service_name, url, configuration] =
                [id, service_name, url, configuration].map(String::clone);
            Member { id, service_name, url, configuration, leaving: *leaving }
        };
        let tasks = Kv::lock_key("");
        let owners = self
            .locks
            .iter()
            .filter_map(|(key, (_, id))| Some((key.strip_prefix(&tasks)?.to_owned(), id.clone())));
        (view.members, view.owners) = (self.members.iter().map(member).collect(), owners.collect());
    }
}
