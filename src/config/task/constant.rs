//! Evaluates an HCL 2 expression that uses no function or reference.
//!
//! `hcl-rs` limits how deep its parser recurses, and the rest is guarded here. Its arithmetic panics
//! or wraps on `1 % 0` and on overflow, so each operation is first turned into a call of a checked
//! function. What would take it too long, or overflow its stack, is refused.

use std::mem;
use std::sync::LazyLock;

use hcl::edit::expr::{
    BinaryOperator, Expression, FuncArgs, FuncCall, Object, ObjectKey, Splat, UnaryOperator,
};
use hcl::edit::template::ForDirective;
use hcl::edit::visit_mut::{self, VisitMut};
use hcl::edit::{Decorated, Ident};
use hcl::eval::{self, Context, Evaluate, FuncDef, ParamType};
use hcl::{Number, Value};
use regex::Regex;

use super::loops;
use crate::config::syntax::would_be_rounded;

const CHECKED: &str = "checked_arithmetic";
/// The most keys in one object. The parser compares each key with every other.
const MAX_KEYS: usize = 10_000;
/// The most splats in one expression. Each is a level of recursion.
const MAX_SPLATS: usize = 64;

/// Refuses text that the parser would be slow on, with an offset and the limit.
pub fn check_width(text: &str) -> Result<(), (usize, String)> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\\n]|\\.)*"?|(?:#|//).*|(?s:/\*.*?(?:\*/|$))|<<-?[\w-]+|[{}=:]"#)
            .expect("the pattern is valid")
    });
    // The number of keys so far in each open object.
    let (mut open, mut at) = (Vec::new(), 0);
    while let Some(token) = TOKEN.find_at(text, at) {
        at = token.end();
        match (token.as_str(), open.last_mut()) {
            ("{", _) => open.push(0),
            ("}", _) => drop(open.pop()),
            ("=" | ":", Some(keys)) if *keys < MAX_KEYS => *keys += 1,
            ("=" | ":", Some(_)) => {
                let limit = format!("an object in HCL can have at most {MAX_KEYS} keys");
                return Err((token.start(), format!("{limit}; use a variable file in JSON")));
            }
            (heredoc, _) if heredoc.starts_with("<<") => {
                let anchor = heredoc.trim_start_matches(['<', '-']);
                let lines = text[at..].split_inclusive('\n');
                at += lines.take_while(|line| line.trim() != anchor).map(str::len).sum::<usize>();
            }
            _ => {}
        }
    }
    Ok(())
}

/// The error is a limit that it passes. `None` if it has no value: that reason is dropped, because
/// it may quote a secret.
pub fn evaluate(mut expression: Expression) -> Result<Option<serde_json::Value>, String> {
    loops::check(&expression)?;
    let mut guard = Guard::default();
    guard.visit_expr_mut(&mut expression);
    if let Some(limit) = guard.passed {
        return Err(limit);
    }
    let mut context = Context::new();
    let parameters = [ParamType::Number, ParamType::String, ParamType::Number];
    context.declare_func(CHECKED, FuncDef::new(checked, parameters));
    let value = hcl::Expression::from(expression).evaluate(&context).ok();
    Ok(value.and_then(|value| serde_json::to_value(value).ok()))
}

#[derive(Default)]
struct Guard {
    splats: usize,
    passed: Option<String>,
}

impl VisitMut for Guard {
    fn visit_for_directive_mut(&mut self, node: &mut ForDirective) {
        // The default passes over the collection.
        self.visit_expr_mut(&mut node.for_expr.collection_expr);
        visit_mut::visit_for_directive_mut(self, node);
    }

    fn visit_splat_mut(&mut self, _: &mut Decorated<Splat>) {
        self.splats += 1;
        if self.splats > MAX_SPLATS {
            self.passed = Some(format!("an expression can have at most {MAX_SPLATS} splats"));
        }
    }

