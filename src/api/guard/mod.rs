//! Who is heard. A page in the operator's browser can reach loopback too, so requests that another
//! site causes are refused, whether they name that site or its name has been pointed at this host.
//!
//! It goes by a request's method and not by its route, so a new route is guarded from the start. No
//! `GET` may therefore change anything or start a plan.

mod users;

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::error::ApiError;
use crate::config::{ApiConfig, ServerTls};

/// No machine's is shorter.
const MIN_PASSWORD_BYTES: usize = 32;

#[derive(Clone, Copy)]
pub enum Guard {
    /// Its hash, so that a comparison does not even give away its length.
    Token([u8; 32]),
    /// On loopback with no credential. Anybody may read, and the rest depends on who the user is.
    Users,
    /// The handshake has checked the client, or the configuration waives that.
    Open { is_loopback: bool },
}

/// An extension of each request that is let through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Trusted,
    /// Lacks the token, and is heard on public routes only.
    Stranger,
}

impl Guard {
    pub fn new(config: &ApiConfig) -> Self {
        let is_open = config.allow_unauthenticated
            || config.tls.as_ref().is_some_and(ServerTls::checks_clients);
        match &config.token {
            Some(token) => Self::Token(Sha256::digest(token.expose()).into()),
            None if is_open => Self::Open { is_loopback: config.address.is_loopback() },
            None => Self::Users,
        }
    }
}

pub async fn check(State(guard): State<Guard>, mut request: Request, next: Next) -> Response {
    let forbidden = |why: &str| ApiError::new(StatusCode::FORBIDDEN, why).into_response();
    let headers = request.headers();
    let host = headers.get(HOST);
    if !headers.get_all(ORIGIN).iter().all(|origin| is_same_site(origin, host)) {
        return forbidden("requests from another site's pages are refused");
    }
    let caller = match guard {
        Guard::Token(hash) if !bears(headers, &hash) => Caller::Stranger,
        _ => Caller::Trusted,
    };
    let (method, path) = (request.method(), request.uri().path());
    match guard {
        Guard::Users | Guard::Open { is_loopback: true } if !host.is_none_or(is_loopback) => {
            return forbidden(
                "without `api_token`, the Host must be localhost or a loopback address",
            );
        }
        _ if is_public(method, path) => {}
        _ if caller == Caller::Stranger => {
            let why = "the token is missing or wrong; send `Authorization: Bearer TOKEN`, \
                       or set TFSYNC_TOKEN for the command line";
            return ApiError::new(StatusCode::UNAUTHORIZED, why).into_response();
        }
        Guard::Users if !method.is_safe() => {
            if let Err(why) = users::admit(request.extensions().get()) {
                return forbidden(&why);
            }
        }
        _ => {}
    }
    request.extensions_mut().insert(caller);
    next.run(request).await
}

/// What anybody may ask for: the probes, the dashboard's files, and what takes a machine's password.
fn is_public(method: &Method, path: &str) -> bool {
    let is_page = matches!(path, "/v1/health" | "/v1/ready" | "/ui") || path.starts_with("/ui/");
    is_page && method.is_safe() || takes_password(method, path)
}

/// The method matters: a member passes such a request on, and the next one sees the member's user.
pub fn takes_password(method: &Method, path: &str) -> bool {
    let id = path.strip_prefix("/v1/machines/").and_then(|rest| rest.strip_suffix("/status"));
    method == Method::PUT && id.is_some_and(|id| !id.is_empty() && !id.contains(['/', '\\']))
}

/// As a Bearer token, or for clients that know nothing else, by Basic authentication.
pub fn password(headers: &HeaderMap) -> Option<String> {
    let basic = || {
        let pair = BASE64_STANDARD.decode(credentials(headers, "Basic")?).ok()?;
        Some(pair.splitn(2, |byte| *byte == b':').nth(1)?.to_vec())
    };
    let bytes = credentials(headers, "Bearer").map(<[u8]>::to_vec).or_else(basic)?;
    String::from_utf8(bytes).ok().filter(|password| password.len() >= MIN_PASSWORD_BYTES)
}

/// The scheme is not compared, since a proxy in front may have added TLS.
fn is_same_site(origin: &HeaderValue, host: Option<&HeaderValue>) -> bool {
    let site = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    site.zip(host)
        .is_some_and(|((_, site), host)| site.as_bytes().eq_ignore_ascii_case(host.as_bytes()))
}

fn is_loopback(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

fn bears(headers: &HeaderMap, hash: &[u8]) -> bool {
    credentials(headers, "Bearer").is_some_and(|token| Sha256::digest(token)[..].ct_eq(hash).into())
}

fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a [u8]> {
    let (given, rest) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked(scheme.len())?;
    let rest = rest.strip_prefix(b" ").filter(|_| given.eq_ignore_ascii_case(scheme.as_bytes()));
    rest.map(<[u8]>::trim_ascii)
}
