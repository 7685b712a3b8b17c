//! The secrets in a task's `inputs`.
//!
//! An expression such as `outputs.db.password` names a secret and holds none, so only what is
//! written out in it is looked at.

use serde_json::Value;

use super::Values;
use crate::hcl2;
use crate::sensitive::{MASK, secrets_in};

pub fn secrets_in_expression(name: &str, source: &Value) -> Vec<String> {
    let Some(Ok(expression)) = source.as_str().map(hcl2::expression) else {
        return secrets_in(name, source);
    };
    match expression.is_constant() {
        true => secrets_in(name, &expression.outline),
        false => secrets_in("", &expression.strings.into()),
    }
}

/// `inputs` with a mask in place of each expression that holds a secret.
pub fn redact_expressions(inputs: &Value) -> Value {
    let redacted = |(name, source): (&String, &Value)| {
        let is_plain = secrets_in_expression(name, source).is_empty();
        (name.clone(), if is_plain { source.clone() } else { MASK.into() })
    };
    inputs.as_object().map(|all| Values::from_iter(all.iter().map(redacted))).into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_expression_that_only_names_a_secret_is_shown() {
        let named = json!({
            "password": r#"outputs.db["password"]"#,
            "users": "[for s in services : { token = s.meta.token }]",
        });
        assert_eq!(redact_expressions(&named), named);
        let written = json!({
            "password": r#""hunter2""#,
            "urls": r#"[for s in services : format("https://app:hunter2@%s", s.address)]"#,
        });
        assert_eq!(redact_expressions(&written), json!({ "password": MASK, "urls": MASK }));
    }
}
