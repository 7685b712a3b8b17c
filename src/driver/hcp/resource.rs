//! The API's documents. They are read leniently: what is absent is empty, since versions differ.
//! A decision about safety must not take that for an answer, and asks for what is `stated`.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const MAX_COMPLAINT_CHARS: usize = 500;

#[derive(Clone, Deserialize)]
pub struct HcpResource {
    pub id: String,
    #[serde(default)]
    pub attributes: Value,
    #[serde(default)]
    relationships: Value,
}

impl HcpResource {
    pub fn text(&self, name: &str) -> &str {
        self.attributes[name].as_str().unwrap_or_default()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.attributes[name] == true
    }

    /// An attribute's value; `None` if it is absent, null or of another type.
    pub fn stated<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        T::deserialize(&self.attributes[name]).ok()
    }

    /// The id of the resource that the relationship `name` points to.
    pub fn related(&self, name: &str) -> Option<&str> {
        self.relationships[name]["data"]["id"].as_str()
    }
}

pub fn relation(kind: &str, id: &str) -> Value {
    json!({ "data": { "type": kind, "id": id } })
}

/// The message in an error's body, after a colon. It is empty for a proxy's page, which may quote
/// the URL.
pub fn complaint(body: &[u8]) -> String {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let said = body["errors"].as_array().into_iter().flatten().filter_map(|error| {
        [&error["detail"], &error["title"], error].into_iter().find_map(Value::as_str)
    });
    let said: String = said.map(|text| format!(": {}", text.trim_end_matches('.'))).collect();
    said.replace(char::is_control, " ").chars().take(MAX_COMPLAINT_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shape_of_error_is_read() {
        let body = br#"{"errors":[{"status":422,"title":"a","detail":"b."},{"title":"c"},"d\ne"]}"#;
        assert_eq!(complaint(body), ": b: c: d e");
        assert_eq!(complaint(b"<html>"), "");
        assert_eq!(complaint(b"[1]"), "");
    }
}
