//! Errors, in the shapes that CTS's clients expect.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::error_code::ErrorCode;
use crate::engine::daemon::{CommandError, Stopped};
use crate::machines::MachineError;
use crate::secrets::mask;
use crate::task::{Run, RunResult};

/// Fresh for each reply. CTS's command line needs the form of a UUID.
#[derive(Serialize, ToSchema)]
#[schema(value_type = String, format = "uuid")]
pub struct RequestId(Uuid);

impl RequestId {
    pub fn fresh() -> Self {
        Self(Uuid::new_v4())
    }
}

/// The reply to a command that has no result to show.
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
    error: ErrorDetail,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_id: Option<RequestId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorDetail {
    /// For a person. Its wording may change.
    pub message: String,
    // CTS sends no code.
    #[serde(default)]
    #[schema(required)]
    pub code: ErrorCode,
}

/// What a client reads of a reply that is not a success.
#[derive(Deserialize)]
pub struct ErrorReply {
    pub error: ErrorDetail,
}

impl ErrorDetail {
    pub fn new(code: ErrorCode, message: impl ToString) -> Self {
        Self { message: mask(&message.to_string()).into_owned(), code }
    }

    /// Why the run left the infrastructure out of step with the catalog, if it did.
    pub fn of_run(run: &Run) -> Option<Self> {
        let code = match run.outcome.result() {
            RunResult::Failed => ErrorCode::RunFailed,
            RunResult::Held => ErrorCode::RunHeld,
            RunResult::Rejected => ErrorCode::RunRejected,
            RunResult::Frozen => ErrorCode::Frozen,
            RunResult::Applied | RunResult::Unchanged | RunResult::Drifted => return None,
        };
        Some(Self::new(code, run.error()?))
    }
}

impl ApiError {
    pub fn new(code: ErrorCode, message: impl ToString) -> Self {
        Self { error: ErrorDetail::new(code, message), request_id: Some(RequestId::fresh()) }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(ErrorCode::InvalidRequest, message)
    }

    pub fn no_such_task(name: &str) -> Self {
        // CTS's words, which scripts look for.
        let message = format!("task '{name}' does not exist or has not been initialized yet");
        Self::new(ErrorCode::NoSuchTask, message)
    }

    pub fn code(&self) -> ErrorCode {
        self.error.code
    }

    /// Without a `request_id`, as CTS's older routes answer.
    pub fn bare(self) -> Self {
        Self { request_id: None, ..self }
    }
}

impl From<Stopped> for ApiError {
    fn from(error: Stopped) -> Self {
        CommandError::from(error).into()
    }
}

impl From<CommandError> for ApiError {
    fn from(error: CommandError) -> Self {
        let code = match error {
            CommandError::Invalid(_) => ErrorCode::InvalidRequest,
            CommandError::Exists(_) => ErrorCode::TaskExists,
            CommandError::NoSuchTask(_) => ErrorCode::NoSuchTask,
            CommandError::Moved => ErrorCode::InputsMoved,
            CommandError::Conflict(_) | CommandError::Unapplied(_) => ErrorCode::Conflict,
            CommandError::Frozen(_) => ErrorCode::Frozen,
            CommandError::Unavailable(_) => ErrorCode::Unavailable,
            CommandError::Stopped(_) => ErrorCode::Stopping,
            CommandError::Elsewhere(_) => ErrorCode::NotOwner,
            CommandError::Failed(_) => ErrorCode::Failed,
        };
        Self::new(code, error)
    }
}

impl From<MachineError> for ApiError {
    fn from(error: MachineError) -> Self {
        let code = match error {
            MachineError::Invalid(_) => ErrorCode::InvalidRequest,
            MachineError::WrongPassword => ErrorCode::WrongPassword,
            MachineError::NoSuchMachine(_) => ErrorCode::NoSuchMachine,
            MachineError::NoSuchSet(_) => ErrorCode::NoSuchSet,
            MachineError::Conflict(_) => ErrorCode::Conflict,
            MachineError::Elsewhere => ErrorCode::NotOwner,
            MachineError::Catalog(_) => ErrorCode::Unavailable,
            MachineError::Store(_) | MachineError::ModuleRecord(_) | MachineError::Failed(_) => {
                ErrorCode::Failed
            }
        };
        Self::new(code, error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = self.code().status();
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, Json(self)).into_response()
    }
}
