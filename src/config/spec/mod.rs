//! The one decoder of a task's keys. It reads a block as `task::spec` declares it, with CTS's loose
//! types, and gives each key in its one JSON form. It knows no key by name.

mod positions;

use serde_json::Value;

pub use self::positions::{Location, Positions};
use super::Report;
use super::decode::{self, Block, FromNode, PositiveDuration, items, unknown};
use super::syntax::{Diagnostic, Entry, Span, SyntaxNode};
use crate::task::Values;
use crate::task::spec::{Redaction, SpecBlock, SpecKey, SpecValue, ValueType};

/// See `SpecKey::few`.
const MAX_FEW: usize = 100;

/// A block that needs no check beyond those of its keys.
pub fn read<T: SpecBlock>(mut block: Block) -> T {
    T::from_values(&read_keys(&mut block, T::keys()).0)
}

/// Those of `keys` that `block` sets, and where. A key with a fault is reported and left out.
pub fn read_keys(block: &mut Block, keys: &[SpecKey]) -> (Values, Positions) {
    SpecDecoder::run(block, keys, false)
}

/// As `read_keys`, for a request to the API: with its spelling, without former names, and with
/// unknown keys passed on, since the daemon may be of another version.
pub fn read_request(block: &mut Block, keys: &[SpecKey]) -> (Values, Positions) {
    SpecDecoder::run(block, keys, true)
}

struct SpecDecoder<'a> {
    report: &'a Report,
    is_request: bool,
    positions: Positions,
}

