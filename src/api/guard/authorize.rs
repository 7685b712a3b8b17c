//! The one decision on whether a request may go ahead, and in whose name.

use std::collections::HashSet;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use axum::http::HeaderMap;
use tokio::sync::watch;

use super::credentials::{bearer, is_token};
use super::permission::Permission;
use super::principal::Principal;
use super::{delegation, site, users};
use crate::api::error::ApiError;
use crate::api::error_code::ErrorCode;
use crate::cluster::ClusterView;
use crate::config::{AccessRole, ApiConfig, Proof, ServerTls, TokenHolder, read_token};
use crate::engine::daemon::{Handle, Stopped, TaskStatus};
use crate::task::{Caller, NamePatterns};

pub struct Authorizer {
    /// How the API listens. A reload changes only its tokens.
    started: ApiConfig,
    cluster: Option<watch::Receiver<Arc<ClusterView>>>,
}

/// What is known of a request before its body is read.
pub struct AccessRequest<'a> {
    pub headers: &'a HeaderMap,
    pub address: IpAddr,
    /// That of the certificate which the TLS handshake has checked.
    pub common_name: Option<&'a str>,
    /// Asks the kernel who owns the client's socket.
    pub uid: &'a (dyn Fn() -> io::Result<u32> + Sync),
}

/// Proof that a request was authorized. Only [`Authorizer::authorize`] makes one.
#[derive(Clone, PartialEq)]
pub struct Permit {
    principal: Principal,
    permission: Permission,
    /// `None` on a public route, for a caller who may not use the others.
    role: Option<AccessRole>,
    is_forwarded: bool,
}

/// Who is at the other end of a connection, and their role or why they have none.
type Identified = (Principal, Result<AccessRole, ApiError>);

impl Permit {
    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    pub fn caller(&self) -> &Caller {
        &self.principal.caller
    }

    /// The tasks and machine sets that the caller may know of.
    pub fn tasks(&self) -> &NamePatterns {
        &self.principal.tasks
    }

    /// The permission that the request's route needs.
    pub fn permission(&self) -> Permission {
        self.permission
    }

    pub fn role(&self) -> Option<AccessRole> {
        self.role
    }

    /// Whether another member of the cluster has authorized the request, and sent it on.
    pub fn is_forwarded(&self) -> bool {
        self.is_forwarded
    }

    pub async fn visible_tasks(&self, daemon: &Handle) -> Result<Vec<TaskStatus>, Stopped> {
        let mut all = daemon.statuses().await?;
        all.retain(|it| self.tasks().covers_task(&it.task));
        Ok(all)
    }

    /// The names of `visible_tasks`, and of the machine sets that the caller may know of.
    pub async fn visible_names(&self, daemon: &Handle) -> Result<HashSet<String>, Stopped> {
        let (tasks, config) = (self.visible_tasks(daemon).await?, daemon.engine().await?.config);
        let sets = config
            .machine_sets
            .iter()
            .map(|it| &it.name)
            .filter(|it| self.tasks().covers(it, None));
        Ok(tasks.iter().map(|it| &it.task.name).chain(sets).map(ToString::to_string).collect())
    }
}

impl Authorizer {
    pub fn new(config: &ApiConfig, cluster: Option<watch::Receiver<Arc<ClusterView>>>) -> Self {
        Self { started: config.clone(), cluster }
    }

    /// `api` has the tokens as they are configured now. It names the caller even if it refuses them.
    pub fn authorize(
        &self,
        api: &ApiConfig,
        permission: Permission,
        request: &AccessRequest,
    ) -> (Caller, Result<Permit, ApiError>) {
        let view = self.cluster.as_ref().map(|views| views.borrow().clone());
        let (sender, role) = match api.has_tokens() {
            true => by_token(api, request, view.as_deref()),
            false => self.without_tokens(permission, request),
        };
        // Without a token, a `Host` that is not loopback is a site whose name was pointed at loopback.
        let needs_loopback_host = !api.has_tokens() && self.started.address.is_loopback();
        let caller = sender.caller.clone();
        let permit = site::check(request.headers, needs_loopback_host).and_then(|()| {
            let role = match (permission.role(), role) {
                (None, role) => role.ok(),
                (Some(needed), Ok(role)) if role < needed => {
                    let why = format!(
                        "this needs the role `{needed}`, and '{}' has `{role}`",
                        caller.actor()
                    );
                    return Err(ApiError::new(ErrorCode::Forbidden, why));
                }
                (Some(_), role) => Some(role?),
            };
            let forwarded = delegation::forwarded_caller(request.headers, view.as_deref())?;
            Ok(Permit {
                is_forwarded: forwarded.is_some(),
                principal: forwarded.unwrap_or(sender),
                permission,
                role,
            })
        });
        (caller, permit)
    }

