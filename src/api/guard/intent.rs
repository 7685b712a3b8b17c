//! What a request asks for, and about what: enough to keep it to its caller's tasks, and to audit it.
//!
//! It is read leniently. A request that is malformed is still audited, and its handler refuses it.

use std::collections::HashMap;

use axum::extract::{FromRequestParts, Query, RawPathParams};
use axum::http::Method;
use axum::http::request::Parts;
use serde_json::Value;

use crate::api::error::ApiError;
use crate::api::error_code::ErrorCode;
use crate::api::extract::parse_json;
use crate::engine::daemon::Handle;
use crate::machines::MachineError;
use crate::secrets::mask;
use crate::task::{AuditEntry, Caller, NamePatterns};

/// Of each text that a client puts into the audit trail.
const MAX_CHARS: usize = 1000;

/// What a route is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RouteSubject {
    /// Nothing, or all that the caller may see: the handler leaves out the rest.
    Visible,
    /// The same, of the machines.
    VisibleMachines,
    /// The task, the set, the machine or the freeze that the path names.
    Task,
    Set,
    Machine,
    Freeze,
    /// The task or the freeze that the body describes.
    NewTask,
    NewFreeze,
    /// All tasks at once, so that a limited token cannot use it.
    Everything,
    /// The caller, whose role must then be known even though a read needs none.
    Caller,
    NoRoute,
}

pub struct RequestIntent {
    subject: RouteSubject,
    action: String,
    /// The names of the tasks, sets or machines; or a freeze's patterns.
    names: Vec<String>,
    /// The id of a hold, a retention or a freeze.
    id: Option<String>,
    reason: Option<String>,
    replicas: Option<u64>,
}

impl RequestIntent {
    pub async fn read(subject: RouteSubject, parts: &mut Parts, body: &[u8]) -> Self {
        let params = RawPathParams::from_request_parts(parts, &()).await.ok();
        let named = params.and_then(|it| Some(it.iter().next()?.1.to_owned()));
        let query =
            Query::<HashMap<String, String>>::try_from_uri(&parts.uri).unwrap_or_default().0;
        let body = parse_json(body).unwrap_or_default();
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let (names, id) = match subject {
            RouteSubject::NewTask => {
                (Vec::from_iter(text(field(field(&body, "task"), "name"))), None)
            }
            RouteSubject::NewFreeze => {
                (body["tasks"].as_array().into_iter().flatten().filter_map(text).collect(), None)
            }
            RouteSubject::Freeze => (Vec::new(), named),
            _ => (Vec::from_iter(named), text(&body["id"])),
        };
        let reason = text(&body["reason"]).or_else(|| query.get("reason").cloned());
        Self {
            subject,
            action: action(subject, parts, &query, &body),
            names,
            id,
            reason,
            replicas: body["replicas"].as_u64(),
        }
    }

    /// A freeze that is to be lifted is about its patterns.
    pub async fn look_up_freeze(&mut self, daemon: &Handle) -> Result<(), ApiError> {
        if self.subject == RouteSubject::Freeze {
            let named =
                daemon.freezes().await?.into_iter().filter(|it| Some(&it.id) == self.id.as_ref());
            self.names.extend(named.flat_map(|it| it.tasks.0).map(|it| it.as_str().to_owned()));
        }
        Ok(())
    }

