//! One block of the configuration, merged from every file that has it.

use super::{FromNode, entries, items, repeated, unknown};
use crate::config::Report;
use crate::config::syntax::{Entry, Form, Span, SyntaxNode, Value};

/// The most blocks of one kind in one place. Some checks compare every pair of them.
const MAX_BLOCKS: usize = 10_000;

/// Keys match in any letter case, and `null` means unset. When a block is dropped, it reports the
/// keys that nobody asked for, so a decoder asks for all of its keys before it gives up.
pub struct Block<'a> {
    pub report: &'a Report,
    name: String,
    /// Where it was last written, if it was.
    span: Option<&'a Span>,
    entries: Vec<&'a Entry>,
    /// Keys that were asked for, and may be suggested.
    known: Vec<&'static str>,
    /// Keys that were asked for, but that nobody should be told to write.
    retired: Vec<&'static str>,
}

impl<'a> Block<'a> {
    pub fn new(
        name: &str,
        nodes: impl IntoIterator<Item = &'a SyntaxNode>,
        report: &'a Report,
    ) -> Self {
        let (mut span, mut all) = (None, Vec::new());
        for node in nodes {
            if let Some(entries) = report.ok(entries(node)) {
                span = Some(&node.span);
                all.extend(entries);
            }
        }
        Self { report, name: name.to_owned(), span, entries: all, known: vec![], retired: vec![] }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn span(&self) -> Option<&'a Span> {
        self.span
    }

    pub fn is_written(&self) -> bool {
        self.span.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.iter().all(|entry| is_null(&entry.node))
    }

    pub fn has(&self, key: &str) -> bool {
        !self.find(key).is_empty()
    }

    /// The value of a key; `None` if it is absent, or wrong and reported.
    pub fn get<T: FromNode>(&mut self, key: &'static str) -> Option<T> {
        self.known.push(key);
        self.last(key)
    }

    pub fn require<T: FromNode>(&mut self, key: &'static str) -> Option<T> {
        if !self.has(key) {
            self.lacks(&format!("`{key}`"));
        }
        self.get(key)
    }

    pub fn lacks(&self, what: &str) {
        if let Some(span) = self.span {
            self.report.add(span.error(format!("{} needs {what}", self.name)));
        }
    }

    /// A string, where an empty one means the same as none.
    pub fn text(&mut self, key: &'static str) -> Option<String> {
        self.get(key).filter(|text: &String| !text.is_empty())
    }