    fn without_tokens(&self, permission: Permission, request: &AccessRequest) -> Identified {
        let (address, anonymous) =
            (request.address, Caller::Anonymous { address: request.address });
        let (caller, role) = if self.started.tls.as_ref().is_some_and(ServerTls::checks_clients) {
            (
                Caller::Certificate { address, common_name: request.common_name.map(Into::into) },
                Ok(AccessRole::Admin),
            )
        } else if self.started.allow_unauthenticated {
            (anonymous, Ok(AccessRole::Admin))
        } else if !self.started.address.is_loopback() {
            (
                anonymous,
                Err(unauthenticated(
                    "a reload has taken away the last token, and the API still listens on a public address",
                )),
            )
        } else if permission.is_command() {
            let uid = (request.uid)();
            let role = users::admit(&uid)
                .map(|()| AccessRole::Admin)
                .map_err(|why| ApiError::new(ErrorCode::Forbidden, why));
            (uid.map_or(anonymous, |uid| Caller::User { uid, address }), role)
        } else {
            (anonymous, Ok(AccessRole::Viewer))
        };
        (Principal::unlimited(caller), role)
    }
}

/// A token that is sent counts alone, whatever certificate comes with it.
fn by_token(api: &ApiConfig, request: &AccessRequest, cluster: Option<&ClusterView>) -> Identified {
    let (address, given) = (request.address, bearer(request.headers));
    let is_shown = |holder: &&TokenHolder| match (&holder.proof, given) {
        (Proof::File(path), Some(given)) => {
            read_token(path).is_ok_and(|token| is_token(given, &token))
        }
        (Proof::CommonName(name), None) => request.common_name == Some(name),
        _ => false,
    };
    let is_admin = match (&api.token, given) {
        (Some(token), Some(given)) => is_token(given, token),
        // Without `api_token`, the members of a cluster have no token in common.
        (None, None) => delegation::is_from_member(request.headers, cluster),
        _ => false,
    };
    let refuse =
        |why| (Principal::unlimited(Caller::Anonymous { address }), Err(unauthenticated(why)));
    match (Vec::from_iter(api.holders.iter().filter(is_shown)).as_slice(), is_admin) {
        (holders, true) if holders.is_empty() || given.is_none() => {
            (Principal::unlimited(Caller::Token { address }), Ok(AccessRole::Admin))
        }
        ([TokenHolder { name, role, tasks, .. }], false) => (
            Principal {
                caller: Caller::Holder { name: name.clone(), address },
                tasks: tasks.clone(),
            },
            Ok(*role),
        ),
        ([], _) if api.token.is_none() && request.headers.contains_key(delegation::MEMBER_KEY) => {
            let why = "the sender of this request is not known as a member of the cluster";
            (
                Principal::unlimited(Caller::Anonymous { address }),
                Err(ApiError::new(ErrorCode::UnknownMember, why)),
            )
        }
        ([], _) => refuse(
            "the token is missing or wrong; send `Authorization: Bearer TOKEN`, or set TFSYNC_TOKEN for the command line",
        ),
        _ => refuse("several holders have this token; give each its own"),
    }
}

fn unauthenticated(why: &str) -> ApiError {
    ApiError::new(ErrorCode::Unauthenticated, why)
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
        let (token, holders, tls, allow_unauthenticated) = Default::default();
        ApiConfig { address: ADDRESS, port: 0, token, holders, tls, allow_unauthenticated }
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
        let request =
            AccessRequest { headers: &map, address: ADDRESS, common_name: None, uid: &|| Ok(uid) };
        let (_, permit) = authorizer.authorize(&authorizer.started, permission, &request);
        permit.map(|permit| permit.principal.caller).map_err(|error| error.code())
    }

    #[test]
    fn each_way_to_authenticate_names_the_caller_and_gives_its_permissions() {
        use Permission::{Administer, Approve, MachinePassword, Operate, Public, Read};
        let identity = Identity { cert: "c".into(), key: "k".into() };
        let tls = Some(ServerTls { identity, client_ca: Some("ca".into()), ca: None });
        let (token, certificate) = (
            Caller::Token { address: ADDRESS },
            Caller::Certificate { address: ADDRESS, common_name: None },
        );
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
    fn a_reload_that_takes_away_the_last_token_does_not_open_a_public_address() {
        let public = ApiConfig { address: [0, 0, 0, 0].into(), ..with_token() };
        let request = AccessRequest {
            headers: &HeaderMap::new(),
            address: ADDRESS,
            common_name: None,
            uid: &|| Ok(0),
        };
        let (_, permit) =
            Authorizer::new(&public, None).authorize(&config(), Permission::Read, &request);
        assert_eq!(permit.err().map(|it| it.code()), Some(ErrorCode::Unauthenticated));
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
