//! Keys under one prefix: consistent reads, and writes that happen together or not at all.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{Client, Error, Request, Scope};
use crate::config::ClusterConfig;
use crate::net::NetError;

/// All keys here are relative to the prefix.
#[derive(Clone)]
pub struct Kv {
    client: Arc<Client>,
    scope: Scope,
    /// Ends in `/`.
    prefix: Arc<str>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct KvPair {
    pub key: String,
    #[serde(default, deserialize_with = "bytes")]
    pub value: Vec<u8>,
    /// The session that holds the key's lock.
    pub session: Option<String>,
    pub create_index: u64,
    pub modify_index: u64,
}

pub enum Op {
    Set(String, Vec<u8>),
    /// Sets the key only if its `modify_index` is this one. With 0, the key must not exist.
    Swap(String, Vec<u8>, u64),
    Delete(String),
    /// Deletes every key with this prefix.
    DeleteTree(String),
    /// Sets the key, and locks it for the session.
    Lock(String, Vec<u8>, String),
    /// Fails the transaction unless the session holds the key's lock.
    CheckSession(String, String),
    /// Only if the key's `modify_index` is this.
    CheckIndex(String, u64),
}

impl Kv {
    pub const MAX_OPS: usize = super::MAX_TXN_OPS;

    pub fn new(config: &ClusterConfig) -> Result<Self, NetError> {
        let scope = Scope { datacenter: None, namespace: config.namespace.clone() };
        let prefix = format!("{}/", config.prefix).into();
        Ok(Self { client: Arc::new(Client::new(&config.consul)?), scope, prefix })
    }

    /// The key whose lock makes a member the owner of all machines.
    pub const MACHINES_LOCK: &str = "live/machines";

    /// The key whose lock makes a member the task's owner.
    pub fn lock_key(task: &str) -> String {
        format!("live/locks/{task}")
    }

    pub async fn get(&self, key: &str) -> Result<Option<KvPair>, Error> {
        Ok(self.read(self.request(key)).await?.1.pop())
    }

    /// Every key that starts with `path`, in order.
    pub async fn list(&self, path: &str) -> Result<Vec<KvPair>, Error> {
        Ok(self.read(self.request(path).param("recurse", "")).await?.1)
    }

    /// As `list`, once the keys have moved past `index` or `wait` has passed; with the next index.
    pub async fn watch(
        &self,
        path: &str,
        index: u64,
        wait: Duration,
    ) -> Result<(u64, Vec<KvPair>), Error> {
        self.read(self.request(path).param("recurse", "").blocking(index, wait)).await
    }

    /// `false` if a condition did not hold, and nothing was written.
    pub async fn txn(&self, ops: Vec<Op>) -> Result<bool, Error> {
        let ops = ops.into_iter().map(|op| json!({ "KV": self.spell(op) })).collect();
        match self.put("txn", ops).await {
            // Consul reports a missing permission as a conflict too.
            Err(Error::Refused { status: StatusCode::CONFLICT, text })
                if !text.contains("Permission denied") =>
            {
                Ok(false)
            }
            result => result.map(|_| true),
        }
    }

    /// A write to any path after `/v1/`, in the namespace of the keys.
    pub async fn put(&self, path: &str, body: Value) -> Result<super::Reply, Error> {
        self.client.send(&Request::with_body(Method::PUT, path, body).within(&self.scope)).await
    }

    /// A consistent read of any path after `/v1/`.
    pub async fn ask(&self, path: &str) -> Result<super::Reply, Error> {
        self.client.send(&Request::get(path).within(&self.scope).consistent()).await
    }

    /// Replaces the connections after a failure, which an idle connection may have caused.
    pub fn reconnect(&self) {
        self.client.reconnect();
    }

    fn request(&self, key: &str) -> Request {
        Request::get(format!("kv/{}{key}", self.prefix)).within(&self.scope).consistent()
    }

    async fn read(&self, request: Request) -> Result<(u64, Vec<KvPair>), Error> {
        let reply = self.client.send(&request).await?;
        let mut entries: Vec<KvPair> = reply.json()?;
        for entry in &mut entries {
            entry.key = entry.key.strip_prefix(&*self.prefix).unwrap_or(&entry.key).to_owned();
        }
        Ok((reply.index, entries))
    }

    fn spell(&self, op: Op) -> Value {
        let text = |value: Vec<u8>| BASE64_STANDARD.encode(value);
        let (verb, key, mut op) = match op {
            Op::Set(key, value) => ("set", key, json!({ "Value": text(value) })),
            Op::Swap(key, value, index) => {
                ("cas", key, json!({ "Value": text(value), "Index": index }))
            }
            Op::Delete(key) => ("delete", key, json!({})),
            Op::DeleteTree(key) => ("delete-tree", key, json!({})),
            Op::Lock(key, value, session) => {
                ("lock", key, json!({ "Value": text(value), "Session": session }))
            }
            Op::CheckSession(key, session) => ("check-session", key, json!({ "Session": session })),
            Op::CheckIndex(key, index) => ("check-index", key, json!({ "Index": index })),
        };
        (op["Verb"], op["Key"]) = (verb.into(), format!("{}{key}", self.prefix).into());
        // Each operation has its own, whatever the request's parameters say.
        let config = &self.client.config;
        let namespace = self.scope.namespace.as_ref().or(config.namespace.as_ref());
        for (field, value) in [("Namespace", namespace), ("Partition", config.partition.as_ref())] {
            value.into_iter().for_each(|it| op[field] = it.as_str().into());
        }
        op
    }
}

fn bytes<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    let text = Option::<String>::deserialize(from)?.unwrap_or_default();
    BASE64_STANDARD.decode(text).map_err(serde::de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ConsulConfig;

    #[test]
    fn a_transaction_writes_where_reads_look() {
        let config = ConsulConfig {
            namespace: Some("team".into()),
            partition: Some("east".into()),
            ..ConsulConfig::sample()
        };
        let kv = Kv {
            client: Arc::new(Client::new(&config).unwrap()),
            scope: Scope::default(),
            prefix: "p/".into(),
        };
        assert_eq!(
            kv.spell(Op::Delete("k".into())),
            json!({ "Verb": "delete", "Key": "p/k", "Namespace": "team", "Partition": "east" })
        );
    }
}
