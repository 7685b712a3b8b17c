//! The modules of `src/` depend on each other as `docs/architecture.md` says: one way.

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
