//! The token or password in a request's `Authorization` header.

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::task::Secret;

/// Every machine's password is at least this long.
const MIN_PASSWORD_BYTES: usize = 32;

pub fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    credentials(headers, "Bearer")
}

/// Hashes are compared, so that the time taken does not reveal the token's length.
pub fn is_token(given: &[u8], token: &Secret) -> bool {
    Sha256::digest(given)[..].ct_eq(&Sha256::digest(token.expose())[..]).into()
}

/// A machine's password, sent as a Bearer token or by Basic authentication.
pub fn password(headers: &HeaderMap) -> Option<String> {
    let basic = || {
        let pair = BASE64_STANDARD.decode(credentials(headers, "Basic")?).ok()?;
        Some(pair.splitn(2, |byte| *byte == b':').nth(1)?.to_vec())
    };
    let bytes = bearer(headers).map(<[u8]>::to_vec).or_else(basic)?;
    String::from_utf8(bytes).ok().filter(|password| password.len() >= MIN_PASSWORD_BYTES)
}

fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a [u8]> {
    let (given, rest) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked(scheme.len())?;
    let rest = rest.strip_prefix(b" ").filter(|_| given.eq_ignore_ascii_case(scheme.as_bytes()));
    rest.map(<[u8]>::trim_ascii)
}
