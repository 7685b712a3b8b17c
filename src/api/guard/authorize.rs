//! The one decision on whether a request may go ahead, and in whose name.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use axum::http::{HeaderMap, Method, Uri};
use tokio::sync::watch;

use super::credentials::TokenHash;
use super::permission::Permission;
use super::{delegation, site, users};
use crate::api::error::ApiError;
use crate::api::error_code::ErrorCode;
use crate::cluster::ClusterView;
use crate::config::{ApiConfig, ServerTls};
use crate::task::Caller;

/// A refused client chooses the path, and must not fill the log with it.
const MAX_LOGGED_PATH_CHARS: usize = 400;

#[derive(Clone)]
pub struct Authorizer {
    authentication: Authentication,
    /// Without a token, a `Host` that is not loopback is a site whose name was pointed at loopback.
    needs_loopback_host: bool,
    cluster: Option<watch::Receiver<Arc<ClusterView>>>,
}

/// How the configuration has clients identified.
#[derive(Clone, Copy)]
enum Authentication {
    Token(TokenHash),
    /// The TLS handshake has checked the client's certificate.
    Certificate,
    /// `allow_unauthenticated`: anybody may do everything.
    Waived,
    /// On loopback with no credential. Anybody may read, and commands depend on the local user.
    LocalUser,
}

/// What is known of a request before its body is read.
pub struct AccessRequest<'a> {
    pub method: &'a Method,
    pub uri: &'a Uri,
    pub headers: &'a HeaderMap,
    pub address: IpAddr,
    /// Asks the kernel who owns the client's socket.
    pub uid: &'a (dyn Fn() -> io::Result<u32> + Sync),
}

/// Proof that a request was authorized. Only [`Authorizer::authorize`] makes one.
#[derive(Clone)]
pub struct Permit {
    caller: Caller,
    permission: Permission,
    may_read: bool,
}

impl Permit {
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// The permission that the request's route needs.
    pub fn permission(&self) -> Permission {
        self.permission
    }

    /// Whether the caller has [`Permission::Read`]. A public route tells such a caller more.
    pub fn may_read(&self) -> bool {
        self.may_read
    }
}

impl Authorizer {
    pub fn new(config: &ApiConfig, cluster: Option<watch::Receiver<Arc<ClusterView>>>) -> Self {
        let checks_clients = config.tls.as_ref().is_some_and(ServerTls::checks_clients);
        let (authentication, needs_loopback_host) = match &config.token {
            Some(token) => (Authentication::Token(TokenHash::of(token)), false),
            None if checks_clients => (Authentication::Certificate, config.address.is_loopback()),
            None if config.allow_unauthenticated => {
                (Authentication::Waived, config.address.is_loopback())
            }
            None => (Authentication::LocalUser, true),
        };
        Self { authentication, needs_loopback_host, cluster }
    }

    /// Logs each command with its caller, whether it is allowed or refused.
    pub fn authorize(
        &self,
        permission: Permission,
        request: &AccessRequest,
    ) -> Result<Permit, ApiError> {
        let (sender, access) = self.authenticate(permission, request);
        let decision = site::check(request.headers, self.needs_loopback_host).and_then(|()| {
            let may_read = access.is_ok();
            if !matches!(permission, Permission::Public | Permission::MachinePassword) {
                access?;
            }
            let view = self.cluster.as_ref().map(|views| views.borrow().clone());
            let forwarded = delegation::forwarded_caller(request.headers, view.as_deref())?;
            Ok(Permit { caller: forwarded.unwrap_or_else(|| sender.clone()), permission, may_read })
        });
        if permission.is_command() {
            log(request, &sender, &decision);
        }
        decision
    }

    /// Who is at the other end of the connection, and whether their credential is enough.
    fn authenticate(
        &self,
        permission: Permission,
        request: &AccessRequest,
    ) -> (Caller, Result<(), ApiError>) {
        let address = request.address;
        let anonymous = Caller::Anonymous { address };
        match self.authentication {
            Authentication::Token(hash) if hash.is_in(request.headers) => {
                (Caller::Token { address }, Ok(()))
            }
            Authentication::Token(_) => {
                let why = "the token is missing or wrong; send `Authorization: Bearer TOKEN`, \
                           or set TFSYNC_TOKEN for the command line";
                (anonymous, Err(ApiError::new(ErrorCode::Unauthenticated, why)))
            }
            Authentication::Certificate => (Caller::Certificate { address }, Ok(())),
            Authentication::LocalUser if permission.is_command() => {
                let uid = (request.uid)();
                let access =
                    users::admit(&uid).map_err(|why| ApiError::new(ErrorCode::Forbidden, why));
                (uid.map_or(anonymous, |uid| Caller::User { uid, address }), access)
            }
            Authentication::LocalUser | Authentication::Waived => (anonymous, Ok(())),
        }
    }
}

