//! Tells what is gone from what is hidden. Consul leaves out whatever the token may not read and
//! still answers 200, and with a narrow token some of that is normal. So the question is never
//! whether anything was filtered, but whether the token may read just what is missing.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::IgnoredAny;

use super::agent::Agent;
use super::topic::{Answer, Topic};
use crate::catalog::publisher::Failure;
use crate::consul::{Error, Filtering, Permission, Request, Scope, Verdict};
use crate::task::{Data, Pattern};

/// Under constant churn each read misses something new. The last is checked but not repeated.
const REREADS: usize = 2;

/// Reads one topic.
pub struct Inquiry<'a> {
    pub agent: &'a Agent,
    pub scope: &'a Scope,
    pub topic: &'a Topic,
}

/// By the key of what is missing, the permissions that it takes to see it.
type Missing<'a> = BTreeMap<&'a str, Vec<Permission>>;

impl Inquiry<'_> {
    /// Returns an answer from which nothing is missing merely because it is hidden. With `after`,
    /// it waits for the topic to move past that index.
    pub async fn answer(
        &self,
        after: Option<u64>,
        previous: Option<&Data>,
    ) -> Result<Answer, Failure> {
        let mut answer = self.fetch(after).await?;
        let Some(previous) = previous else {
            return self.confirm_first(answer).await;
        };
        let mut gone = missing(previous, &answer.found);
        if gone.is_empty() {
            if let (Topic::Service { name, .. }, true) = (self.topic, is_empty(&answer.found)) {
                self.require(&[Permission::Service(name.clone())], &answer).await?;
            }
            return Ok(answer);
        }
        for rereads in 0.. {
            let needed: BTreeSet<_> = gone.values().flatten().cloned().collect();
            self.require(&Vec::from_iter(needed), &answer).await?;
            if rereads == REREADS {
                break;
            }
            // After the check, as the permission may have come back only just before it.
            answer = self.fetch(None).await?;
            let checked = std::mem::replace(&mut gone, missing(previous, &answer.found));
            if gone.keys().all(|key| checked.contains_key(key)) {
                break;
            }
        }
        Ok(answer)
    }

    /// With nothing to compare it to, an empty answer must be shown to be one the token could fill.
    async fn confirm_first(&self, answer: Answer) -> Result<Answer, Failure> {
        if !is_empty(&answer.found) {
            return Ok(answer);
        }
        let any_of = match self.topic {
            Topic::Service { name, .. } => vec![Permission::Service(name.clone())],
            Topic::List { regexp, .. } => words(regexp).map(Permission::Service).collect(),
            // Only a rule for all nodes covers the empty name.
            Topic::Nodes { .. } => vec![Permission::Node(String::new())],
            Topic::Kv { path, recurse: true } if !path.ends_with('/') => {
                vec![Permission::Key(path.clone()), Permission::Key(format!("{path}/"))]
            }
            Topic::Kv { path, .. } => vec![Permission::Key(path.clone())],
        };
        let Some(lacks) = self.lacks(&any_of, &answer).await? else {
            return Ok(answer);
        };
        if lacks.len() == any_of.len() {
            return Err(denied(&lacks[..1]));
        }
        match self.topic {
            Topic::Service { name, .. } if self.has_only_hidden_nodes(name).await? => {
                Err(Failure::Query(format!(
                    "the token lacks node:read on every node of the service {name:?}; grant it"
                )))
            }
            Topic::Kv { path, .. } if answer.filtering == Filtering::Filtered => {
                Err(Failure::Query(format!(
                    "the token lacks key:read on every key under {path:?}; grant it"
                )))
            }
            _ => Ok(self.fetch(None).await?),
        }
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

    async fn require(&self, needed: &[Permission], answer: &Answer) -> Result<(), Failure> {
        match self.lacks(needed, answer).await? {
            Some(lacks) if !lacks.is_empty() => Err(denied(&lacks)),
            _ => Ok(()),
        }
    }

    /// `None` if ACLs have had no part in the answer.
    async fn lacks(
        &self,
        wanted: &[Permission],
        answer: &Answer,
    ) -> Result<Option<Vec<Permission>>, Failure> {
        match (self.agent.authorize(self.scope, wanted).await?, answer.filtering) {
            (Verdict::Lacks(lacks), _) => Ok(Some(lacks)),
            (Verdict::Withheld(error), Filtering::Filtered | Filtering::Unknown) => {
                Err(Failure::Query(format!(
                    "cannot tell what is gone from what ACLs hide; \
                     allow POST /v1/internal/acl/authorize ({error})"
                )))
            }
            // The servers enforce ACLs that this agent is not set up for.
            (Verdict::NoAcls, Filtering::Filtered) => Ok(Some(wanted.to_vec())),
            (Verdict::NoAcls | Verdict::Withheld(_), _) => Ok(None),
        }
    }

    async fn fetch(&self, after: Option<u64>) -> Result<Answer, Failure> {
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
                    true => {
                        Failure::Query(format!("the token lacks key:list on {path:?}; grant it"))
                    }
                    false => denied(&[Permission::Key(path.clone())]),
                })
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
                Err(Failure::Query(reason))
            }
            (reply, topic) => Ok(topic.parse(reply?)?),
        }
    }
}