    /// Every entry with this key, in order.
    pub fn all(&mut self, key: &'static str) -> Vec<&'a Entry> {
        self.known.push(key);
        self.find(key)
    }

    /// The entries of a block that each file may have once.
    pub fn once(&mut self, key: &'static str) -> Vec<&'a Entry> {
        let all = self.all(key);
        for again in repeats(&all) {
            let error = again.key_span.error(format!("{} has a second `{key}` block", self.name));
            self.report.add(error.help("keep one"));
        }
        all
    }

    /// A nested block, which is empty if it is not written.
    pub fn block(&mut self, key: &'static str) -> Self {
        let nodes = self.once(key).into_iter().map(|entry| &entry.node);
        Self::new(&format!("`{key}`"), nodes, self.report)
    }

    /// The bodies of blocks that may repeat, or be written as a list.
    pub fn bodies(&self, blocks: Vec<&'a Entry>) -> Vec<&'a SyntaxNode> {
        let bodies = blocks.iter().flat_map(|&block| items(&block.node)).collect();
        self.at_most(MAX_BLOCKS, "blocks of this kind", bodies, |body| &body.span)
    }

    /// Blocks without a label that may repeat.
    pub fn repeated(&mut self, key: &'static str) -> Vec<&'a SyntaxNode> {
        let blocks = self.all(key);
        self.bodies(blocks)
    }

    /// The labels of `key "label" { … }` blocks, each with its body.
    pub fn labels(&self, blocks: Vec<&'a Entry>) -> Vec<&'a Entry> {
        let mut labels = Vec::new();
        for block in blocks {
            let bodies = items(&block.node).iter().filter_map(|node| self.report.ok(entries(node)));
            let inner: Vec<_> = bodies.flatten().filter(|label| !is_null(&label.node)).collect();
            let bare = inner.is_empty() && block.form == Form::Block;
            let mut bodies = inner.iter().flat_map(|label| items(&label.node));
            if bare || bodies.any(|body| !matches!(body.value, Value::Object(_))) {
                let error = block.key_span.error(format!("`{}` needs a label", block.key));
                self.report.add(error.help(format!("write `{} \"LABEL\" {{ … }}`", block.key)));
            } else {
                labels.extend(inner);
            }
        }
        self.at_most(MAX_BLOCKS, "blocks of this kind", labels, |label| &label.key_span)
    }

    /// Labelled blocks that may repeat.
    pub fn labelled(&mut self, key: &'static str) -> Vec<&'a Entry> {
        let blocks = self.all(key);
        self.labels(blocks)
    }

    /// The entries of a deprecated key, each with a warning that gives `advice`.
    pub fn deprecated(&mut self, key: &'static str, advice: &str) -> Vec<&'a Entry> {
        let all = self.retire(key);
        for entry in &all {
            self.report.add(entry.key_span.warning(format!("`{key}` is deprecated")).help(advice));
        }
        all
    }

    /// The value of a key's old spelling.
    pub fn renamed<T: FromNode>(&mut self, old: &'static str, new: &str) -> Option<T> {
        self.deprecated(old, &format!("write `{new}` instead"));
        self.last(old)
    }

    /// A key that CTS accepts and that has no effect.
    pub fn ignore(&mut self, key: &'static str) {
        self.retire(key);
    }

    /// A key that people write here by mistake, and what they should do instead.
    pub fn refuse(&mut self, key: &'static str, advice: &str) {
        for entry in self.retire(key) {
            let error = entry.key_span.error(format!("unknown key `{key}` in {}", self.name));
            self.report.add(error.help(advice));
        }
    }

    /// The entries that nobody has asked for, for a block that takes any key.
    pub fn rest(&mut self) -> Vec<&'a Entry> {
        let asked = [&self.known[..], &self.retired].concat();
        let is_new =
            |entry: &mut &Entry| !asked.iter().any(|key| entry.key.eq_ignore_ascii_case(key));
        self.entries.extract_if(.., is_new).collect()
    }

    /// All of `all`, or none and an error at the first one too many.
    fn at_most<T>(&self, most: usize, what: &str, all: Vec<T>, span: fn(&T) -> &Span) -> Vec<T> {
        let Some(extra) = all.get(most) else { return all };
        self.report.add(span(extra).error(format!("there can be at most {most} {what}")));
        Vec::new()
    }

    /// The entries of a key that no message should suggest.
    pub fn retire(&mut self, key: &'static str) -> Vec<&'a Entry> {
        self.retired.push(key);
        self.find(key)
    }

    fn find(&self, key: &str) -> Vec<&'a Entry> {
        let matches = |entry: &&Entry| entry.key.eq_ignore_ascii_case(key) && !is_null(&entry.node);
        self.entries.iter().copied().filter(matches).collect()
    }

    /// The entry that wins among those of one key. Warns of each that repeats another in its file.
    pub fn last_of(&self, all: &[&'a Entry]) -> Option<&'a Entry> {
        repeats(all).for_each(|again| self.report.add(repeated(again)));
        all.last().copied()
    }

    fn last<T: FromNode>(&self, key: &str) -> Option<T> {
        self.report.ok(T::from_node(&self.last_of(&self.find(key))?.node, self.report))
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        for entry in self.rest().into_iter().take_while(|_| !self.report.is_full()) {
            let message = format!("unknown key `{}` in {}", entry.key, self.name);
            self.report.add(unknown(&entry.key_span, message, &entry.key, &self.known));
        }
    }
}

fn is_null(node: &SyntaxNode) -> bool {
    matches!(node.value, Value::Null)
}

/// The entries that follow another in the same file.
fn repeats<'a>(all: &[&'a Entry]) -> impl Iterator<Item = &'a Entry> {
    all.windows(2).filter(|pair| pair[0].key_span.same_file(&pair[1].key_span)).map(|pair| pair[1])
}
