//! Tells what is gone from what is hidden. Consul leaves out whatever the token may not read and
//! still answers 200, and with a narrow token some of that is normal. So the question is never
//! whether anything was filtered, but whether the token may read just what is missing.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::IgnoredAny;

use super::access::{self, Access};
use super::agent::Agent;
use super::topic::{Fetched, Topic, UNPRINTABLE};
use crate::catalog::publisher::ReadFailure;
use crate::consul::{AclPermission, Error, Filtering, Request, Scope};
use crate::task::{Data, Instance, Pattern};

/// Bounds the reads that confirm a removal, since under constant churn each read shows another.
const REREADS: usize = 2;

/// Reads one topic.
pub struct Inquiry<'a> {
    pub agent: &'a Agent,
    pub scope: &'a Scope,
    pub topic: &'a Topic,
}

impl Inquiry<'_> {
    /// Returns an answer from which nothing is missing merely because it is hidden. With `after`,
    /// it waits for the topic to move past that index.
    pub async fn answer(
        &self,
        after: Option<u64>,
        previous: Option<&Data>,
    ) -> Result<Fetched, ReadFailure> {
        let mut answer = self.fetch(after).await?;
        let Some(previous) = previous else {
            return self.confirm_first(answer).await;
        };
        let mut needed = needs_of_missing(previous, Some(&answer.found));
        if needed.is_empty() {
            // Nothing is at stake yet, but a service that could not fill again must show as stale.
            if let Topic::Service { name, .. } = self.topic
                && answer.found.is_empty()
                && answer.filtering != Filtering::Complete
            {
                self.require(&[AclPermission::Service(name.clone())], &answer).await?;
            }
            return Ok(answer);
        }
        for rereads in 0.. {
            self.require(&unproven(needed, &answer.found), &answer).await?;
            if rereads == REREADS {
                break;
            }
            // Reads again after the check, as the permission may have come back just before it.
            let checked = std::mem::replace(&mut answer, self.fetch(None).await?);
            needed = needs_of_missing(&checked.found, Some(&answer.found));
            if needed.is_empty() {
                break;
            }
        }
        Ok(answer)
    }

    /// With nothing to compare it to, an empty answer must be shown to be one the token could fill.
    async fn confirm_first(&self, answer: Fetched) -> Result<Fetched, ReadFailure> {
        if !answer.found.is_empty() {
            return Ok(answer);
        }
        match self.topic {
            Topic::Service { name, .. } => {
                self.require(&[AclPermission::Service(name.clone())], &answer).await?;
                if self.has_only_hidden_nodes(name).await? {
                    return Err(ReadFailure::Query(format!(
                        "the token lacks node:read on every node of the service {name:?}; grant it"
                    )));
                }
            }
            Topic::List { regexp, .. } => {
                let service = |name: &str| AclPermission::Service(name.into());
                let matching = words(regexp).filter(|word| regexp.is_match(word));
                let names = Vec::from_iter(matching.map(service));
                if names.is_empty() {
                    let any_of =
                        Vec::from_iter(words(regexp).chain([AclPermission::ANY]).map(service));
                    self.require_any(&any_of, &answer).await?;
                } else {
                    self.require(&names, &answer).await?;
                }
            }
            Topic::Nodes { .. } => {
                self.require(&[AclPermission::Node(AclPermission::ANY.into())], &answer).await?;
            }
            Topic::Kv { path, recurse } => {
                let mut any_of = vec![AclPermission::Key(path.clone())];
                if *recurse && !path.ends_with('/') {
                    any_of.push(AclPermission::Key(format!("{path}/")));
                }
                self.require_any(&any_of, &answer).await?;
                if answer.filtering == Filtering::Filtered {
                    return Err(ReadFailure::Query(format!(
                        "the token lacks key:read on every key under {path:?}; grant it"
                    )));
                }
            }
        }
        self.fetch(None).await
    }

    /// The list of services takes no node permission, so it shows a service whose nodes are hidden.
    async fn has_only_hidden_nodes(&self, name: &str) -> Result<bool, Error> {
        let read = |path: String| self.agent.read(Request::get(path).within(self.scope));
        let listed: BTreeMap<String, IgnoredAny> = read("catalog/services".into()).await?.json()?;
        if !listed.keys().any(|listed| listed.eq_ignore_ascii_case(name)) {
            return Ok(false);
        }
        Ok(read(format!("health/service/{name}")).await?.json::<Vec<IgnoredAny>>()?.is_empty())
    }

    async fn require(&self, all_of: &[AclPermission], answer: &Fetched) -> Result<(), ReadFailure> {
        self.lacking(all_of, answer).await?.map_or(Ok(()), |lacking| Err(denied(&lacking)))
    }

    async fn require_any(
        &self,
        any_of: &[AclPermission],
        answer: &Fetched,
    ) -> Result<(), ReadFailure> {
        for one in any_of.chunks(1) {
            if self.lacking(one, answer).await?.is_none() {
                return Ok(());
            }
        }
        any_of.first().map_or(Ok(()), |first| Err(denied(first)))
    }

    /// The first of these whose lack may have hidden something from the answer.
    async fn lacking(
        &self,
        wanted: &[AclPermission],
        answer: &Fetched,
    ) -> Result<Option<AclPermission>, ReadFailure> {
        match (access::check(self.agent, self.scope, wanted).await?, answer.filtering) {
            (Access::Lacks(permission), _) => Ok(Some(permission)),
            (Access::Granted, _) | (Access::Withheld(_), Filtering::Complete) => Ok(None),
            (_, Filtering::Unknown) if access::are_acls_off(self.agent, self.scope).await => {
                Ok(None)
            }
            (Access::Withheld(error), _) => Err(cannot_tell(&error)),
        }
    }

    async fn fetch(&self, after: Option<u64>) -> Result<Fetched, ReadFailure> {
        let request = self.topic.request(self.scope);
        let reply = match after {
            Some(index) => self.agent.read_after(request, index).await,
            None => self.agent.read(request).await,
        };
        match (reply, self.topic) {
            (Err(Error::Refused { status, text }), Topic::Kv { path, recurse })
                if status == 403 && text.contains("Permission denied") =>
            {
                // A prefix is refused only under `enable_key_list_policy`. Otherwise it is filtered.
                Err(match recurse {
                    true => ReadFailure::Query(format!(
                        "the token lacks key:list on {path:?}; grant it"
                    )),
                    false => denied(&AclPermission::Key(path.clone())),
                })
            }
            (Err(Error::Refused { status, text }), Topic::Service { name, .. })
                if status == 400 && text.is_empty() && !name.is_ascii() =>
            {
                Err(ReadFailure::Query(UNPRINTABLE.to_owned()))
            }
            (Err(error @ Error::Refused { .. }), topic) => {
                // Without the service's name, so that a thousand services share one line of the log.
                let mut reason = error.to_string();
                if let Some(datacenter) = &self.scope.datacenter {
                    reason += &format!(", in the datacenter {datacenter:?}");
                }
                if let Topic::Service { filter: Some(filter), .. }
                | Topic::Nodes { filter: Some(filter), .. } = topic
                {
                    reason += &format!(", for the filter `{filter}`");
                }
                Err(ReadFailure::Query(reason))
            }
            (reply, topic) => Ok(topic.parse(reply?)?),
        }
    }
}

