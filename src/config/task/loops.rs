//! Estimates, before an expression is evaluated, how much its `for` loops could make.
//!
//! No function can be called, so no collection is wider than the widest that is written out. A loop
//! repeats its body for each item, and the item for each mention of it.

use hcl::edit::expr::{Expression, ForExpr};
use hcl::edit::template::ForDirective;
use hcl::edit::visit::{self, Visit};
use hcl::edit::{Decorated, Spanned};

const MAX_RESULT_MIB: usize = 256;
/// What a value takes in memory, besides its text.
const VALUE_BYTES: usize = 32;

pub fn check(expression: &Expression) -> Result<(), String> {
    let whole = ExpressionSurvey::of(|it| it.visit_expr(expression));
    let mut loops = Loops { whole, repeats: 1, worst: 0 };
    loops.visit_expr(expression);
    match loops.worst > MAX_RESULT_MIB << 20 {
        true => {
            Err(format!("this `for` could make over {MAX_RESULT_MIB} MiB; write its result out"))
        }
        false => Ok(()),
    }
}

/// What a part of an expression holds.
#[derive(Default)]
struct ExpressionSurvey {
    bytes: usize,
    longest_text: usize,
    widest: usize,
    mentions: usize,
}

impl ExpressionSurvey {
    fn of(visit: impl FnOnce(&mut Self)) -> Self {
        let mut survey = Self::default();
        visit(&mut survey);
        survey
    }

    fn add_text(&mut self, text: &str) {
        self.bytes += text.len();
        self.longest_text = self.longest_text.max(text.len());
    }
}

impl Visit for ExpressionSurvey {
    fn visit_expr(&mut self, node: &Expression) {
        self.bytes += VALUE_BYTES;
        self.widest = self.widest.max(width(node).unwrap_or(1));
        self.mentions += usize::from(node.is_variable());
        visit::visit_expr(self, node);
    }

    fn visit_for_directive(&mut self, node: &ForDirective) {
        // The default passes over the collection.
        self.visit_expr(&node.for_expr.collection_expr);
        self.visit_template(&node.for_expr.template);
    }

    fn visit_string(&mut self, node: &Decorated<String>) {
        self.add_text(node);
    }

    fn visit_literal(&mut self, node: &Spanned<String>) {
        self.add_text(node);
    }
}

struct Loops {
    whole: ExpressionSurvey,
    /// How often the enclosing loops repeat the expression that is being visited.
    repeats: usize,
    /// The largest estimate so far, in bytes.
    worst: usize,
}

impl Loops {
    fn enter(
        &mut self,
        collection: &Expression,
        body: ExpressionSurvey,
        visit: impl FnOnce(&mut Self),
    ) {
        let (items, outer) = (width(collection).unwrap_or(self.whole.widest), self.repeats);
        let rounds = outer.saturating_mul(items.max(1));
        let each = body.mentions.saturating_mul(self.whole.longest_text).saturating_add(body.bytes);
        self.worst = self.worst.max(rounds.saturating_mul(each));
        // A loop over another's result multiplies each of its items by the mentions.
        self.repeats = outer.saturating_mul(items.max(body.mentions).max(1));
        visit(self);
        self.repeats = outer;
    }
}

impl Visit for Loops {
    fn visit_for_expr(&mut self, node: &ForExpr) {
        let parts = node.key_expr.iter().chain([&node.value_expr]);
        let parts = parts.chain(node.cond.as_ref().map(|cond| &cond.expr));
        let body = ExpressionSurvey::of(|survey| parts.for_each(|part| survey.visit_expr(part)));
        self.enter(&node.intro.collection_expr, body, |loops| visit::visit_for_expr(loops, node));
    }

    fn visit_for_directive(&mut self, node: &ForDirective) {
        let (collection, template) = (&node.for_expr.collection_expr, &node.for_expr.template);
        let body = ExpressionSurvey::of(|survey| survey.visit_template(template));
        self.enter(collection, body, |loops| {
            loops.visit_expr(collection);
            loops.visit_template(template);
        });
    }
}

fn width(expression: &Expression) -> Option<usize> {
    match expression {
        Expression::Array(items) => Some(items.len()),
        Expression::Object(items) => Some(items.len()),
        _ => None,
    }
}
