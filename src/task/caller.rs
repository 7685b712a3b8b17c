//! Who asked for a command.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// `address` is the client's, also when another member of the cluster forwarded its request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Caller {
    /// Nobody asked: tfsync follows its catalogs, its clock and its configuration.
    #[default]
    Tfsync,
    /// A client of the API that has shown no identity.
    Anonymous { address: IpAddr },
    /// A user of the daemon's machine.
    User { uid: u32, address: IpAddr },
    /// A client that has the API's token.
    Token { address: IpAddr },
    /// A client with a certificate that the API trusts.
    Certificate { address: IpAddr },
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tfsync => f.write_str("tfsync"),
            Self::Anonymous { address } => write!(f, "anonymous at {address}"),
            Self::User { uid, address } => write!(f, "user {uid} at {address}"),
            Self::Token { address } => write!(f, "token at {address}"),
            Self::Certificate { address } => write!(f, "certificate at {address}"),
        }
    }
}