impl SpecDecoder<'_> {
    fn run(block: &mut Block, keys: &[SpecKey], is_request: bool) -> (Values, Positions) {
        let mut decoder =
            SpecDecoder { report: block.report, is_request, positions: Positions::default() };
        if let Some(span) = block.span() {
            decoder.positions.add("", span, span);
        }
        (decoder.block(block, keys, ""), decoder.positions)
    }

    fn block(&mut self, block: &mut Block, keys: &[SpecKey], path: &str) -> Values {
        self.positions.name(path, block.name());
        let mut values = Values::new();
        for key in keys {
            let entries = self.entries(block, key);
            if entries.is_empty() {
                if key.is_required {
                    block.lacks(&format!("`{}`", key.name));
                }
                continue;
            }
            let path = format!("{path}/{}", key.name);
            let value = match key.is_labelled {
                true => Some(self.labelled(&block.labels(entries), key, &path).into()),
                false => block.last_of(&entries).and_then(|entry| self.key(entry, key, &path)),
            };
            values.extend(value.map(|value| (key.name.to_owned(), value)));
        }
        if self.is_request {
            let rest = Entry::to_json(block.rest()).into_iter().filter(|(_, it)| !it.is_null());
            values.extend(rest.map(|(name, value)| (name.to_ascii_lowercase(), value)));
        }
        values
    }

    /// The entries that set `key`, by its name or its former one.
    fn entries<'b>(&self, block: &mut Block<'b>, key: &SpecKey) -> Vec<&'b Entry> {
        let is_block = matches!(key.value_type, ValueType::Block(_) | ValueType::Arguments(_));
        let mut entries = match key.is_deprecated {
            true => block.retire(key.name),
            // One block is left, so that the second draws no warning beside its error.
            false if is_block && !key.is_labelled => Vec::from_iter(block.once(key.name).pop()),
            false => block.all(key.name),
        };
        let Some(former) = key.former_name else { return entries };
        let old = match self.is_request {
            true => no_longer_supported(block, former, &format!("write `{}`", key.name)),
            false => block.deprecated(former, &format!("write `{}` instead", key.name)),
        };
        if key.is_labelled || entries.is_empty() {
            entries.extend(old);
        }
        entries
    }

    fn key(&mut self, entry: &Entry, key: &SpecKey, path: &str) -> Option<Value> {
        let Entry { key_span, node, .. } = entry;
        self.positions.add(path, key_span, &node.span);
        if let Some(extra) = items(node).get(MAX_FEW).filter(|_| key.is_few) {
            let message = format!("there can be at most {MAX_FEW} entries in `{}`", key.name);
            return self.report.ok(Err(extra.span.error(message)));
        }
        let value = self.value(node, &key.value_type, &format!("`{}`", key.name), path);
        let Some(value) = value else {
            self.positions.mark_faulty(path);
            return None;
        };
        if value == "" && key.default.is_null() && !key.may_be_empty {
            return None;
        }
        self.checked(value, key, &node.span)
    }

    fn checked(&self, value: Value, key: &SpecKey, span: &Span) -> Option<Value> {
        let Some(Err(message)) = key.check.map(|check| check(&value)) else { return Some(value) };
        let is_secret = key.redaction == Redaction::Everything;
        let span = if is_secret { span.clone().secret() } else { span.clone() };
        self.report.ok(Err(span.error(message)))
    }

    /// The blocks `key "label" { … }`, by label.
    fn labelled(&mut self, labels: &[&Entry], key: &SpecKey, path: &str) -> Values {
        let bodies = labels.iter().flat_map(|&it| items(&it.node).iter().map(move |one| (it, one)));
        let mut values = Values::new();
        for (index, (label, body)) in bodies.enumerate() {
            if let Some(advice) = key.single.filter(|_| index > 0) {
                let error = label.key_span.error(format!("a task can have only one {}", key.name));
                self.report.add(error.help(advice));
                continue;
            }
            self.label(label, body, key, path, &mut values);
        }
        values
    }

    fn label(
        &mut self,
        label: &Entry,
        body: &SyntaxNode,
        key: &SpecKey,
        path: &str,
        into: &mut Values,
    ) {
        let (name, span) = (label.key.as_str(), &label.key_span);
        let (title, path) = (format!("`{} \"{name}\"`", key.name), format!("{path}/{name}"));
        let first = self.positions.add(&path, span, &body.span);
        let kinds = match &key.value_type {
            ValueType::Block(kinds) => &kinds[..],
            // Any label will do, and a later block adds to an earlier one of the same label.
            ValueType::Map(item) => {
                let set = self.value(body, item, &title, &path);
                let all = into.entry(name).or_insert_with(|| Values::new().into());
                if let (Value::Object(all), Some(Value::Object(set))) = (all, set) {
                    all.extend(set);
                }
                return;
            }
            _ => &[],
        };
        let Some(kind) = kinds.iter().find(|kind| kind.name == name) else {
            if self.is_request {
                into.insert(name.replace('-', "_"), body.to_json());
            } else {
                let known = Vec::from_iter(kinds.iter().map(|kind| kind.name));
                self.report.add(unknown(
                    span,
                    format!("unknown {} `{name}`", key.name),
                    name,
                    &known,
                ));
            }
            return;
        };
        let (value_type, may_repeat) = match &kind.value_type {
            ValueType::List(item) => (&**item, true),
            other => (other, false),
        };
        let has_keys = !matches!(value_type, ValueType::Block(keys) if keys.is_empty());
        if let Some(first) = first.filter(|_| has_keys && !may_repeat) {
            let message = format!("`{}` already has a source, at {first}", kind.api_name());
            let help = format!("keep one `{}` of each type in a task", key.name);
            return self.report.add(span.error(message).help(help));
        }
        let errors = self.report.error_count();
        let value = self.value(body, value_type, &title, &path);
        // A key that was left out for its own fault would fail the check of the whole block too.
        let is_whole = self.report.error_count() == errors;
        let value =
            if is_whole { value.and_then(|it| self.checked(it, kind, span)) } else { value };
        let Some(value) = value else { return };
        let name = if self.is_request { kind.api_name() } else { name.to_owned() };
        match into.get_mut(&name) {
            Some(Value::Array(earlier)) => earlier.push(value),
            _ => drop(into.insert(name, if may_repeat { vec![value].into() } else { value })),
        }
    }

    /// `title` is what messages call the value if it is a block.
    fn value(
        &mut self,
        node: &SyntaxNode,
        wanted: &ValueType,
        title: &str,
        path: &str,
    ) -> Option<Value> {
        let report = self.report;
        match wanted {
            ValueType::Any => Some(node.to_json()),
            ValueType::Bool => report.ok(bool::from_node(node, report)).map(Value::from),
            ValueType::Count => report.ok(usize::from_node(node, report)).map(Value::from),
            ValueType::Text(check) => {
                let text = report.ok(String::from_node(node, report))?;
                report.ok(check(&text).map_err(|why| node.span.error(why))).map(|()| text.into())
            }
            ValueType::Word { what, words } => {
                let at = report.ok(decode::word(node, what, words, report))?;
                Some(words[at].into())
            }
            ValueType::Duration { is_positive } => {
                let duration: Result<_, Diagnostic> = match is_positive {
                    true => FromNode::from_node(node, report).map(|PositiveDuration(it)| it),
                    false => FromNode::from_node(node, report),
                };
                report.ok(duration).map(|duration| duration.to_json())
            }
            ValueType::List(item) => {
                let one = |node: &SyntaxNode| {
                    let value = self.value(node, item, title, path)?;
                    if let Some(text) = value.as_str() {
                        self.positions.add(&format!("{path}/{text}"), &node.span, &node.span);
                    }
                    Some(value)
                };
                items(node).iter().map(one).collect()
            }
            ValueType::Map(item) => {
                let entries = report.ok(decode::entries(node))?;
                decode::warn_of_repeats(entries, report);
                Some(self.map(entries, item, path).into())
            }
            ValueType::Arguments(item) => {
                let entries = report.ok(decode::entries(node))?;
                for Entry { key, key_span, node, .. } in entries {
                    self.positions.add(&format!("{path}/{key}"), key_span, &node.span);
                }
                let written = decode::arguments(&Vec::from_iter(entries), report);
                Some(match **item {
                    ValueType::Any => written.into(),
                    _ => self.map(entries, item, path).into(),
                })
            }
            ValueType::Block(keys) => {
                let mut block = Block::new(title, [node], report);
                block.is_written().then(|| self.block(&mut block, keys, path).into())
            }
        }
    }

    fn map(&mut self, entries: &[Entry], item: &ValueType, path: &str) -> Values {
        let one = |Entry { key, node, .. }: &Entry| {
            let value = self.value(node, item, &format!("`{key}`"), &format!("{path}/{key}"))?;
            Some((key.clone(), value))
        };
        entries.iter().filter_map(one).collect()
    }
}

/// Refuses an old key in the file of `task create`, as CTS does. Gives its entries.
pub fn no_longer_supported<'a>(
    block: &mut Block<'a>,
    key: &'static str,
    advice: &str,
) -> Vec<&'a Entry> {
    let entries = block.retire(key);
    for entry in &entries {
        let message = format!("the '{key}' field in the task block is no longer supported");
        block.report.add(entry.key_span.error(message).help(advice));
    }
    entries
}
