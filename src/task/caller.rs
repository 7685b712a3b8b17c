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
    /// A client that has `api_token`.
    Token { address: IpAddr },
    /// A client with a certificate that the API trusts, where no `token` block tells clients apart.
    Certificate {
        address: IpAddr,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        common_name: Option<String>,
    },
    /// The holder of a `token` block.
    Holder { name: String, address: IpAddr },
}

impl Caller {
    pub const ANONYMOUS: &str = "anonymous";

    /// Its name in the audit trail and in a task's history.
    pub fn actor(&self) -> String {
        match self {
            Self::Tfsync => "tfsync".to_owned(),
            Self::Anonymous { .. } => Self::ANONYMOUS.to_owned(),
            Self::User { uid, .. } => format!("uid {uid}"),
            Self::Token { .. } => "api_token".to_owned(),
            Self::Certificate { common_name: None, .. } => "certificate".to_owned(),
            Self::Certificate { common_name: Some(name), .. } | Self::Holder { name, .. } => {
                name.clone()
            }
        }
    }

    pub fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Tfsync => None,
            Self::Anonymous { address }
            | Self::User { address, .. }
            | Self::Token { address }
            | Self::Certificate { address, .. }
            | Self::Holder { address, .. } => Some(*address),
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User { uid, .. } => write!(f, "user {uid}"),
            Self::Token { .. } => f.write_str("token"),
            Self::Certificate { .. } => f.write_str("certificate"),
            Self::Tfsync | Self::Anonymous { .. } | Self::Holder { .. } => {
                f.write_str(&self.actor())
            }
        }?;
        self.address().iter().try_for_each(|address| write!(f, " at {address}"))
    }
}
