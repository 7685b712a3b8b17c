//! The keys of a condition or input that only some catalogs honour. One that is written for a
//! catalog which cannot honour it is an error: ignored, it would widen what a module is given.

use super::pattern::Filter;
use crate::config::Report;
use crate::config::catalog::Chosen;
use crate::config::decode::{Block, Keyword, Spanned, unknown};
use crate::config::syntax::Span;
use crate::task::{Addresses, Feed, Objects, Query, StringMap, Subject};

impl Keyword for Addresses {
    const WHAT: &str = "kind of address";
    const WORDS: &[(&str, Self)] = &[
        ("pod", Self::Pods),
        ("node_port", Self::NodePorts),
        ("load_balancer", Self::LoadBalancers),
    ];
}

#[derive(Clone, Default)]
pub struct Options {
    datacenter: Option<String>,
    namespace: Option<String>,
    filter: Option<String>,
    node_meta: StringMap,
    objects: Objects,
    /// Each key that says something. CTS's own tools write the others out as empty.
    written: Vec<(&'static str, Span)>,
}

impl Options {
    /// Those of a block of this `kind`, over `self`.
    pub fn read(mut self, block: &mut Block, kind: &str) -> Self {
        let mut written = Vec::new();
        let mut text = |key, wanted: bool, setting: &mut Option<String>| {
            let found = wanted.then(|| block.get::<Spanned<String>>(key)).flatten();
            if let Some(Spanned { value, span }) = found.filter(|it| !it.value.is_empty()) {
                *setting = Some(value);
                written.push((key, span));
            }
        };
        text("datacenter", true, &mut self.datacenter);
        text("namespace", true, &mut self.namespace);
        text("label_selector", true, &mut self.objects.label_selector);
        text("field_selector", true, &mut self.objects.field_selector);
        text("port_name", kind == "services", &mut self.objects.port_name);
        if kind == "services"
            && let Some(Spanned { value, span }) = block.get("addresses")
        {
            self.objects.addresses = value;
            written.push(("addresses", span));
        }
        if matches!(kind, "services" | "nodes")
            && let Some(Spanned { value: Filter(filter), span }) = block.get("filter")
            && !filter.is_empty()
        {
            self.filter = Some(filter);
            written.push(("filter", span));
        }
        if matches!(kind, "catalog-services" | "nodes")
            && let Some(Spanned { value, span }) = block.get::<Spanned<StringMap>>("node_meta")
            && !value.is_empty()
        {
            self.node_meta = value;
            written.push(("node_meta", span));
        }
        self.written.append(&mut written);
        self
    }

    /// For each catalog, those of `block` and then those of its `from` block in there.
    pub fn for_each(block: &mut Block, kind: &str, catalogs: &[Chosen]) -> Vec<Self> {
        let mut all = vec![Self::default().read(block, kind); catalogs.len()];
        let names = Vec::from_iter(catalogs.iter().map(|catalog| catalog.name));
        for label in block.labelled("from") {
            let name = label.key.as_str();
            let Some(at) = names.iter().position(|one| *one == name) else {
                let message = format!("`{name}` is not among the catalogs that this reads");
                block.report.add(unknown(&label.key_span, message, name, &names));
                continue;
            };
            let mut own = Block::new(&format!("`from \"{name}\"`"), [&label.node], block.report);
            all[at] = std::mem::take(&mut all[at]).read(&mut own, kind);
        }
        all
    }

    /// Asks `catalog` for `subject`, narrowed by these options.
    pub fn feed(
        self,
        catalog: &Chosen,
        kind: &str,
        mut subject: Subject,
        user_meta: StringMap,
        report: &Report,
    ) -> Feed {
        let Self { datacenter, namespace, filter, node_meta, objects, written } = self;
        for (key, span) in &written {
            report.ok(catalog.must_honour(kind, key, span));
        }
        if let Subject::Services { filter: own, .. } | Subject::Nodes { filter: own, .. } =
            &mut subject
        {
            *own = filter;
        }
        if let Subject::CatalogServices { node_meta: own, .. }
        | Subject::Nodes { node_meta: own, .. } = &mut subject
        {
            *own = node_meta;
        }
        let query = Query { datacenter, namespace, objects, ..Query::new(catalog.name, subject) };
        Feed { query, user_meta, key_suffix: catalog.key_suffix.clone() }
    }
}
