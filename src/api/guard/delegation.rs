//! The caller of a request that another member of the cluster has forwarded.
//!
//! The API's token does not prove that the sender is a member, because clients have it too. A member
//! therefore sends a key of its own, whose digest is in its record in Consul.

use axum::http::HeaderMap;

use super::principal::Principal;
use crate::api::error::ApiError;
use crate::api::error_code::ErrorCode;
use crate::cluster::ClusterView;

/// The header that holds the original caller, as JSON.
pub const CALLER: &str = "tfsync-caller";
/// The header that holds the forwarding member's key.
pub const MEMBER_KEY: &str = "tfsync-member-key";

pub fn is_from_member(headers: &HeaderMap, cluster: Option<&ClusterView>) -> bool {
    let key = headers.get(MEMBER_KEY).and_then(|key| key.to_str().ok());
    cluster.zip(key).is_some_and(|(cluster, key)| cluster.has_member_with_key(key))
}

/// `None` if the request names no caller. One that does, and is not from a member, is refused.
pub fn forwarded_caller(
    headers: &HeaderMap,
    cluster: Option<&ClusterView>,
) -> Result<Option<Principal>, ApiError> {
    let Some(caller) = headers.get(CALLER) else { return Ok(None) };
    if !is_from_member(headers, cluster) {
        let why = format!("only a member of the cluster may send the header `{CALLER}`");
        return Err(ApiError::new(ErrorCode::UnknownMember, why));
    }
    serde_json::from_slice(caller.as_bytes())
        .map(Some)
        .map_err(|error| ApiError::bad_request(format!("the header `{CALLER}`: {error}")))
}