fn denied(lacks: &[Permission]) -> Failure {
    let mut named: Vec<_> = lacks.iter().take(3).map(Permission::to_string).collect();
    if lacks.len() > named.len() {
        named.push(format!("{} more", lacks.len() - named.len()));
    }
    Failure::Query(format!("the token lacks {}; grant it", named.join(", ")))
}

fn is_empty(data: &Data) -> bool {
    match data {
        Data::Services(instances) => instances.is_empty(),
        Data::CatalogServices(names) => names.is_empty(),
        Data::Kv(pairs) => pairs.is_empty(),
        Data::Nodes(nodes) => nodes.is_empty(),
        Data::Occupied(names) => names.is_empty(),
    }
}

fn missing<'a>(previous: &'a Data, found: &Data) -> Missing<'a> {
    fn between<'a, V>(
        old: &'a BTreeMap<String, V>,
        new: &BTreeMap<String, V>,
        needs: impl Fn(&String, &V) -> Vec<Permission>,
    ) -> Missing<'a> {
        let gone = old.iter().filter(|(key, _)| !new.contains_key(*key));
        gone.map(|(key, value)| (key.as_str(), needs(key, value))).collect()
    }
    match (previous, found) {
        (Data::Services(old), Data::Services(new)) => between(old, new, |_, instance| {
            vec![
                Permission::Service(instance.name.clone()),
                Permission::Node(instance.node.clone()),
            ]
        }),
        (Data::CatalogServices(old), Data::CatalogServices(new)) => {
            between(old, new, |name, _| vec![Permission::Service(name.clone())])
        }
        (Data::Kv(old), Data::Kv(new)) => {
            between(old, new, |key, _| vec![Permission::Key(key.clone())])
        }
        (Data::Nodes(old), Data::Nodes(new)) => {
            between(old, new, |_, node| vec![Permission::Node(node.name.clone())])
        }
        _ => Missing::new(),
    }
}

/// Names that a token meant for this pattern can be expected to read, by name or by prefix: the
/// words in it, or else the empty name, which only a rule for all services covers.
fn words(pattern: &Pattern) -> impl Iterator<Item = String> {
    let words = pattern.as_str().split(|c: char| !c.is_alphanumeric() && !matches!(c, '-' | '_'));
    words.filter(|word| !word.is_empty()).chain([""]).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::{Health, Instance};

    fn web(instances: &[(&str, Health)]) -> Data {
        let instances = instances.iter().map(|&(node, status)| {
            let instance =
                Instance { name: "web".into(), node: node.into(), status, ..Instance::default() };
            (instance.key(), instance.into())
        });
        Data::Services(instances.collect())
    }

    #[test]
    fn an_instance_that_fails_is_not_missing_and_one_that_is_needs_its_service_and_node() {
        let before = web(&[("n1", Health::Passing), ("n2", Health::Passing)]);
        let needs = vec![Permission::Service("web".into()), Permission::Node("n2".into())];
        assert_eq!(missing(&before, &web(&[("n1", Health::Critical)])), [("n2", needs)].into());
    }

    #[test]
    fn a_pattern_stands_for_the_words_in_it() {
        let words = |pattern: &str| words(&pattern.parse().unwrap()).collect::<Vec<_>>();
        assert_eq!(words("^(web-.*|api)$"), ["web-", "api", ""]);
        assert_eq!(words(".*"), [""]);
    }
}
