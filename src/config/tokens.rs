//! The `token` blocks: who may call the API, in which role, and about which tasks.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::decode::{Block, Keyword, Spanned, items};
use super::{Host, patterns};
use crate::task::{NamePatterns, Secret};
use crate::text;

const MAX_TOKEN_BYTES: u64 = 64 << 10;
const MAX_NAME_CHARS: usize = 100;
/// The audit trail has these names for other callers.
const RESERVED: [&str; 4] = ["anonymous", "api_token", "signal", "tfsync"];

#[derive(Clone, Debug, PartialEq)]
pub struct TokenHolder {
    pub name: String,
    pub proof: Proof,
    pub role: AccessRole,
    pub tasks: NamePatterns,
}

/// How a holder shows who they are.
#[derive(Clone, Debug, PartialEq)]
pub enum Proof {
    /// The token that this file has at the time.
    File(PathBuf),
    /// A client certificate with this common name.
    CommonName(String),
}

/// Each role may do all that those before it may.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum AccessRole {
    Viewer,
    Operator,
    Approver,
    Admin,
}

impl Keyword for AccessRole {
    const WHAT: &str = "role";
    const WORDS: &[(&str, Self)] = &[
        ("viewer", Self::Viewer),
        ("operator", Self::Operator),
        ("approver", Self::Approver),
        ("admin", Self::Admin),
    ];
}

impl std::fmt::Display for AccessRole {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

pub fn read_token(path: &Path) -> Result<Secret, String> {
    let text = text::read(path, MAX_TOKEN_BYTES).map_err(|error| error.to_string())?;
    match text.trim() {
        token if token.is_empty() || token.contains(char::is_control) => {
            Err(format!("{} must hold a token, as one line of text", path.display()))
        }
        token => Ok(Secret::new(token)),
    }
}

/// `checks_clients` is whether the API asks its clients for certificates.
pub fn decode(
    root: &mut Block,
    api_token: Option<&Secret>,
    checks_clients: bool,
    host: &Host,
) -> Vec<TokenHolder> {
    let (report, mut holders) = (root.report, Vec::<TokenHolder>::new());
    let mut secrets = Vec::from_iter(api_token.map(|it| ("`api_token`".to_owned(), it.clone())));
    for label in root.labelled("token") {
        let (name, span) = (label.key.clone(), &label.key_span);
        let mut block = Block::new(&format!("`token {name:?}`"), items(&label.node), report);
        let (file, common_name) =
            (block.get::<Spanned<String>>("file"), block.get::<Spanned<String>>("common_name"));
        let (role, tasks) = (block.require("role"), patterns::tasks(&mut block));
        let is_plain = !name.contains(char::is_control)
            && (1..=MAX_NAME_CHARS).contains(&name.chars().count());
        if !is_plain || RESERVED.contains(&&*name) || holders.iter().any(|it| it.name == name) {
            let help = format!(
                "give each token a short name of its own, and none of {}",
                RESERVED.join(", ")
            );
            report.add(span.error("this token cannot have this name").help(help));
        }
        let proof =
            match (file, common_name) {
                (Some(Spanned { value, span }), None) => {
                    let path = host.path(value);
                    match read_token(&path) {
                        // A pipeline that only inspects has no such file, and it may be written after the start.
                        Err(why) => report
                            .add(span.warning(why).help("until then this token opens nothing")),
                        Ok(secret) => {
                            if let Some((other, _)) = secrets.iter().find(|(_, it)| *it == secret) {
                                report.add(
                                    span.error(format!("this file has the same token as {other}"))
                                        .help("give each holder its own"),
                                );
                            }
                            secrets.push((block.name().to_owned(), secret));
                        }
                    }
                    Proof::File(path)
                }
                (None, Some(Spanned { value, span })) => {
                    let proof = Proof::CommonName(value);
                    if !checks_clients {
                        report.add(
                            span.error("no client is asked for a certificate")
                                .help("set `verify_incoming` in the `tls` block"),
                        );
                    } else if let Some(other) = holders.iter().find(|it| it.proof == proof) {
                        report.add(span.error(format!(
                            "the token {:?} has this `common_name` too",
                            other.name
                        )));
                    }
                    proof
                }
                _ => {
                    block.lacks("either `file` or `common_name`");
                    continue;
                }
            };
        holders.extend(role.map(|role| TokenHolder { name, proof, role, tasks }));
    }
    holders
}
