//! Takes a parent's command to the members that own its children.

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{Method, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;

use super::link::{ClusterLink, others};
use super::peers::{Credential, MAX_ANSWER, PeerError};
use crate::api::error_code::ErrorCode;
use crate::api::guard::Principal;
use crate::engine::daemon::{ChildCommand, CommandError, Forwarder};
use crate::net;
use crate::task::{Changes, TaskName};

impl ClusterLink {
    pub fn forwarder(self) -> Forwarder {
        Arc::new(move |child, command, caller| {
            let cluster = self.clone();
            Box::pin(async move {
                cluster.command_child(child, &command, &Principal::unlimited(caller)).await
            })
        })
    }

    async fn command_child(
        &self,
        child: TaskName,
        command: &ChildCommand,
        caller: &Principal,
    ) -> Result<Changes, CommandError> {
        let escaped = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let (method, rest) = match command {
            ChildCommand::Sync(None) => (Method::POST, "/sync".to_owned()),
            ChildCommand::Sync(Some(service)) => {
                (Method::POST, format!("/sync?service={}", escaped(service)))
            }
            ChildCommand::Run => (Method::POST, "/run".to_owned()),
            ChildCommand::Destroy => (Method::DELETE, "?destroy=true".to_owned()),
        };
        let (view, path) = (self.view(), format!("/v1/tasks/{}{rest}", escaped(child.as_str())));
        let Some(owner) = others(&view).find(|it| view.owners.get(child.as_str()) == Some(&it.id))
        else {
            return Err(CommandError::Elsewhere(child));
        };
        let exchange = async {
            let sent = self.peers.send(
                owner,
                Credential::Member,
                Some(caller),
                method,
                &path,
                Bytes::new(),
            );
            let response = sent.await?;
            let (status, body) = (response.status(), net::read_body(response, MAX_ANSWER).await);
            let body = body.map_err(|why| PeerError::unanswered(owner, why))?;
            Ok((
                status,
                serde_json::from_slice::<Value>(&body)
                    .map_err(|why| PeerError::unreadable(owner, why))?,
            ))
        };
        let answer = tokio::select! {
            answer = exchange => answer,
            () = self.loses(&owner.id) => Err(PeerError::unanswered(owner, "it is no longer seen in the cluster")),
        };
        let (status, reply) = match answer {
            Ok(answer) => answer,
            Err(PeerError::Undelivered(_)) => return Err(CommandError::Elsewhere(child)),
            Err(error) => return Err(CommandError::Unavailable(error.to_string())),
        };
        let message = reply["error"]["message"].as_str().unwrap_or_default().to_owned();
        let code = ErrorCode::deserialize(&reply["error"]["code"]).unwrap_or_default();
        match status {
            _ if status.is_success() => {
                Ok(Changes::deserialize(&reply["run"]["changes"]).unwrap_or_default())
            }
            StatusCode::NOT_FOUND => Err(CommandError::Elsewhere(child)),
            StatusCode::CONFLICT if code == ErrorCode::Frozen => Err(CommandError::Frozen(message)),
            StatusCode::CONFLICT if code == ErrorCode::Conflict => {
                Err(CommandError::Conflict(message))
            }
            StatusCode::CONFLICT => Err(CommandError::Unapplied(message)),
            StatusCode::SERVICE_UNAVAILABLE => Err(CommandError::Unavailable(message)),
            _ => Err(CommandError::Failed(message)),
        }
    }
}