    /// What lies outside `tasks` is refused as if it did not exist.
    pub async fn must_be_within(
        &self,
        tasks: &NamePatterns,
        daemon: &Handle,
    ) -> Result<(), ApiError> {
        let name = self.names.first().map_or("", String::as_str);
        let forbidden = || {
            Err(ApiError::new(
                ErrorCode::Forbidden,
                format!("this token is limited to the tasks {tasks}"),
            ))
        };
        match self.subject {
            _ if tasks.is_all() => Ok(()),
            RouteSubject::Task if !covers(tasks, name, daemon).await => {
                Err(ApiError::no_such_task(name))
            }
            RouteSubject::Set if !tasks.matches(name) => {
                Err(MachineError::NoSuchSet(name.to_owned()).into())
            }
            RouteSubject::Machine
                if !name.rsplit_once('-').is_some_and(|(set, _)| tasks.matches(set)) =>
            {
                Err(MachineError::NoSuchMachine(name.to_owned()).into())
            }
            RouteSubject::NewTask if !tasks.matches(name) => forbidden(),
            RouteSubject::Everything => forbidden(),
            RouteSubject::NewFreeze | RouteSubject::Freeze => {
                for pattern in &self.names {
                    if !covers(tasks, pattern, daemon).await {
                        return forbidden();
                    }
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// A caller who is not `known` gives no reason, so that strangers cannot write into the trail.
    pub fn audit_entry(&self, caller: &Caller, is_known: bool) -> AuditEntry {
        // Masking comes first, because a secret that has been cut is no longer recognised.
        let kept = |text: &str| {
            Some(String::from_iter(mask(text).chars().take(MAX_CHARS))).filter(|it| !it.is_empty())
        };
        AuditEntry {
            address: caller.address().map(|it| it.to_string()),
            task: kept(&self.names.join(",")),
            hold: self.id.as_deref().and_then(kept),
            reason: self.reason.as_deref().filter(|_| is_known).and_then(kept),
            replicas: self.replicas,
            ..AuditEntry::new(caller.actor(), &self.action)
        }
    }
}

/// `name` may be a pattern.
async fn covers(tasks: &NamePatterns, name: &str, daemon: &Handle) -> bool {
    match name.parse() {
        _ if tasks.matches(name) => true,
        Ok(name) => daemon
            .status(name)
            .await
            .is_ok_and(|it| it.is_some_and(|it| tasks.covers_task(&it.task))),
        Err(_) => false,
    }
}

fn action(
    subject: RouteSubject,
    parts: &Parts,
    query: &HashMap<String, String>,
    body: &Value,
) -> String {
    let has =
        |key: &str, value: &str| query.get(key).is_some_and(|it| it.eq_ignore_ascii_case(value));
    let is_enabling = matches!(
        field(body, "enabled").to_string().trim_matches('"').to_lowercase().as_str(),
        "true" | "t" | "1"
    );
    let action = match (subject, &parts.method) {
        (RouteSubject::NoRoute, _) => "unknown",
        (RouteSubject::NewTask, _) | (RouteSubject::Task, &Method::PATCH | &Method::DELETE)
            if has("run", "inspect") =>
        {
            "inspect"
        }
        (RouteSubject::NewTask, _) => "create",
        (RouteSubject::NewFreeze, _) => "freeze",
        (RouteSubject::Freeze, _) => "unfreeze",
        (RouteSubject::Task, &Method::PATCH) if is_enabling => "enable",
        (RouteSubject::Task, &Method::PATCH) if field(body, "enabled").is_null() => "update",
        (RouteSubject::Task, &Method::PATCH) => "disable",
        (RouteSubject::Task, &Method::DELETE) if has("destroy", "true") => "destroy",
        (RouteSubject::Task, &Method::DELETE) => "delete",
        (RouteSubject::Set, &Method::PATCH) => "scale",
        (RouteSubject::Machine, &Method::DELETE) if has("abandon", "true") => "abandon",
        (RouteSubject::Machine, &Method::DELETE) => "remove",
        _ => parts.uri.path().rsplit('/').next().unwrap_or_default(),
    };
    action.to_owned()
}

/// CTS's routes take keys in any letter case.
fn field<'a>(object: &'a Value, key: &str) -> &'a Value {
    let found =
        object.as_object().into_iter().flatten().rfind(|(it, _)| it.eq_ignore_ascii_case(key));
    found.map_or(&Value::Null, |(_, value)| value)
}