fn log(request: &AccessRequest, sender: &Caller, decision: &Result<Permit, ApiError>) {
    let AccessRequest { method, uri, .. } = request;
    let cut = |path: &str| String::from_iter(path.chars().take(MAX_LOGGED_PATH_CHARS));
    match decision {
        Ok(Permit { caller, .. }) => {
            let path = cut(uri.path_and_query().map_or("/", |path| path.as_str()));
            tracing::info!(%caller, %method, path, "command allowed");
        }
        // The query is left out, since a client that is refused may have put its token there.
        Err(error) => {
            let (path, code) = (cut(uri.path()), error.code());
            tracing::info!(caller = %sender, %method, path, %code, "command refused");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use axum::http::HeaderValue;

    use super::*;
    use crate::api::guard::delegation::{CALLER, MEMBER_KEY};
    use crate::cluster::Member;
    use crate::config::Identity;
    use crate::task::{Digest, Secret};

    const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
    const ANONYMOUS: Caller = Caller::Anonymous { address: ADDRESS };
    const TOKEN: (&str, &str) = ("authorization", "Bearer sesame");
    const OTHER_USER: u32 = u32::MAX - 7;

    fn config() -> ApiConfig {
        let (token, tls, allow_unauthenticated) = Default::default();
        ApiConfig { address: ADDRESS, port: 0, token, tls, allow_unauthenticated }
    }

    fn with_token() -> ApiConfig {
        ApiConfig { token: Some(Secret::new("sesame")), ..config() }
    }

    fn ask(
        authorizer: &Authorizer,
        permission: Permission,
        headers: &[(&'static str, &'static str)],
        uid: u32,
    ) -> Result<Caller, ErrorCode> {
        let mut map = HeaderMap::new();
        for (name, value) in headers {
            map.insert(*name, HeaderValue::from_static(value));
        }
        let (method, uri, uid) = (&Method::POST, &Uri::default(), &|| Ok(uid));
        let request = AccessRequest { method, uri, headers: &map, address: ADDRESS, uid };
        let permit = authorizer.authorize(permission, &request);
        permit.map(|permit| permit.caller).map_err(|error| error.code())
    }

    #[test]
    fn each_way_to_authenticate_names_the_caller_and_gives_its_permissions() {
        use Permission::{Administer, Approve, MachinePassword, Operate, Public, Read};
        let identity = Identity { cert: "c".into(), key: "k".into() };
        let tls = Some(ServerTls { identity, client_ca: Some("ca".into()), ca: None });
        let (token, certificate) =
            (Caller::Token { address: ADDRESS }, Caller::Certificate { address: ADDRESS });
        let root = Caller::User { uid: 0, address: ADDRESS };
        let waived = ApiConfig { allow_unauthenticated: true, ..config() };
        let (anybody, no_token) = (Ok(ANONYMOUS), Err(ErrorCode::Unauthenticated));
        let all = |caller: Caller| [Ok(caller.clone()), Ok(caller.clone()), Ok(caller)];
        for (config, headers, uid, [open, read, command]) in [
            (with_token(), &[TOKEN][..], OTHER_USER, all(token)),
            (with_token(), &[], 0, [anybody.clone(), no_token.clone(), no_token]),
            (ApiConfig { tls, ..config() }, &[], OTHER_USER, all(certificate)),
            (waived, &[], OTHER_USER, all(ANONYMOUS)),
            (config(), &[], 0, [anybody.clone(), anybody.clone(), Ok(root)]),
            (config(), &[TOKEN], OTHER_USER, [anybody.clone(), anybody, Err(ErrorCode::Forbidden)]),
        ] {
            let authorizer = Authorizer::new(&config, None);
            for permission in [Public, MachinePassword, Read, Operate, Approve, Administer] {
                let expected = match permission {
                    Public | MachinePassword => &open,
                    Read => &read,
                    Operate | Approve | Administer => &command,
                };
                let decision = ask(&authorizer, permission, headers, uid);
                assert_eq!(&decision, expected, "{permission:?} of {config:?} by {uid}");
            }
        }
    }

    #[test]
    fn a_forwarded_caller_is_believed_only_from_an_authenticated_member() {
        let member = Member { key_digest: Some(Digest::of("member-key")), ..Member::default() };
        let view = ClusterView { members: vec![Member::default(), member], ..Default::default() };
        let cluster = Authorizer::new(&with_token(), Some(watch::channel(Arc::new(view)).1));
        let claim = (CALLER, r#"{"kind":"user","uid":7,"address":"127.0.0.9"}"#);
        let key = (MEMBER_KEY, "member-key");
        let claimed = Caller::User { uid: 7, address: [127, 0, 0, 9].into() };
        for (headers, expected) in [
            (&[TOKEN, claim, key][..], Ok(claimed)),
            (&[TOKEN, claim], Err(ErrorCode::UnknownMember)),
            (&[TOKEN, claim, (MEMBER_KEY, "")], Err(ErrorCode::UnknownMember)),
            (&[TOKEN, claim, (MEMBER_KEY, "sesame")], Err(ErrorCode::UnknownMember)),
            (&[claim, key], Err(ErrorCode::Unauthenticated)),
            (&[TOKEN, (CALLER, "root"), key], Err(ErrorCode::InvalidRequest)),
        ] {
            assert_eq!(ask(&cluster, Permission::Operate, headers, 0), expected, "{headers:?}");
        }
        let alone = Authorizer::new(&with_token(), None);
        let decision = ask(&alone, Permission::Operate, &[TOKEN, claim, key], 0);
        assert_eq!(decision, Err(ErrorCode::UnknownMember));
    }
}
