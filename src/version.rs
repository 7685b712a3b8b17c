//! Version constraints, read as Terraform reads them.
//!
//! `semver::VersionReq` follows Cargo, where `1.2.3` means "compatible with" and `~1.2` pins the
//! minor version. Terraform means something else by both, so the rules are evaluated here.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use semver::Version;

const MAX_BYTES: usize = 1024;

/// One exact version (`1.14.3`), or constraints that must all hold (`~> 1.14, != 1.14.2`).
#[derive(Clone, Debug, PartialEq)]
pub struct VersionRule {
    text: String,
    clauses: Vec<Clause>,
}

#[derive(Clone, Debug, PartialEq)]
struct Clause {
    /// Absent for a bare version, which means "equal".
    operator: Option<Operator>,
    /// The version, with zeros for the numbers that were left out.
    version: Version,
    /// How many numbers were written.
    parts: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Equal,
    NotEqual,
    Above,
    AtLeast,
    Below,
    AtMost,
    /// `~>`: only the last number written may grow.
    Pessimistic,
}

/// `>=` comes before `>`, so that the first match is the longest.
const OPERATORS: [(&str, Operator); 7] = [
    ("~>", Operator::Pessimistic),
    (">=", Operator::AtLeast),
    ("<=", Operator::AtMost),
    ("!=", Operator::NotEqual),
    (">", Operator::Above),
    ("<", Operator::Below),
    ("=", Operator::Equal),
];

impl VersionRule {
    /// The version, if the rule is three numbers with no operator: the only form that CTS takes.
    pub fn exact(&self) -> Option<&Version> {
        match self.clauses.as_slice() {
            [Clause { operator: None, version, parts: 3 }] => Some(version),
            _ => None,
        }
    }

    /// A pre-release is allowed only by a rule that names a pre-release of the same version.
    pub fn allows(&self, version: &Version) -> bool {
        let invited = |clause: &Clause| {
            clause.operator != Some(Operator::NotEqual)
                && !clause.version.pre.is_empty()
                && numbers(&clause.version) == numbers(version)
        };
        (version.pre.is_empty() || self.clauses.iter().any(invited))
            && self.clauses.iter().all(|clause| clause.allows(version))
    }
}

impl Clause {
    fn parse(text: &str) -> Option<Self> {
        let (operator, rest) = OPERATORS
            .iter()
            .find_map(|(sign, operator)| Some((Some(*operator), text.strip_prefix(sign)?)))
            .unwrap_or((None, text));
        let rest = rest.trim_start();
        let rest = rest.strip_prefix(['v', 'V']).unwrap_or(rest);
        let (written, suffix) = rest.split_at(rest.find(['-', '+']).unwrap_or(rest.len()));
        let parts = written.split('.').count();
        let zeros = ".0".repeat(3usize.checked_sub(parts)?);
        let version = Version::parse(&format!("{written}{zeros}{suffix}")).ok()?;
        Some(Self { operator, version, parts })
    }

    fn allows(&self, version: &Version) -> bool {
        let order = version.cmp_precedence(&self.version);
        match self.operator.unwrap_or(Operator::Equal) {
            Operator::Equal => order == Ordering::Equal,
            Operator::NotEqual => order != Ordering::Equal,
            Operator::Above => order == Ordering::Greater,
            Operator::AtLeast => order != Ordering::Less,
            Operator::Below => order == Ordering::Less,
            Operator::AtMost => order != Ordering::Greater,
            Operator::Pessimistic => {
                let fixed = (self.parts - 1).max(1);
                order != Ordering::Less
                    && numbers(version)[..fixed] == numbers(&self.version)[..fixed]
            }
        }
    }
}

fn numbers(version: &Version) -> [u64; 3] {
    [version.major, version.minor, version.patch]
}

impl FromStr for VersionRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("a version constraint can have at most {MAX_BYTES} bytes"));
        }
        let clause = |clause: &str| {
            Clause::parse(clause).ok_or_else(|| {
                format!(
                    "{clause:?} is neither a version nor a constraint; \
                     write one such as \"1.14.3\", \"~> 1.14\" or \">= 1.9, < 2\""
                )
            })
        };
        let clauses = text.split(',').map(str::trim).map(clause).collect::<Result<_, _>>()?;
        Ok(Self { text: text.trim().to_owned(), clauses })
    }
}

impl fmt::Display for VersionRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(rule: &str, allowed: &[&str], refused: &[&str]) {
        let rule: VersionRule = rule.parse().unwrap();
        for version in allowed {
            assert!(rule.allows(&version.parse().unwrap()), "{rule} should allow {version}");
        }
        for version in refused {
            assert!(!rule.allows(&version.parse().unwrap()), "{rule} should refuse {version}");
        }
    }

    #[test]
    fn a_bare_version_allows_only_itself() {
        check("1.14.3", &["1.14.3", "1.14.3+local"], &["1.14.4", "1.14.3-rc1"]);
        check("v1.14", &["1.14.0"], &["1.14.1"]);
    }

    #[test]
    fn a_pessimistic_constraint_lets_the_last_number_grow() {
        check("~> 1.14.2", &["1.14.2", "1.14.10"], &["1.14.1", "1.15.0"]);
        check("~>1.14", &["1.14.0", "1.99.0"], &["1.13.9", "2.0.0"]);
        check("~> 0.13", &["0.15.5"], &["1.0.0"]);
        check("~> 1", &["1.0.0", "1.14.3"], &["0.15.5", "2.0.0"]);
    }

    #[test]
    fn every_constraint_of_a_list_must_hold() {
        check(">= 1.9, < 2,\t!= 1.10.1", &["1.9.0", "1.10.2"], &["1.8.9", "1.10.1", "2.0.0"]);
        check("> 1.9, <= 1.10", &["1.9.1", "1.10.0"], &["1.9.0", "1.10.1"]);
    }

    #[test]
    fn a_pre_release_must_be_asked_for() {
        check(">= 1.14", &[], &["1.15.0-rc1"]);
        check("!= 1.15.0-rc1", &["1.15.0"], &["1.15.0-rc2"]);
        check("1.15.0-rc1", &["1.15.0-rc1"], &["1.15.0"]);
        check(">= 1.15.0-beta1, < 2", &["1.15.0-rc1", "1.16.0"], &["1.15.0-alpha1", "1.16.0-rc1"]);
    }

    #[test]
    fn only_three_bare_numbers_are_exact() {
        let exact = |rule: &str| rule.parse::<VersionRule>().unwrap().exact().cloned();
        assert_eq!(exact(" 1.14.3 "), Some(Version::new(1, 14, 3)));
        assert_eq!([exact("= 1.14.3"), exact("1.14"), exact("1.14.3, > 1")], [None, None, None]);
    }

    #[test]
    fn other_text_is_refused_with_examples() {
        for text in ["", "latest", "^1.2", "~1.2", "1.x", "1.2.3.4", ">= 1,", "=> 1", "> 1 < 2"] {
            assert!(text.parse::<VersionRule>().unwrap_err().contains("~> 1.14"), "{text}");
        }
    }
}
