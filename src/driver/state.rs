//! Reads a Terraform state file: its lineage, serial, resource addresses and tfsync's own outputs.

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{Error as _, IgnoredAny};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::task::{Digest, Outputs, Signature, StateSummary, Values};

/// A state that something has been applied to.
#[derive(Clone, Default)]
pub struct State {
    pub summary: StateSummary,
    /// The file, with its secrets. It is empty if the driver cannot read it.
    pub text: Vec<u8>,
}

/// A task's last good state, as this machine keeps it.
pub struct StateCopy {
    pub state: State,
    pub time: Timestamp,
}

/// How much a driver may do to read a state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StateAccess {
    /// Before a run. It first moves, saves or mends the state, as an apply would need.
    Settle,
    /// Just after a run, whose directory is ready.
    AsLeft,
    /// It changes nothing, and gives the state that a run would start from.
    Visit,
}

#[derive(Deserialize)]
struct StateFile<'a> {
    #[serde(default)]
    lineage: String,
    serial: u64,
    #[serde(default)]
    outputs: RootOutputs,
    #[serde(borrow)]
    resources: Option<&'a RawValue>,
    /// OpenTofu's encryption leaves the lineage and the serial to be read, and nothing else.
    encrypted_data: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct RootOutputs {
    tfsync_signature: Option<RootOutput<String>>,
}

#[derive(Deserialize)]
struct RootOutput<T> {
    value: T,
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

impl State {
    /// `None` for the empty state that some backends write when a workspace is first opened. A
    /// state whose resources were all destroyed has a higher serial.
    pub fn parse(text: Vec<u8>) -> serde_json::Result<Option<Self>> {
        let StateFile { lineage, serial, outputs, resources, encrypted_data } =
            serde_json::from_slice(&text)?;
        let all: Vec<StateResource> = serde_json::from_str(resources.map_or("[]", RawValue::get))?;
        if serial <= 1 && all.is_empty() && encrypted_data.is_none() {
            return Ok(None);
        }
        let managed = all.iter().filter(|resource| resource.mode == "managed");
        let summary = StateSummary {
            lineage,
            serial,
            resources: encrypted_data.is_none().then(|| managed.flat_map(addresses).collect()),
            contents: resources.map(Digest::of),
            signature: outputs.tfsync_signature.map(|it| signature(&it.value)).transpose()?,
        };
        Ok(Some(Self { summary, text }))
    }

    pub fn is_encrypted(&self) -> bool {
        self.summary.resources.is_none() && !self.text.is_empty()
    }

    /// The outputs of a root that is not tfsync's own.
    pub fn root_outputs(&self) -> serde_json::Result<Outputs> {
        #[derive(Deserialize)]
        struct OwnOutputs {
            #[serde(default)]
            outputs: Values,
        }
        Ok(root_outputs(serde_json::from_slice::<OwnOutputs>(&self.text)?.outputs))
    }

    /// What the module gave for other tasks, if the state has that.
    pub fn outputs(&self) -> serde_json::Result<Option<Outputs>> {
        #[derive(Deserialize)]
        struct StateOutputs {
            #[serde(default)]
            outputs: Exported,
        }
        #[derive(Default, Deserialize)]
        struct Exported {
            tfsync: Option<RootOutput<Outputs>>,
        }

        let StateOutputs { outputs } = serde_json::from_slice(&self.text)?;
        Ok(outputs.tfsync.map(|output| output.value))
    }
}

/// From the outputs as a state or `output -json` lists them.
pub fn root_outputs(mut values: Values) -> Outputs {
    let sensitive = values.iter().filter(|(_, output)| output["sensitive"] == true);
    let sensitive = sensitive.map(|(name, _)| name.clone()).collect();
    values.values_mut().for_each(|output| *output = output["value"].clone());
    Outputs { values, sensitive }
}

/// Whether the file ends before its JSON does, as when Terraform was stopped while it wrote. After
/// a power cut, zeros can stand for what never reached the disk.
pub fn is_truncated(text: &[u8]) -> bool {
    let end = text.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    serde_json::from_slice::<IgnoredAny>(&text[..end]).is_err_and(|error| error.is_eof())
}

fn signature(text: &str) -> serde_json::Result<Signature> {
    let value: Value = serde_json::from_str(text)?;
    match value["format"].as_u64().filter(|format| *format > Signature::FORMAT.into()) {
        Some(format) => Err(serde_json::Error::custom(format!(
            "its output `{}` has format {format}; run the newer tfsync that wrote it",
            Signature::OUTPUT
        ))),
        None => Signature::deserialize(value),
    }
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

    fn summary(state: Value) -> serde_json::Result<Option<StateSummary>> {
        Ok(State::parse(state.to_string().into())?.map(|state| state.summary))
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
        let found = summary(json!({ "lineage": "l", "serial": 7, "resources": resources }));
        let found = found.unwrap().unwrap();
        assert_eq!((&*found.lineage, found.serial), ("l", 7));
        assert_eq!(
            found.resources.unwrap(),
            ["module.lb.t.one", "module.lb.t.many[0]", r#"module.lb.t.many["web.a"]"#]
        );
    }

    #[test]
    fn a_new_state_has_no_summary_and_an_encrypted_one_no_addresses() {
        assert_eq!(summary(json!({ "lineage": "l", "serial": 1, "resources": [] })).unwrap(), None);
        let encrypted = summary(json!({ "lineage": "l", "serial": 1, "encrypted_data": "x" }));
        assert_eq!(encrypted.unwrap().map(|it| (it.serial, it.resources)), Some((1, None)));
    }

    #[test]
    fn only_a_file_that_stops_early_is_truncated() {
        let whole = br#"{"serial": 2, "resources": [{"name": "a"}]}"#;
        assert!((0..whole.len()).all(|length| is_truncated(&whole[..length])));
        assert!(!is_truncated(whole) && !is_truncated(b"<<<<<<< edited by hand"));
    }

    #[test]
    fn a_signature_of_a_newer_format_is_refused() {
        let signed = |signature: Value| {
            let outputs = json!({ Signature::OUTPUT: { "value": signature.to_string() } });
            summary(json!({ "lineage": "l", "serial": 2, "outputs": outputs }))
        };
        let own = Signature { format: Signature::FORMAT, ..Signature::default() };
        assert_eq!(signed(json!(own)).unwrap().unwrap().signature, Some(own));
        assert!(signed(json!({ "format": 2 })).unwrap_err().to_string().contains("newer tfsync"));
    }
}
