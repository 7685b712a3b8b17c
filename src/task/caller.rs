//! Who asked for a command.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Caller {
    /// Nobody asked: tfsync follows its catalogs, its clock and its configuration.
    #[default]
    Tfsync,
    /// A client of the API that has shown no identity.
    Anonymous,
    /// A user of the daemon's machine.
    User { uid: u32 },
    /// A client that has the API's token.
    Token,
    /// A client with a certificate that the API trusts.
    Certificate,
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tfsync => f.write_str("tfsync"),
            Self::Anonymous => f.write_str("anonymous"),
            Self::User { uid } => write!(f, "user {uid}"),
            Self::Token => f.write_str("token"),
            Self::Certificate => f.write_str("certificate"),
        }
    }
}
