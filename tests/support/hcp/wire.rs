//! JSON:API as the service speaks it: the shape of requests, pages and errors.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::resources::{Resource, Resources};

/// Far below the service's, so that a client which reads one page misses something.
const PAGE_SIZE: usize = 2;

pub struct Request<'a> {
    pub method: &'a str,
    /// The segments below the API's base.
    pub path: &'a [&'a str],
    pub query: HashMap<String, String>,
    pub body: Value,
}

pub enum Answer {
    Document(u16, Value),
    Empty(u16),
    Redirect(String),
}

pub enum Refusal {
    /// One that a correct client may meet.
    Status(u16, &'static str),
    /// The client's mistake, which fails the test.
    Misuse(String),
}

pub type Reply = Result<Answer, Refusal>;

pub const NOT_FOUND: Refusal = Refusal::Status(404, "not found");

/// An attribute's name, and the test of its type.
pub type Attribute = (&'static str, fn(&Value) -> bool);

pub fn require(holds: bool, rule: &str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::Misuse(rule.to_owned())) }
}

pub fn error(status: u16, title: &str) -> Answer {
    Answer::Document(
        status,
        json!({ "errors": [{ "status": status.to_string(), "title": title }] }),
    )
}

impl Request<'_> {
    /// The attributes of a body of this type, which may have only those that are `known`.
    pub fn attributes(&self, kind: &str, known: &[Attribute]) -> Result<Value, Refusal> {
        let data = &self.body["data"];
        require(data["type"] == kind, &format!("data.type must be {kind}"))?;
        let attributes = data["attributes"].as_object().cloned().unwrap_or_default();
        for (key, value) in &attributes {
            let fits =
                known.iter().any(|(name, fits)| name == key && (fits(value) || value.is_null()));
            require(fits, &format!("`{key}` is no attribute of {kind}, or has the wrong type"))?;
        }
        Ok(attributes.into())
    }

    pub fn related(&self, name: &str, kind: &str) -> Result<Option<&str>, Refusal> {
        let data = &self.body["data"]["relationships"][name]["data"];
        require(data.is_null() || data["type"] == kind, &format!("{name} must be of type {kind}"))?;
        Ok(data["id"].as_str())
    }

    pub fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    /// One resource, with those that `include` names.
    pub fn one(&self, all: &Resources, resource: &Resource) -> Reply {
        let included = self.included(all, &[resource]);
        Ok(Answer::Document(200, json!({ "data": resource.shown(), "included": included })))
    }

    pub fn list<'a>(&self, all: &Resources, list: impl Iterator<Item = &'a Resource>) -> Reply {
        let list: Vec<_> = list.collect();
        let mut page = self.page(list.iter().map(|one| one.shown()).collect());
        page["included"] = self.included(all, &list).into();
        Ok(Answer::Document(200, page))
    }

    pub fn page(&self, items: Vec<Value>) -> Value {
        let number = self.parameter("page[number]").parse().unwrap_or(1_usize).max(1);
        let size = self.parameter("page[size]").parse().unwrap_or(PAGE_SIZE).clamp(1, PAGE_SIZE);
        let pages = items.len().div_ceil(size).max(1);
        let pagination = json!({
            "current-page": number,
            "prev-page": (number > 1).then(|| number - 1),
            "next-page": (number < pages).then(|| number + 1),
            "total-pages": pages,
            "total-count": items.len(),
        });
        let data: Vec<_> = items.into_iter().skip((number - 1) * size).take(size).collect();
        json!({ "data": data, "meta": { "pagination": pagination } })
    }

    fn included(&self, all: &Resources, resources: &[&Resource]) -> Vec<Value> {
        let names = self.parameter("include").split(',').map(|name| name.replace('_', "-"));
        let ids = names.flat_map(|name| resources.iter().filter_map(move |one| one.related(&name)));
        ids.map(|id| all[&id].shown()).collect()
    }
}

pub fn created(resource: &Resource) -> Reply {
    Ok(Answer::Document(201, json!({ "data": resource.shown() })))
}
