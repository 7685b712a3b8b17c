//! The digests by which members tell whether they define a task or a machine set alike.
//!
//! They cover secrets, so they are keyed with the store's key. A key that is at its default adds
//! nothing to them, so they stay the same in a release that has more keys.

use serde_json::{Value, json};

use crate::task::spec::SpecValue;
use crate::task::{Digest, MachineSet, Provider, RemovalPolicy, Secret, Subject, Task, Values};

/// Covers the task's spec, and all that it takes from variable files and from other blocks.
pub fn of_task(task: &Task, key: &Secret) -> Digest {
    let task = task.anywhere();
    let feeds = task.inputs.iter().flat_map(|input| &input.feeds);
    let catalogs = feeds.map(|feed| [&feed.query.catalog, &feed.key_suffix]);
    let mut parts = json!({
        "spec": task.spec,
        "variables": task.variables.digest(),
        "providers": Vec::from_iter(task.providers.iter().map(provider)),
        "buffer_period": task.buffer.map(|period| vec![period.min, period.max].to_json()),
        "catalogs": Vec::from_iter(catalogs),
        "service_blocks": task.service_blocks.to_json(),
    });
    if task.removal != RemovalPolicy::DEFAULT {
        parts["removal"] = json!(task.removal);
    }
    Digest::of(&(key.expose(), parts))
}

/// `template` is the keyed digest of the set's template, and so keys this one.
pub fn of_set(set: &MachineSet, template: Digest) -> Digest {
    // No `..` here, so that the compiler asks what a new field means for the digest.
    let MachineSet {
        name,
        template: _,
        design,
        replicas,
        min_replicas,
        max_unavailable,
        ttl,
        empty_ttl,
        join_timeout,
        lookup,
        guard,
        api_addresses,
        ca_cert: _,
    } = set;
    let lookup = lookup.as_ref().map(|lookup| {
        let query = &lookup.occupied;
        let ignored = match &query.subject {
            Subject::Occupied { aside } => &aside[..],
            _ => &[],
        };
        json!([query.catalog, query.datacenter, ignored])
    });
    let parts = json!({
        "name": name,
        "design": design,
        "replicas": replicas,
        "min_replicas": min_replicas,
        "max_unavailable": max_unavailable,
        "ttl": ttl.to_json(),
        "empty_ttl": empty_ttl.to_json(),
        "join_timeout": join_timeout.to_json(),
        "lookup": lookup,
        "guard": guard.to_json(),
        "api_addresses": api_addresses,
    });
    Digest::of(&(template, parts))
}

fn provider(
    Provider { id, name: _, requirement, arguments, env, auto_commit }: &Provider,
) -> Value {
    let env = Values::from_iter(env.iter().map(|(name, value)| (name.clone(), value.to_json())));
    json!([id, requirement, arguments, env, auto_commit])
}

#[cfg(test)]
mod tests;
