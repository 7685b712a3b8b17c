//! Evaluates an HCL 2 expression that uses no function or reference.
//!
//! The arithmetic of `hcl-rs` panics or wraps on `1 % 0` and on overflow, so each operation is first
//! turned into a call of a checked function. The parser limits how deep all of this recurses.

use hcl::edit::Ident;
use hcl::edit::expr::{BinaryOperator, Expression, FuncArgs, FuncCall, UnaryOperator};
use hcl::edit::visit_mut::{VisitMut, visit_expr_mut};
use hcl::eval::{self, Context, Evaluate, FuncDef, ParamType};
use hcl::{Number, Value};

const CHECKED: &str = "checked_arithmetic";

/// `None` if it has no value. The reason is dropped, because it may quote a secret.
pub fn evaluate(mut expression: Expression) -> Option<serde_json::Value> {
    CheckArithmetic.visit_expr_mut(&mut expression);
    let mut context = Context::new();
    let parameters = [ParamType::Number, ParamType::String, ParamType::Number];
    context.declare_func(CHECKED, FuncDef::new(checked, parameters));
    serde_json::to_value(hcl::Expression::from(expression).evaluate(&context).ok()?).ok()
}

struct CheckArithmetic;

impl VisitMut for CheckArithmetic {
    fn visit_expr_mut(&mut self, node: &mut Expression) {
        use BinaryOperator::{Div, Minus, Mod, Mul, Plus};
        visit_expr_mut(self, node);
        let take = |operand: &mut Expression| std::mem::replace(operand, Expression::null());
        let arguments = match node {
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
        let value = |text: &str| evaluate(text.parse().unwrap());
        let sums =
            r#"[2 * 3 + 1, 1 - 2 - 3, -(1 + 1), 7 / 2, 1.5 * 3, 7 % 4, "n${1 - 2}", 1 + 1 == 2]"#;
        assert_eq!(value(sums), Some(json!([7, -4, -2, 3.5, 4.5, 3, "n-1", true])));
        assert_eq!(value("4294967296 * 4294967296 > 0"), Some(json!(true)));
        for bad in ["1 / 0", "1 % 0", "1e308 * 10", "\"a${1 % 0}\"", "[for n in [0] : 1 % n]"] {
            assert_eq!(value(bad), None, "{bad}");
        }
    }
}
