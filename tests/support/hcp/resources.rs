//! The organization's resources, kept much as the API shows them.

use std::ops::{Index, IndexMut};

use serde_json::{Value, json};

/// Oldest first.
#[derive(Default)]
pub struct Resources {
    list: Vec<Resource>,
    made: usize,
}

#[derive(Clone)]
pub struct Resource {
    pub kind: &'static str,
    pub id: String,
    /// The id of the workspace that it belongs to, if any.
    pub owner: String,
    pub attributes: Value,
    pub relationships: Value,
    /// What the service knows and never shows.
    pub private: Value,
}

impl Resources {
    pub fn add(&mut self, kind: &'static str, owner: &str, attributes: Value) -> &mut Resource {
        let prefix = match kind {
            "workspaces" => "ws",
            "agent-pools" => "apool",
            "configuration-versions" => "cv",
            "applies" => "apply",
            "state-versions" => "sv",
            "state-version-outputs" => "wsout",
            _ => kind.trim_end_matches('s'),
        };
        self.made += 1;
        let (id, owner) = (format!("{prefix}-{:016}", self.made), owner.to_owned());
        let (relationships, private) = (json!({}), json!({}));
        let mut new = Resource { kind, id, owner, attributes, relationships, private };
        new.attributes["created-at"] = json!(format!("{:.3}", jiff::Timestamp::now()));
        self.list.push(new);
        self.list.last_mut().unwrap()
    }

    pub fn remove(&mut self, id: &str) {
        self.list.retain(|one| one.id != id);
    }

    pub fn find(&self, kind: &str, id: &str) -> Option<&Resource> {
        self.list.iter().find(|one| one.kind == kind && one.id == id)
    }

    pub fn workspace(&self, name: &str) -> Option<&Resource> {
        self.of_kind("workspaces").find(|one| one.text("name").eq_ignore_ascii_case(name))
    }

    pub fn of_kind(&self, kind: &str) -> impl DoubleEndedIterator<Item = &Resource> {
        self.list.iter().filter(move |one| one.kind == kind)
    }

    pub fn owned(&self, kind: &str, owner: &str) -> impl DoubleEndedIterator<Item = &Resource> {
        self.of_kind(kind).filter(move |one| one.owner == owner)
    }
}

impl Index<&str> for Resources {
    type Output = Resource;

    fn index(&self, id: &str) -> &Resource {
        self.list.iter().find(|one| one.id == id).unwrap()
    }
}

impl IndexMut<&str> for Resources {
    fn index_mut(&mut self, id: &str) -> &mut Resource {
        self.list.iter_mut().find(|one| one.id == id).unwrap()
    }
}

impl Resource {
    pub fn text(&self, attribute: &str) -> &str {
        self.attributes[attribute].as_str().unwrap_or_default()
    }

    pub fn is(&self, attribute: &str) -> bool {
        self.attributes[attribute] == true
    }

    /// Sets these attributes, and leaves the others.
    pub fn set(&mut self, attributes: Value) -> &mut Self {
        for (key, value) in attributes.as_object().into_iter().flatten() {
            self.attributes[key] = value.clone();
        }
        self
    }

    pub fn relate(&mut self, name: &str, kind: &str, id: &str) -> &mut Self {
        self.relationships[name] = json!({ "data": { "type": kind, "id": id } });
        self
    }

    pub fn related(&self, name: &str) -> Option<String> {
        self.relationships[name]["data"]["id"].as_str().map(str::to_owned)
    }

    /// As the API shows it, with no sensitive value.
    pub fn shown(&self) -> Value {
        let Self { kind, id, attributes, relationships, .. } = self;
        let mut shown = json!({ "type": kind, "id": id, "attributes": attributes, "relationships": relationships });
        if self.is("sensitive") {
            shown["attributes"]["value"] = Value::Null;
        }
        shown
    }
}
