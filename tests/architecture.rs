//! The modules of `src/` depend on each other as `docs/architecture.md` says: one way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

#[test]
fn a_module_uses_only_those_that_come_before_it() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = std::fs::read_to_string(repository.join("docs/architecture.md")).unwrap();
    let layers = page.split("## Layers").nth(1).unwrap().split("```").nth(1).unwrap();
    let order = Vec::from_iter(layers.split_whitespace());
    let rank = |name: &str| {
        let rank = order.iter().position(|it| *it == name);
        rank.unwrap_or_else(|| panic!("the layers lack `{name}`"))
    };

    let (used, grouped) =
        (Regex::new(r"\bcrate::(\w+)").unwrap(), Regex::new(r"\bcrate::\{([^}]*)").unwrap());
    let mut uses = 0;
    for file in WalkDir::new(repository.join("src")).into_iter().map(Result::unwrap) {
        let path = file.path().strip_prefix(repository.join("src")).unwrap().with_extension("");
        let mut parts = path.iter().map(|part| part.to_str().unwrap());
        let Some(module) = parts.next().filter(|_| file.file_type().is_file()) else { continue };
        if ["lib", "main"].contains(&module) || parts.any(|part| part == "tests") {
            continue;
        }
        let text = std::fs::read_to_string(file.path()).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lists = used.captures_iter(code).chain(grouped.captures_iter(code));
        for name in lists.flat_map(|found| found.get(1).unwrap().as_str().split(',')) {
            assert!(rank(name.trim()) <= rank(module), "{} uses `{name}`", path.display());
            uses += 1;
        }
    }
    assert_ne!(uses, 0);
}

#[test]
fn the_files_of_the_api_and_the_command_line_import_each_other_one_way() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for directory in ["api", "cli"] {
        let entries = WalkDir::new(source.join(directory)).into_iter().map(Result::unwrap);
        let files = entries.filter(|entry| entry.file_type().is_file()).filter_map(|file| {
            let path = file.path().strip_prefix(&source).unwrap().with_extension("");
            let module = path.to_str().unwrap().trim_end_matches("/mod").replace('/', "::");
            let is_test = module.split("::").any(|part| part == "tests");
            (!is_test).then(|| (module, std::fs::read_to_string(file.path()).unwrap()))
        });
        let graph = import_graph(&files.collect());
        assert!(!graph[directory].is_empty());
        if let Some(cycle) = find_cycle(&graph) {
            panic!("these files import each other: {cycle}; move what they share to a new file");
        }
    }
}

#[test]
fn a_cycle_is_found_however_its_imports_are_written() {
    let cycle = |code_of_c: &str| {
        let files = [
            ("a", "mod b;\npub mod c;\npub struct Shared;"),
            ("a::b", "use super::c::C;"),
            ("a::c", code_of_c),
        ];
        find_cycle(&import_graph(&files.map(|(name, code)| (name.into(), code.into())).into()))
    };
    for (code, expected) in [
        ("use crate::other::b::B; // super::b", None),
        ("#[cfg(test)]\nmod tests {\n    use super::b;\n}", None),
        ("use super::Shared;", Some("a -> a::b -> a::c -> a")),
        ("use super::*;", Some("a -> a::b -> a::c -> a")),
        ("use super::b::B;", Some("a::b -> a::c -> a::b")),
        ("use crate::{x::{Y, Z}, a::{\n    b::{self, B},\n}};", Some("a::b -> a::c -> a::b")),
        ("fn f() { crate::a::b::g() }", Some("a::b -> a::c -> a::b")),
    ] {
        assert_eq!(cycle(code).as_deref(), expected, "{code}");
    }
}

#[test]
fn no_two_types_share_a_name() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let definition = Regex::new(r"(?m)^(?:pub\S* )?(?:struct|enum|trait|type) (\w+)").unwrap();
    let mut files_by_name = BTreeMap::<String, Vec<_>>::new();
    let entries = WalkDir::new(source).into_iter().map(Result::unwrap);
    for file in entries.filter(|entry| entry.file_type().is_file()) {
        for found in definition.captures_iter(&std::fs::read_to_string(file.path()).unwrap()) {
            files_by_name.entry(found[1].to_owned()).or_default().push(file.path().to_owned());
        }
    }
    assert!(files_by_name.contains_key("Task"));
    files_by_name.retain(|_, files| files.len() > 1);
    assert!(files_by_name.is_empty(), "{files_by_name:#?}");
}

/// From each file to those that it declares as modules or names in a path, all by module path.
type ImportGraph = BTreeMap<String, BTreeSet<String>>;

fn import_graph(files: &BTreeMap<String, String>) -> ImportGraph {
    let comment = Regex::new(r"(?m)(^|\s)//.*").unwrap();
    let declaration = Regex::new(r"\bmod (\w+);").unwrap();
    let innermost_group = Regex::new(r"((?:\w+::)+)\{([^{}]*)\}").unwrap();
    let path = Regex::new(r"\b(?:crate|super|self)(?:::[\w*]+)+").unwrap();
    let imports = |module: &String, text: &str| {
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let mut code = comment.replace_all(code, "").into_owned();
        // `a::{b, c}` becomes `a::b, a::c`.
        while let Some(group) = innermost_group.captures(&code) {
            let items = group[2].split(',').map(str::trim).filter(|item| !item.is_empty());
            let paths = Vec::from_iter(items.map(|item| format!("{}{item}", &group[1])));
            code.replace_range(group.get(0).unwrap().range(), &paths.join(", "));
        }
        let children = declaration.captures_iter(&code).map(|it| format!("self::{}", &it[1]));
        let paths = path.find_iter(&code).map(|it| it.as_str().to_owned()).chain(children);
        let defining_file = |path: String| {
            let mut parts = Vec::from_iter(module.split("::"));
            for part in path.split("::") {
                match part {
                    "crate" => parts.clear(),
                    "super" => _ = parts.pop(),
                    "self" => {}
                    name => parts.push(name),
                }
            }
            let mut prefixes = (1..=parts.len()).rev().map(|length| parts[..length].join("::"));
            prefixes.find(|prefix| files.contains_key(prefix))
        };
        paths.filter_map(defining_file).filter(|file| file != module).collect()
    };
    files.iter().map(|(module, text)| (module.clone(), imports(module, text))).collect()
}

/// One cycle, as in `a -> b -> a`.
fn find_cycle(graph: &ImportGraph) -> Option<String> {
    // A file that imports none of the remaining files is on no cycle.
    let mut remaining = BTreeSet::from_iter(graph.keys());
    let is_leaf = |file: &String, remaining: &BTreeSet<&String>| {
        graph[file].iter().all(|import| !remaining.contains(import))
    };
    while let Some(leaf) = remaining.iter().copied().find(|file| is_leaf(file, &remaining)) {
        remaining.remove(leaf);
    }
    let mut trail = vec![remaining.first()?.as_str()];
    loop {
        let mut imports = graph[*trail.last()?].iter();
        let next = imports.find(|import| remaining.contains(import))?.as_str();
        let start = trail.iter().position(|file| *file == next);
        trail.push(next);
        if let Some(start) = start {
            return Some(trail[start..].join(" -> "));
        }
    }
}
