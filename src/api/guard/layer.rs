//! The middleware that takes a request through `authorize`.

use axum::Extension;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;

use super::authorize::{AccessRequest, Authorizer};
use super::permission::Permission;
use crate::api::error::ApiError;
use crate::net::Connection;

/// Passes the request on with its permit, or refuses it.
pub async fn require(
    State((authorizer, permission)): State<(Authorizer, Permission)>,
    Extension(connection): Extension<Connection>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let permit = authorizer.authorize(
        permission,
        &AccessRequest {
            method: request.method(),
            uri: request.uri(),
            headers: request.headers(),
            address: connection.peer_address(),
            uid: &move || connection.peer_uid(),
        },
    )?;
    request.extensions_mut().insert(permit);
    Ok(next.run(request).await)
}

/// For a request that matches no route. A caller who may not use the API learns nothing of its routes.
pub async fn require_by_method(
    State(authorizer): State<Authorizer>,
    connection: Extension<Connection>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let permission =
        if request.method().is_safe() { Permission::Read } else { Permission::Administer };
    require(State((authorizer, permission)), connection, request, next).await
}
