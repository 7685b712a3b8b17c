//! The part of Go's template language that provider settings may use. A function or keyword that
//! tfsync lacks is found when the configuration loads.

mod parse;
mod tokens;

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub enum Part {
    Text(String),
    Print(Expr),
    /// `$name := value`, or with `=` for a variable that exists.
    Assign {
        name: String,
        value: Expr,
        is_new: bool,
    },
    Block(ControlBlock),
    Break,
    Continue,
}

#[derive(Debug, PartialEq)]
pub struct ControlBlock {
    pub control: Control,
    /// Only `range` can have two.
    pub variables: Vec<String>,
    pub value: Expr,
    pub body: Vec<Part>,
    /// What follows its `else`.
    pub otherwise: Option<Vec<Part>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    If,
    With,
    Range,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Literal(Value),
    /// `.`, or a `$variable`.
    Name(String),
    Call(Function, Vec<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Env,
    EnvOrDefault,
    Key,
    KeyExists,
    KeyOrDefault,
    Secret,
    And,
    Or,
    Pure(PureFunction),
}

/// Those that read nothing, and evaluate all their arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PureFunction {
    /// Also what `.a.b` means.
    Index,
    Slice,
    Len,
    Not,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    Print,
    Printf,
    Println,
    Html,
    Js,
    UrlQuery,
    TrimSpace,
    ToLower,
    ToUpper,
    ToJson,
    ParseJson,
    Base64Decode,
    Base64Encode,
}

const ANY: usize = usize::MAX;

/// With how many arguments each takes.
const FUNCTIONS: &[(&str, Function, RangeInclusive<usize>)] = {
    use Function::Pure;
    use PureFunction as F;
    &[
        ("env", Function::Env, 1..=1),
        ("envOrDefault", Function::EnvOrDefault, 2..=2),
        ("key", Function::Key, 1..=1),
        ("keyExists", Function::KeyExists, 1..=1),
        ("keyOrDefault", Function::KeyOrDefault, 2..=2),
        ("secret", Function::Secret, 1..=ANY),
        ("and", Function::And, 1..=ANY),
        ("or", Function::Or, 1..=ANY),
        ("not", Pure(F::Not), 1..=1),
        ("eq", Pure(F::Eq), 2..=ANY),
        ("ne", Pure(F::Ne), 2..=2),
        ("lt", Pure(F::Lt), 2..=2),
        ("le", Pure(F::Le), 2..=2),
        ("gt", Pure(F::Gt), 2..=2),
        ("ge", Pure(F::Ge), 2..=2),
        ("index", Pure(F::Index), 1..=ANY),
        ("slice", Pure(F::Slice), 1..=3),
        ("len", Pure(F::Len), 1..=1),
        ("print", Pure(F::Print), 1..=ANY),
        ("printf", Pure(F::Printf), 1..=ANY),
        ("println", Pure(F::Println), 1..=ANY),
        ("html", Pure(F::Html), 1..=ANY),
        ("js", Pure(F::Js), 1..=ANY),
        ("urlquery", Pure(F::UrlQuery), 1..=ANY),
        ("trimSpace", Pure(F::TrimSpace), 1..=1),
        ("toLower", Pure(F::ToLower), 1..=1),
        ("toUpper", Pure(F::ToUpper), 1..=1),
        ("toJSON", Pure(F::ToJson), 1..=1),
        ("parseJSON", Pure(F::ParseJson), 1..=1),
        ("base64Decode", Pure(F::Base64Decode), 1..=1),
        ("base64Encode", Pure(F::Base64Encode), 1..=1),
    ]
};

#[derive(Debug, PartialEq)]
pub struct Template {
    pub parts: Vec<Part>,
    pub reads_vault: bool,
}

#[expect(clippy::unwrap_used, reason = "the patterns are constants")]
fn pattern(text: &str) -> Regex {
    Regex::new(text).unwrap()
}

impl Function {
    /// Whether an argument may be a field that is missing.
    pub fn tests_its_arguments(self) -> bool {
        use PureFunction::{Eq, Ne, Not};
        matches!(self, Self::And | Self::Or | Self::Pure(Not | Eq | Ne))
    }
}

impl Template {
    /// Whether `text` calls for a variable, key or secret. Other text is literal, braces and all.
    pub fn is_in(text: &str) -> bool {
        static CALL: LazyLock<Regex> = LazyLock::new(|| {
            let (before, name) = (
                r#"\{\{(?:[^{}"`]|"(?:[^"\\]|\\.)*"|`[^`]*`)*"#,
                "(?:(?:env|key)(?:OrDefault)?|keyExists|secret)",
            );
            pattern(&format!(r#"(?:\{{\{{|{before}[\s(=]){name}\s+["`($]|{before}\|\s*{name}\b"#))
        });
        text.contains("{{") && CALL.is_match(text)
    }

    /// Whether `text` holds one of the three forms that CTS refuses outside a provider.
    pub fn is_plainly_in(text: &str) -> bool {
        static CALL: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"\{\{\s*(?:env|key|with\s+secret)\s+"[^"]+"\s*\}\}"#));
        text.contains("{{") && CALL.is_match(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_for_a_value_makes_a_template() {
        for text in [
            r#"{{env "A"}}"#,
            "{{- key `a` -}}",
            r#"{{ with $s := secret "a" }}"#,
            r#"{{ printf "%s" (env "A") }}"#,
            "{{ env $a }}",
            r#"{{ "A" | env }}"#,
        ] {
            assert!(Template::is_in(text), "{text}");
        }
        for text in ["{{ .Name }}", r#"{{ monkey "a" }}"#, r#"{{ a }} env "A""#] {
            assert!(!Template::is_in(text), "{text}");
        }
    }

    #[test]
    fn what_cannot_be_evaluated_does_not_parse() {
        for (text, error) in [
            (r#"{{ env "A" "#, "not closed"),
            (r#"{{ with secret "a" }}"#, "has no `{{ end }}`"),
            (r#"{{ env "A" | sha256Hex }}"#, "`sha256Hex` is not supported"),
            (r#"{{ key "a" "b" }}"#, "cannot take 2 arguments"),
            ("{{ .Data.a }}", "is not defined here"),
            ("{{ if 1 }}{{ $a := 1 }}{{ end }}{{ $a }}", "is not defined here"),
            ("{{ $a = 1 }}", "is not defined here"),
            ("{{ if 1 }}{{ break }}{{ end }}", "outside any `range`"),
            ("{{ if 1 }}{{ else }}{{ else }}{{ end }}", "has no `{{ end }}`"),
            ("{{ else }}", "outside any"),
            (&format!("{{{{ {}", "(".repeat(100_000)), "more than 64"),
            (&r#"{{ with "a" }}"#.repeat(100_000), "more than 16"),
        ] {
            assert!(Template::parse(text).unwrap_err().contains(error), "{error}");
        }
    }
}
