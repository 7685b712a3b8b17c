//! A client for the APIs of the other members of a cluster.

use std::time::Duration;

use super::{NetError, builder, tls};
use crate::config::{ClientTls, ServerTls};

const CONNECT: Duration = Duration::from_secs(2);

/// A client that presents the API's own certificate, and trusts the API's authority or else that
/// certificate. It uses no proxy and no connection twice, so a member that is down always fails to
/// connect, which tells the caller that nothing was sent.
pub fn peer_client(own: Option<&ServerTls>) -> Result<reqwest::Client, NetError> {
    let ca = own.map(|own| own.ca.as_ref().unwrap_or(&own.identity.cert).clone());
    let identity = own.map(|own| own.identity.clone());
    let tls = tls::client_config(&ClientTls { verify: true, ca, identity, server_name: None })?;
    let client = builder(tls).no_proxy().redirect(reqwest::redirect::Policy::none());
    Ok(client.pool_max_idle_per_host(0).connect_timeout(CONNECT).build()?)
}
