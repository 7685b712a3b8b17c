//! The codes of errors. Clients match on them, so a code is never renamed or given another meaning.

use std::fmt;

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Why a request failed. Later versions may add codes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    InvalidRequest,
    TaskExists,
    Unauthenticated,
    WrongPassword,
    Forbidden,
    CrossSite,
    UnknownMember,
    NoSuchTask,
    NoSuchRun,
    NoSuchMachine,
    NoSuchSet,
    NoSuchFreeze,
    MethodNotAllowed,
    NoCluster,
    RequestTimeout,
    InputsMoved,
    RunHeld,
    RunRejected,
    Frozen,
    Conflict,
    BodyTooLarge,
    NotOwner,
    RunFailed,
    Failed,
    OutcomeUnknown,
    Unavailable,
    OwnerUnreachable,
    TooManyStreams,
    Stopping,
    /// The daemon never sends it. It is how a client reads a code that is absent or new to it.
    #[default]
    #[serde(other)]
    Unknown,
}

impl ErrorCode {
    pub fn status(self) -> StatusCode {
        match self {
            Self::InvalidRequest | Self::TaskExists => StatusCode::BAD_REQUEST,
            Self::Unauthenticated | Self::WrongPassword => StatusCode::UNAUTHORIZED,
            Self::Forbidden | Self::CrossSite | Self::UnknownMember => StatusCode::FORBIDDEN,
            Self::NoSuchTask
            | Self::NoSuchRun
            | Self::NoSuchMachine
            | Self::NoSuchSet
            | Self::NoSuchFreeze => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed | Self::NoCluster => StatusCode::METHOD_NOT_ALLOWED,
            Self::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
            Self::InputsMoved
            | Self::RunHeld
            | Self::RunRejected
            | Self::Frozen
            | Self::Conflict => StatusCode::CONFLICT,
            Self::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NotOwner => StatusCode::MISDIRECTED_REQUEST,
            Self::RunFailed | Self::Failed | Self::Unknown => StatusCode::INTERNAL_SERVER_ERROR,
            Self::OutcomeUnknown => StatusCode::BAD_GATEWAY,
            Self::Unavailable | Self::OwnerUnreachable | Self::TooManyStreams | Self::Stopping => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        }
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::{from_value, json};
    use utoipa::PartialSchema;

    use super::*;

    #[test]
    fn the_manual_lists_every_code_with_its_status() {
        let table = include_str!("../../docs/api.md").split("\n## Errors").nth(1).unwrap();
        let rows = table.lines().filter_map(|line| {
            let cells = Vec::from_iter(line.split('|').map(str::trim));
            Some((cells.get(1)?.parse::<u16>().ok()?, cells[2]))
        });
        let documented = BTreeMap::from_iter(rows.flat_map(|(status, codes)| {
            codes.split(", ").map(move |code| (code.trim_matches('`').to_owned(), status))
        }));
        let names: Vec<String> = from_value(json!(ErrorCode::schema())["enum"].take()).unwrap();
        let actual = names.into_iter().filter(|name| name != "unknown").map(|name| {
            let code: ErrorCode = from_value(json!(name)).unwrap();
            (name, code.status().as_u16())
        });
        assert_eq!(documented, BTreeMap::from_iter(actual));
    }

    #[test]
    fn a_code_of_a_later_version_is_read_as_unknown() {
        assert_eq!(from_value::<ErrorCode>(json!("not_yet_a_code")).unwrap(), ErrorCode::Unknown);
    }
}