/// Fails unless the token may read all of `entries`, which no reader has seen go.
pub async fn require_sight_of(
    agent: &Agent,
    scope: &Scope,
    entries: &Data,
) -> Result<(), ReadFailure> {
    let needed = Vec::from_iter(needs_of_missing(entries, None));
    match access::check(agent, scope, &needed).await? {
        Access::Granted => Ok(()),
        Access::Lacks(permission) => Err(denied(&permission)),
        Access::Withheld(_) if access::are_acls_off(agent, scope).await => Ok(()),
        Access::Withheld(error) => Err(cannot_tell(&error)),
    }
}

fn cannot_tell(error: &impl std::fmt::Display) -> ReadFailure {
    let requests = access::REQUESTS;
    ReadFailure::Query(format!(
        "cannot tell what is gone from what ACLs hide; allow {requests} ({error})"
    ))
}

fn denied(lacking: &AclPermission) -> ReadFailure {
    ReadFailure::Query(format!("the token lacks {lacking}; grant it"))
}

/// The permissions that it takes to see what `previous` has and `found` has not.
fn needs_of_missing(previous: &Data, found: Option<&Data>) -> BTreeSet<AclPermission> {
    let is_gone = |key: &str| found.is_none_or(|found| !found.has(key));
    match previous {
        Data::Services(old) => {
            old.iter().filter(|(key, _)| is_gone(key)).flat_map(|(_, it)| needs_of(it)).collect()
        }
        Data::CatalogServices(old) => {
            old.keys().filter(|name| is_gone(name)).cloned().map(AclPermission::Service).collect()
        }
        Data::Kv(old) => {
            old.keys().filter(|key| is_gone(key)).cloned().map(AclPermission::Key).collect()
        }
        Data::Nodes(old) => {
            let gone = old.iter().filter(|(key, _)| is_gone(key));
            gone.map(|(_, node)| AclPermission::Node(node.name.clone())).collect()
        }
        Data::Occupied(_) => BTreeSet::new(),
    }
}

fn needs_of(instance: &Instance) -> [AclPermission; 2] {
    [AclPermission::Service(instance.name.clone()), AclPermission::Node(instance.node.clone())]
}

/// An instance in the answer proves that its service and its node were readable for that answer.
fn unproven(mut needed: BTreeSet<AclPermission>, found: &Data) -> Vec<AclPermission> {
    if let Data::Services(instances) = found {
        for proven in instances.values().flat_map(|instance| needs_of(instance)) {
            needed.remove(&proven);
        }
    }
    Vec::from_iter(needed)
}

/// Names that a token meant for this pattern can be expected to read, by name or by prefix.
fn words(pattern: &Pattern) -> impl Iterator<Item = &str> {
    let words = pattern.as_str().split(|c: char| !c.is_alphanumeric() && !matches!(c, '-' | '_'));
    words.filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::Health;

    fn web(instances: &[(&str, Health)]) -> Data {
        let instances = instances.iter().map(|&(node, status)| {
            let instance =
                Instance { name: "web".into(), node: node.into(), status, ..Instance::default() };
            (instance.key(), instance.into())
        });
        Data::Services(instances.collect())
    }

    #[test]
    fn a_missing_instance_needs_its_service_and_node_unless_another_proves_them() {
        let before = web(&[("n1", Health::Passing), ("n2", Health::Passing)]);
        let asked = |found| unproven(needs_of_missing(&before, Some(&found)), &found);
        let node = |name: &str| AclPermission::Node(name.into());
        assert_eq!(asked(web(&[("n1", Health::Critical)])), [node("n2")]);
        assert_eq!(asked(web(&[])), [AclPermission::Service("web".into()), node("n1"), node("n2")]);
    }

    #[test]
    fn a_pattern_stands_for_the_words_in_it() {
        assert!(words(&"^(web-.*|api)$".parse().unwrap()).eq(["web-", "api"]));
        assert_eq!(words(&".*".parse().unwrap()).count(), 0);
    }
}
