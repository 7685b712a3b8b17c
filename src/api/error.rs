//! Refusals, in the shapes that CTS's clients expect.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::engine::daemon::{Refusal, Stopped};
use crate::machines::MachineError;
use crate::secrets::mask;

/// Fresh for each reply. CTS's command line needs the form of a UUID.
#[derive(Serialize, ToSchema)]
#[schema(value_type = String, format = "uuid")]
pub struct RequestId(Uuid);

impl RequestId {
    pub fn fresh() -> Self {
        Self(Uuid::new_v4())
    }
}

/// The reply that has nothing more to say.
#[derive(Serialize, ToSchema)]
pub struct Accepted {
    request_id: RequestId,
}

impl Accepted {
    pub fn reply() -> Json<Self> {
        Json(Self { request_id: RequestId::fresh() })
    }
}

#[derive(Serialize, ToSchema)]
pub struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    error: Fault,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_id: Option<RequestId>,
}

#[derive(Serialize, ToSchema)]
pub struct Fault {
    message: String,
}

impl Fault {
    pub fn new(message: impl ToString) -> Self {
        Self { message: mask(&message.to_string()).into_owned() }
    }
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, error: Fault::new(message), request_id: Some(RequestId::fresh()) }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn no_such_task(name: &str) -> Self {
        // CTS's words, which scripts look for.
        let message = format!("task '{name}' does not exist or has not been initialized yet");
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// Without a `request_id`, as CTS's older routes answer.
    pub fn bare(self) -> Self {
        Self { request_id: None, ..self }
    }
}

impl From<Stopped> for ApiError {
    fn from(error: Stopped) -> Self {
        Refusal::from(error).into()
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::Invalid(_) | Refusal::Exists(_) => StatusCode::BAD_REQUEST,
            Refusal::NoSuchTask(_) => StatusCode::NOT_FOUND,
            Refusal::Moved | Refusal::Conflict(_) | Refusal::Unapplied(_) => StatusCode::CONFLICT,
            Refusal::Unavailable(_) | Refusal::Stopped(_) => StatusCode::SERVICE_UNAVAILABLE,
            Refusal::Elsewhere(_) => StatusCode::MISDIRECTED_REQUEST,
            Refusal::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, refusal)
    }
}

impl From<MachineError> for ApiError {
    fn from(error: MachineError) -> Self {
        let status = match error {
            MachineError::Invalid(_) => StatusCode::BAD_REQUEST,
            MachineError::WrongPassword => StatusCode::UNAUTHORIZED,
            MachineError::NoSuchMachine(_) | MachineError::NoSuchSet(_) => StatusCode::NOT_FOUND,
            MachineError::Conflict(_) => StatusCode::CONFLICT,
            MachineError::Elsewhere => StatusCode::MISDIRECTED_REQUEST,
            MachineError::Catalog(_) => StatusCode::SERVICE_UNAVAILABLE,
            MachineError::Store(_) | MachineError::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(self)).into_response()
    }
}
