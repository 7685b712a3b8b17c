//! A page in the operator's browser can reach loopback too, so requests that another site causes
//! are refused, whether they name that site or its name has been pointed at this host.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue};

use crate::api::error::ApiError;
use crate::api::error_code::ErrorCode;

pub fn check(headers: &HeaderMap, needs_loopback_host: bool) -> Result<(), ApiError> {
    let host = headers.get(HOST);
    let why = if !headers.get_all(ORIGIN).iter().all(|origin| is_same_site(origin, host)) {
        "requests from another site's pages are refused"
    } else if needs_loopback_host && !host.is_none_or(is_loopback) {
        "without `api_token`, the Host must be localhost or a loopback address"
    } else {
        return Ok(());
    };
    Err(ApiError::new(ErrorCode::CrossSite, why))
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
