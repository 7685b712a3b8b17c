//! Reads a state's lineage, serial and resource addresses where that takes no Terraform: with the
//! local and Consul backends.

use std::fs::File;
use std::io::{BufReader, Read};

use flate2::read::GzDecoder;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{backend, state};
use crate::config::Backend;
use crate::consul::Client;
use crate::files::blocking;
use crate::task::{StateSummary, Task};

#[derive(Deserialize)]
struct StateFile {
    lineage: String,
    serial: u64,
    #[serde(default)]
    resources: Vec<StateResource>,
    encrypted_data: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct StateResource {
    module: Option<String>,
    mode: String,
    r#type: String,
    name: String,
    instances: Vec<StateInstance>,
}

#[derive(Deserialize)]
struct StateInstance {
    index_key: Option<Value>,
}

/// What the Consul backend writes in place of a state that is too large for one key.
#[derive(Deserialize)]
struct ChunkedState {
    chunks: Vec<String>,
}

/// `None` if there is no state, or if it cannot be read.
pub async fn read(backend: &Backend, consul: Option<&Client>, task: &Task) -> Option<StateSummary> {
    if let Some(path) = backend::local_state(backend, task) {
        return blocking(move || summarise(File::open(path).ok()?)).await;
    }
    let (consul, key) = (consul?, state::consul_key(backend, task)?);
    let mut bytes = state::read_key(backend, consul, &key).await?.bytes().to_vec();
    if let Ok(ChunkedState { chunks }) = serde_json::from_slice(&bytes) {
        bytes.clear();
        for key in chunks {
            bytes.extend(state::read_key(backend, consul, &key).await?.bytes());
        }
    }
    blocking(move || match &*bytes {
        zipped @ [0x1f, 0x8b, ..] => summarise(GzDecoder::new(zipped)),
        plain => summarise(plain),
    })
    .await
}

/// It keeps none of the resources' attributes in memory.
fn summarise(text: impl Read) -> Option<StateSummary> {
    let StateFile { lineage, serial, resources, encrypted_data } =
        serde_json::from_reader(BufReader::new(text)).ok()?;
    // Some backends write an empty state when a workspace is first opened.
    if serial <= 1 && resources.is_empty() {
        return None;
    }
    let managed = resources.iter().filter(|resource| resource.mode == "managed");
    let resources = encrypted_data.is_none().then(|| managed.flat_map(addresses).collect());
    Some(StateSummary { lineage, serial, resources })
}

fn addresses(resource: &StateResource) -> impl Iterator<Item = String> {
    let StateResource { module, r#type, name, instances, .. } = resource;
    let module = module.as_ref().map(|module| format!("{module}.")).unwrap_or_default();
    instances.iter().map(move |instance| match &instance.index_key {
        Some(key) => format!("{module}{type}.{name}[{key}]"),
        None => format!("{module}{type}.{name}"),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn summary(state: Value) -> Option<StateSummary> {
        summarise(state.to_string().as_bytes())
    }

    #[test]
    fn a_summary_has_the_addresses_of_managed_resources_and_no_attribute() {
        let resource = |mode: &str, name: &str, keys: Value| {
            let instance = |key| json!({ "index_key": key, "attributes": { "password": "x" } });
            let instances = Vec::from_iter(keys.as_array().unwrap().iter().map(instance));
            json!({ "module": "module.lb", "mode": mode, "type": "t", "name": name, "instances": instances })
        };
        let resources = [
            resource("managed", "one", json!([null])),
            resource("managed", "many", json!([0, "web.a"])),
            resource("data", "read", json!([null])),
        ];
        let found =
            summary(json!({ "lineage": "l", "serial": 7, "resources": resources })).unwrap();
        assert_eq!((&*found.lineage, found.serial), ("l", 7));
        assert_eq!(
            found.resources.unwrap(),
            ["module.lb.t.one", "module.lb.t.many[0]", r#"module.lb.t.many["web.a"]"#]
        );
    }

    #[test]
    fn a_new_or_damaged_state_has_no_summary_and_an_encrypted_one_no_addresses() {
        assert_eq!(summary(json!({ "lineage": "l", "serial": 1, "resources": [] })), None);
        assert_eq!(summarise(&b"{\"lineage\": \"l\", \"ser"[..]), None);
        let encrypted = summary(json!({ "lineage": "l", "serial": 2, "encrypted_data": "x" }));
        assert_eq!(encrypted.map(|it| (it.serial, it.resources)), Some((2, None)));
    }
}
