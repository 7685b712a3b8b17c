//! What the entries of the four variables have in common: a key, and ways to be unfit for Terraform.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use serde::Serialize;
use unicode_normalization::UnicodeNormalization;

use super::{Data, Instance, Labels, LastApply, Node, Variable};

pub type Entries<V> = BTreeMap<String, V>;

/// When several entries have one key, a snapshot holds each under the key, this, and its identity.
const CONTESTED: char = '\0';

/// The key that a snapshot holds an entry under, for people to read.
pub(super) fn shown_key(held_under: &str) -> String {
    held_under.replace(CONTESTED, " ")
}

/// A field that Terraform cannot take, and why.
pub struct Flaw {
    pub field: &'static str,
    pub reason: String,
}

pub trait CatalogEntry: Clone + Eq + Serialize {
    const VARIABLE: Variable;

    fn within(data: &Data) -> Option<&Entries<Self>>;
    fn data(entries: Entries<Self>) -> Data;
    fn applied(last: &LastApply) -> &Entries<Self>;

    /// What its key is made of. Empty if the key is all that identifies it.
    fn identity(&self) -> Vec<&str> {
        Vec::new()
    }

    /// Its key, given the one that a snapshot holds it under.
    fn own_key(&self, held_under: &str) -> String {
        match self.identity().as_slice() {
            [] => held_under.to_owned(),
            parts => super::snapshot::key(parts),
        }
    }

    /// Its service and namespace, where it has them.
    fn service<'a>(&'a self, _key: &'a str) -> (&'a str, &'a str) {
        ("", "")
    }

    fn flaw(&self) -> Option<Flaw> {
        None
    }

    fn as_instance(&self) -> Option<&Arc<Instance>> {
        None
    }

    /// The address at which the entry takes traffic.
    fn address(&self) -> Option<&str> {
        None
    }

    fn with_address(&self, _address: IpAddr) -> Self {
        self.clone()
    }
}

/// Instances or nodes as a snapshot holds them. Keys are joined with dots, which names can hold too,
/// so two can have one key. All those are kept under longer keys, and each task chooses among them.
pub fn by_key<V: CatalogEntry>(all: impl IntoIterator<Item = V>) -> Entries<V> {
    let (mut entries, mut contested) = (Entries::<V>::new(), BTreeSet::new());
    let longer = |key: &str, one: &V| format!("{key}{CONTESTED}{:?}", one.identity());
    for one in all {
        let key = one.own_key("");
        if entries.get(&key).is_some_and(|rival| rival.identity() != one.identity())
            && let Some(rival) = entries.remove(&key)
        {
            entries.insert(longer(&key, &rival), rival);
            contested.insert(key.clone());
        }
        entries.insert(if contested.contains(&key) { longer(&key, &one) } else { key }, one);
    }
    entries
}

/// Whether a module can be given all of them as they are, which is quick to tell.
pub fn are_plain<V: CatalogEntry>(entries: &Entries<V>) -> bool {
    entries
        .iter()
        .all(|(key, one)| key.is_ascii() && !key.contains(CONTESTED) && one.flaw().is_none())
}

/// Says that Terraform would take two different keys for one.
pub fn same_normal_form(first: &str, second: &str) -> String {
    format!(
        "Terraform takes {} and {} for one key, because it normalises Unicode; rename one",
        first.escape_default(),
        second.escape_default()
    )
}

fn twin_keys((field, labels): (&'static str, &Labels)) -> Option<Flaw> {
    if labels.iter().all(|(key, _)| key.is_ascii()) {
        return None;
    }
    let mut seen = HashMap::<String, &str>::new();
    labels.iter().find_map(|(key, _)| {
        let twin = seen.insert(key.nfc().collect(), key)?;
        Some(Flaw { field, reason: same_normal_form(twin, key) })
    })
}

impl CatalogEntry for Arc<Instance> {
    const VARIABLE: Variable = Variable::Services;

    fn within(data: &Data) -> Option<&Entries<Self>> {
        if let Data::Services(entries) = data { Some(entries) } else { None }
    }

    fn data(entries: Entries<Self>) -> Data {
        Data::Services(entries)
    }

    fn applied(last: &LastApply) -> &Entries<Self> {
        &last.services
    }

    fn identity(&self) -> Vec<&str> {
        self.key_parts().into()
    }

    fn service<'a>(&'a self, _key: &'a str) -> (&'a str, &'a str) {
        (&self.name, &self.namespace)
    }

    fn flaw(&self) -> Option<Flaw> {
        let maps = [
            ("meta", &self.meta),
            ("node_meta", &self.node_meta),
            ("node_tagged_addresses", &self.node_tagged_addresses),
        ];
        let extra = [("checks", &self.checks), ("annotations", &self.annotations)];
        let extra = extra.into_iter().filter_map(|(field, map)| Some((field, map.as_deref()?)));
        maps.into_iter().chain(extra).find_map(twin_keys)
    }

    fn as_instance(&self) -> Option<&Arc<Instance>> {
        Some(self)
    }

    fn address(&self) -> Option<&str> {
        Some(&self.address)
    }

    fn with_address(&self, address: IpAddr) -> Self {
        Self::new(Instance { address: address.to_string(), ..Instance::clone(self) })
    }
}

impl CatalogEntry for Arc<Node> {
    const VARIABLE: Variable = Variable::Nodes;

    fn within(data: &Data) -> Option<&Entries<Self>> {
        if let Data::Nodes(entries) = data { Some(entries) } else { None }
    }

    fn data(entries: Entries<Self>) -> Data {
        Data::Nodes(entries)
    }

    fn applied(last: &LastApply) -> &Entries<Self> {
        &last.nodes
    }

    fn identity(&self) -> Vec<&str> {
        self.key_parts().into()
    }

    fn flaw(&self) -> Option<Flaw> {
        let maps = [("meta", &self.meta), ("tagged_addresses", &self.tagged_addresses)];
        maps.into_iter().find_map(twin_keys)
    }
}

/// The tags of a service.
impl CatalogEntry for Vec<String> {
    const VARIABLE: Variable = Variable::CatalogServices;

    fn within(data: &Data) -> Option<&Entries<Self>> {
        if let Data::CatalogServices(entries) = data { Some(entries) } else { None }
    }

    fn data(entries: Entries<Self>) -> Data {
        Data::CatalogServices(entries)
    }

    fn applied(last: &LastApply) -> &Entries<Self> {
        &last.catalog_services
    }

    fn service<'a>(&'a self, key: &'a str) -> (&'a str, &'a str) {
        (key, "")
    }
}

/// The value of a key.
impl CatalogEntry for Vec<u8> {
    const VARIABLE: Variable = Variable::ConsulKv;

    fn within(data: &Data) -> Option<&Entries<Self>> {
        if let Data::Kv(entries) = data { Some(entries) } else { None }
    }

    fn data(entries: Entries<Self>) -> Data {
        Data::Kv(entries)
    }

    fn applied(last: &LastApply) -> &Entries<Self> {
        &last.consul_kv
    }

    fn flaw(&self) -> Option<Flaw> {
        let reason = "the value is not UTF-8, and Terraform has no binary strings; \
                      store it as base64, or move it out of the task's path";
        str::from_utf8(self).err().map(|_| Flaw { field: "value", reason: reason.to_owned() })
    }
}
