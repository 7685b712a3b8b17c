//! The `tasks` key of the blocks that apply to some tasks.

use super::Report;
use super::decode::{Block, FromNode, Spanned};
use super::syntax::{Diagnostic, SyntaxNode};
use crate::task::{NamePattern, NamePatterns};

impl FromNode for NamePattern {
    fn from_node(node: &SyntaxNode, report: &Report) -> Result<Self, Diagnostic> {
        String::from_node(node, report)?.parse().map_err(|why| node.span.error(format!("{why}")))
    }
}

pub fn tasks(block: &mut Block) -> NamePatterns {
    let Some(Spanned { value, span }) = block.get::<Spanned<Vec<NamePattern>>>("tasks") else {
        return NamePatterns::all();
    };
    if value.is_empty() {
        block
            .report
            .add(span.error("`tasks` is empty").help("leave the key out to mean all tasks"));
    }
    NamePatterns(value)
}
