//! The keys that every member watches: the members' records, the locks, and the newest configuration.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::newest::{self, Newest};
use super::placement::Record;
use super::{ClusterView, FORMAT, Member};
use crate::consul::Error;
use crate::consul::kv::{Kv, KvPair};

const MEMBERS: &str = "live/members/";
/// How long a blocking query lasts, and so how long one that was cut silently can hide a change.
pub const WAIT: Duration = Duration::from_secs(5);

pub struct LiveKeys {
    pub index: u64,
    /// Each member's session id and record, the longest-standing first.
    pub members: Vec<(String, Record)>,
    /// By key: the session, and the id of its member.
    pub locks: BTreeMap<String, (String, String)>,
    pub newest: Newest,
    /// The modify index of the key that holds `newest`; 0 if the key does not exist.
    pub newest_index: u64,
}

pub fn member_key(id: &str) -> String {
    format!("{MEMBERS}{}", utf8_percent_encode(id, NON_ALPHANUMERIC))
}

impl LiveKeys {
    /// Waits for a change since `index`, unless that is 0.
    pub async fn read(kv: &Kv, index: u64) -> Result<Self, Error> {
        let (index, mut entries) = kv.watch("live/", index, WAIT).await?;
        entries.sort_by_key(|entry| entry.create_index);
        let (members, locks, newest, newest_index) = Default::default();
        let mut live = Self { index, members, locks, newest, newest_index };
        for entry in entries {
            match entry.session.clone() {
                _ if entry.key == newest::KEY => {
                    (live.newest, live.newest_index) = (parse(&entry)?, entry.modify_index);
                }
                Some(session) if entry.key.starts_with(MEMBERS) => {
                    live.members.push((session, parse(&entry)?))
                }
                Some(session) => {
                    let owner = String::from_utf8_lossy(&entry.value).into();
                    live.locks.insert(entry.key, (session, owner));
                }
                None => {}
            }
        }
        Ok(live)
    }

    pub fn show_in(&self, view: &mut ClusterView) {
        let member = |(_, record): &(String, Record)| {
            let Record { id, service_name, url, configuration, leaving, .. } = record;
            let [id, service_name, url, configuration] =
                [id, service_name, url, configuration].map(String::clone);
            Member {
                id,
                service_name,
                url,
                configuration,
                leaving: *leaving,
                key_digest: record.key_digest,
            }
        };
        let tasks = Kv::lock_key("");
        let owners = self
            .locks
            .iter()
            .filter_map(|(key, (_, id))| Some((key.strip_prefix(&tasks)?.to_owned(), id.clone())));
        (view.members, view.owners) = (self.members.iter().map(member).collect(), owners.collect());
        view.machines = self.locks.get(Kv::MACHINES_LOCK).map(|(_, id)| id.clone());
    }
}

fn parse<T: DeserializeOwned>(KvPair { key, value, .. }: &KvPair) -> Result<T, Error> {
    let value: Value = serde_json::from_slice(value).unwrap_or_default();
    if value["format"].as_u64().is_some_and(|format| format > FORMAT.into()) {
        return Err(Error::Invalid(format!(
            "{key} was written by a newer tfsync; upgrade this one"
        )));
    }
    serde_json::from_value(value)
        .map_err(|_| Error::Invalid(format!("{key} is damaged; delete it")))
}
