//! The keys of a condition or input that only some catalogs honour. One that is written for a
//! catalog which cannot honour it is an error: ignored, it would widen what a module is given.

use std::sync::LazyLock;

use regex::Regex;

use super::pattern;
use crate::config::Report;
use crate::config::catalog::ChosenCatalog;
use crate::config::decode::unknown;
use crate::config::spec::Location;
use crate::config::syntax::Span;
use crate::task::spec::{InputSpec, QueryOptions, SpecBlock};
use crate::task::{Feed, Objects, Query, StringMap, Subject, Values, filters_by_health};

static COMPARISON: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"Checks\.Status\s*(==|!=)\s*["`]?(\w+)"#).expect("the pattern is valid")
});

/// The options for one catalog.
#[derive(Clone, Default)]
pub struct FeedOptions {
    values: Values,
    /// Each key that is not empty. CTS's own tools write the others out as empty.
    written: Vec<(String, Span)>,
}

impl FeedOptions {
    /// Adds `options`, which replace any of the same name.
    pub fn add(&mut self, options: &QueryOptions, at: &Location) {
        let filter = options.filter.as_ref().and_then(|it| pattern::filter(it, &at.at("filter")));
        let values = QueryOptions { filter, ..options.clone() }.to_values();
        self.written.extend(values.keys().map(|key| (key.clone(), at.at(key).span())));
        self.values.extend(values);
    }

    /// For each catalog, the options of the input and then those of its `from` block.
    pub fn for_each(input: &InputSpec, at: &Location, catalogs: &[ChosenCatalog]) -> Vec<Self> {
        let mut common = Self::default();
        common.add(&input.options, at);
        let mut all = vec![common; catalogs.len()];
        let names = Vec::from_iter(catalogs.iter().map(|catalog| catalog.name));
        for (name, options) in &input.from {
            let at = at.at("from").at(name);
            match names.iter().position(|one| one == name) {
                Some(index) => all[index].add(options, &at),
                None => {
                    let message = format!("`{name}` is not among the catalogs that this reads");
                    at.report.add(unknown(&at.key_span(), message, name, &names));
                }
            }
        }
        all
    }

    /// Consul takes an instance if any one of its checks matches, and its node's check nearly always does.
    pub fn check_health_filter(&self, report: &Report) {
        let filter = self.values.get("filter").and_then(|it| it.as_str());
        let span = self.written.iter().rfind(|(key, _)| key == "filter");
        let Some((filter, (_, span))) = filter.filter(|it| filters_by_health(Some(it))).zip(span)
        else {
            return;
        };
        let comparisons = COMPARISON.captures_iter(filter);
        let (mut wanted, mut unwanted) = (Vec::new(), Vec::new());
        for (_, [operator, status]) in comparisons.map(|it| it.extract()) {
            if operator == "==" { &mut wanted } else { &mut unwanted }.push(status);
        }
        let statuses = ["passing", "warning", "critical"].into_iter().filter(|status| {
            !unwanted.contains(status) && (wanted.is_empty() || wanted.contains(status))
        });
        let warning = span.warning(
            "a filter on `Checks.Status` admits an instance if any one check matches, so also one \
             that is down",
        );
        let statuses = Vec::from_iter(statuses);
        report.add(warning.help(format!(
            "take `Checks.Status` out of the filter, and write `statuses = {statuses:?}`"
        )));
    }

    /// Asks `catalog` for `subject`, narrowed by these options.
    pub fn feed(
        self,
        catalog: &ChosenCatalog,
        kind: &str,
        mut subject: Subject,
        user_meta: StringMap,
        report: &Report,
    ) -> Feed {
        for (key, span) in &self.written {
            report.ok(catalog.must_honour(kind, key, span));
        }
        let options = QueryOptions::from_values(&self.values);
        let QueryOptions { datacenter, namespace, filter, node_meta, .. } = options;
        let objects = Objects {
            label_selector: options.label_selector,
            field_selector: options.field_selector,
            port_name: options.port_name,
            addresses: options.addresses.unwrap_or_default(),
        };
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
