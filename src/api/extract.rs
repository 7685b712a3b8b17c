//! The parts of a request, read within limits and refused with the API's own errors.

use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use futures_util::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use utoipa::IntoParams;

use super::error::ApiError;
use super::error_code::ErrorCode;
use crate::task::TaskName;

/// For each of: a handshake, the next request's headers, its body, and a write that is stuck.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_BODY_MIB: usize = 1;

/// The task that the path names. An invalid name gets the error of a task that does not exist.
pub struct NamedTask(pub TaskName);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct TaskPath {
    /// The task's name.
    name: String,
}

impl<S: Send + Sync> FromRequestParts<S> for NamedTask {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = Path::from_request_parts(parts, state).await;
        let Path(TaskPath { name }) = path.map_err(ApiError::bad_request)?;
        name.parse().map(Self).map_err(|_| ApiError::no_such_task(&name))
    }
}

/// The one part of the path that varies.
pub struct Segment(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Segment {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let Path(text) =
            Path::from_request_parts(parts, state).await.map_err(ApiError::bad_request)?;
        Ok(Self(text))
    }
}

/// The query. An unknown parameter is ignored, and a repeated one refused.
pub struct Params<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let Query(query) = Query::try_from_uri(&parts.uri).map_err(ApiError::bad_request)?;
        Ok(Self(query))
    }
}

/// What every command takes.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Reasoned {
    /// Why it is given, for the audit trail.
    pub reason: Option<String>,
}

/// A JSON body, whatever its `Content-Type`.
pub struct Body(pub Value);

impl Body {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        serde_path_to_error::deserialize(&self.0).map_err(ApiError::bad_request)
    }
}

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        parse_json(&read_body(request.into_body()).await?).map(Self)
    }
}

pub fn parse_json(bytes: &[u8]) -> Result<Value, ApiError> {
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(json).map_err(|error| match error.to_string() {
        why if why.starts_with("recursion limit") => {
            ApiError::bad_request("the body is nested more than 128 levels deep")
        }
        why => ApiError::bad_request(format!("the body is not JSON: {why}")),
    })
}

pub async fn read_body(body: axum::body::Body) -> Result<Vec<u8>, ApiError> {
    let slow = |_| ApiError::new(ErrorCode::RequestTimeout, "the body did not come in time");
    tokio::time::timeout(CLIENT_TIMEOUT, collect(body)).await.map_err(slow)?
}

async fn collect(body: axum::body::Body) -> Result<Vec<u8>, ApiError> {
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        bytes.extend_from_slice(&chunk.map_err(ApiError::bad_request)?);
        if bytes.len() > MAX_BODY_MIB << 20 {
            let why = format!("the body is larger than {MAX_BODY_MIB} MiB");
            return Err(ApiError::new(ErrorCode::BodyTooLarge, why));
        }
    }
    Ok(bytes)
}