    /// The default passes over keys, since they cannot be changed in place.
    fn visit_object_mut(&mut self, node: &mut Object) {
        visit_mut::visit_object_mut(self, node);
        let is_plain = |key: &ObjectKey| {
            matches!(key, ObjectKey::Ident(_) | ObjectKey::Expression(Expression::String(_)))
        };
        if !node.iter().all(|(key, _)| is_plain(key)) {
            for (mut key, value) in mem::take(node) {
                if let ObjectKey::Expression(key) = &mut key {
                    self.visit_expr_mut(key);
                }
                node.insert(key, value);
            }
        }
    }

    fn visit_expr_mut(&mut self, node: &mut Expression) {
        use BinaryOperator::{Div, Minus, Mod, Mul, Plus};
        visit_mut::visit_expr_mut(self, node);
        let take = |operand: &mut Expression| mem::replace(operand, Expression::null());
        let arguments = match node {
            Expression::Number(number) => {
                let long = number.as_repr().filter(|written| would_be_rounded(written));
                if let Some(digits) = long.map(|written| written.to_string()) {
                    *node = digits.into();
                }
                return;
            }
            Expression::BinaryOp(op) if matches!(*op.operator, Plus | Minus | Mul | Div | Mod) => {
                [take(&mut op.lhs_expr), op.operator.as_str().into(), take(&mut op.rhs_expr)]
            }
            Expression::UnaryOp(op) if *op.operator == UnaryOperator::Neg => {
                [0.into(), "-".into(), take(&mut op.expr)]
            }
            _ => return,
        };
        *node = FuncCall::new(Ident::new(CHECKED), FuncArgs::from_iter(arguments)).into();
    }
}

fn checked(arguments: eval::FuncArgs) -> Result<Value, String> {
    let result = match &arguments[..] {
        [Value::Number(a), Value::String(operator), Value::Number(b)] => {
            exact(a, operator, b).or_else(|| approximate(a, operator, b))
        }
        _ => None,
    };
    result.map(Value::Number).ok_or_else(String::new)
}

fn exact(a: &Number, operator: &str, b: &Number) -> Option<Number> {
    let (a, b) = (a.as_i64()?, b.as_i64()?);
    let result = match operator {
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        "%" => a.checked_rem(b),
        _ if a.checked_rem(b) == Some(0) => a.checked_div(b),
        _ => None,
    };
    result.map(Number::from)
}

fn approximate(a: &Number, operator: &str, b: &Number) -> Option<Number> {
    let (a, b) = (a.as_f64()?, b.as_f64()?);
    Number::from_f64(match operator {
        "+" => a + b,
        "-" => a - b,
        "*" => a * b,
        "%" => a % b,
        _ => a / b,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn arithmetic_gives_the_right_value_or_none() {
        let value = |text: &str| evaluate(text.parse().unwrap()).unwrap();
        let sums =
            r#"[2 * 3 + 1, 1 - 2 - 3, -(1 + 1), 7 / 2, 1.5 * 3, 7 % 4, "n${1 - 2}", 1 + 1 == 2]"#;
        assert_eq!(value(sums), Some(json!([7, -4, -2, 3.5, 4.5, 3, "n-1", true])));
        assert_eq!(value("4294967296 * 4294967296 > 0"), Some(json!(true)));
        assert_eq!(value("9007199254740993 / 1"), Some(json!(9_007_199_254_740_993_u64)));
        assert_eq!(value("{ (1 + 1) = 2 * 2, b = 0 }"), Some(json!({"2": 4, "b": 0})));
        for bad in ["1 / 0", "1 % 0", "1e308 * 10", "\"a${1 % 0}\"", "[for n in [0] : 1 % n]"] {
            assert_eq!(value(bad), None, "{bad}");
        }
    }

    #[test]
    fn arithmetic_is_checked_in_a_key_and_in_the_collection_of_a_directive() {
        for bad in ["{ (1 % 0) = 1 }", r#""%{ for v in 0 / 0 }x%{ endfor }""#] {
            assert_eq!(evaluate(bad.parse().unwrap()), Ok(None), "{bad}");
        }
    }
}
