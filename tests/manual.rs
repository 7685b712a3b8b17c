//! The manual is true: its examples are valid, its links lead somewhere, and its steps give the
//! output that it shows. `CONTRIBUTING.md` says what each kind of fence means.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use walkdir::WalkDir;

use crate::support::{Outcome, Signal, World, tools, until};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// What a line `# …` in a task stands for.
const REST_OF_A_TASK: &str = r#"name = "example"
module = "./module"
condition "services" { names = ["web"] }"#;

/// Where a page's steps are taken, since a world's own directory is not empty.
const PROJECT: &str = "project";

struct Page {
    path: PathBuf,
    /// The lines outside fences.
    prose: String,
    blocks: Vec<Block>,
}

struct Block {
    /// The file and line, for messages.
    place: String,
    /// What follows the opening backticks.
    fence: String,
    text: String,
}

impl Page {
    fn read(path: &Path) -> Self {
        let (mut prose, mut blocks) = (String::new(), Vec::new());
        let mut open: Option<Block> = None;
        for (index, line) in fs::read_to_string(path).unwrap().lines().enumerate() {
            if let Some(fence) = line.trim().strip_prefix("```") {
                if let Some(block) = open.take() {
                    blocks.push(block);
                } else {
                    let place = format!("{}:{}", path.display(), index + 1);
                    open = Some(Block { place, fence: fence.to_owned(), text: String::new() });
                }
            } else {
                let text = open.as_mut().map_or(&mut prose, |block| &mut block.text);
                text.push_str(line);
                text.push('\n');
            }
        }
        assert!(open.is_none(), "{} leaves a fence open", path.display());
        Self { path: path.to_owned(), prose, blocks }
    }

    fn all() -> Vec<Self> {
        let parts = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs", "examples", "modules"];
        // Terraform's downloads, in an example that has been run, are not ours.
        let walks = parts.iter().flat_map(|part| {
            let walk = WalkDir::new(Path::new(REPOSITORY).join(part)).into_iter();
            walk.filter_entry(|entry| entry.file_name() != "sync-tasks")
        });
        let paths = walks.map(|entry| entry.unwrap().into_path());
        paths.filter(|path| is_markdown(path)).map(|path| Self::read(&path)).collect()
    }

    /// As GitHub makes them of the headings.
    fn anchors(&self) -> Vec<String> {
        let headings = self.prose.lines().filter(|line| line.starts_with('#'));
        let anchor = |heading: &str| {
            let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
        };
        headings.map(anchor).collect()
    }
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

#[test]
fn every_link_leads_to_a_file_and_heading_and_the_readme_lists_every_page() {
    let link = Regex::new(r"\]\(([^)#\s]*)(?:#([^)\s]*))?\)").unwrap();
    let readme = fs::read_to_string(Path::new(REPOSITORY).join("README.md")).unwrap();
    let mut faults = Vec::new();
    for page in Page::all() {
        let name = page.path.strip_prefix(REPOSITORY).unwrap().to_str().unwrap();
        if name.starts_with("docs/") && !readme.contains(&format!("]({name})")) {
            faults.push(format!("README.md does not list {name}"));
        }
        for found in link.captures_iter(&page.prose).filter(|found| !found[1].contains("://")) {
            let target = match &found[1] {
                "" => page.path.clone(),
                file => page.path.parent().unwrap().join(file),
            };
            let has = |anchor: &str| Page::read(&target).anchors().iter().any(|it| it == anchor);
            if !target.exists() || found.get(2).is_some_and(|anchor| !has(anchor.as_str())) {
                faults.push(format!("{name} has the broken link {}", &found[0]));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_example_is_valid() {
    let world = World::new();
    // The manual keeps these out of its files.
    world.set_env("TFSYNC_TOKEN", "api-token");
    world.set_env("TFC_TOKEN", "hcp-token");
    let mut faults = Vec::new();
    for block in Page::all().into_iter().flat_map(|page| page.blocks) {
        if let Some(fault) = fault_in(&block, &world) {
            faults.push(format!("{}: {fault}", block.place));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn fault_in(Block { fence, text, .. }: &Block, world: &World) -> Option<String> {
    static GRANT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\b(policy|capabilities) +=").unwrap());
    let syntax = || hcl::parse(text).err().map(|error| error.to_string());
    match fence.as_str() {
        "hcl" if GRANT.is_match(text) => syntax(),
        "hcl" => {
            world.write("tfsync.hcl", text.replace("# …", REST_OF_A_TASK));
            let outcome = world.run(&["validate"]);
            let output = outcome.output();
            // An example's module and files need not exist, but it may use nothing that is deprecated.
            let is_missing = |line: &str| {
                ["no directory", "No such file", "cannot find"].iter().any(|it| line.contains(it))
            };
            let warns = |line: &str| line.starts_with("warning") && !is_missing(line);
            (outcome.code != 0 || output.lines().any(warns)).then_some(output)
        }
        "hcl catalog" => {
            world.write("catalog.hcl", text);
            let catalog = r#"catalog "file" { path = "catalog.hcl" }"#;
            world.write("tfsync.hcl", format!("{catalog}\ntask {{\n{REST_OF_A_TASK}\n}}\n"));
            let outcome = world.run(&["catalog", "export"]);
            (outcome.code != 0).then_some(outcome.stderr)
        }
        "terraform" => syntax(),
        "json" => serde_json::from_str::<serde_json::Value>(text).err().map(|it| it.to_string()),
        "" if text.lines().any(|line| line.ends_with('{')) => Some("name its language".to_owned()),
        // Steps, which the next test takes; and what is neither configuration nor a step.
        _ if is_step(fence) => None,
        "" | "text" | "sh" | "ini" | "yaml" | "dockerfile" => None,
        other => Some(format!("nothing checks a fence `{other}`")),
    }
}

fn is_step(fence: &str) -> bool {
    fence == "console" || fence.starts_with("diff ")
}

#[test]
fn the_steps_of_the_tutorial_and_the_guides_give_the_output_that_they_show() {
    let mut pages = Page::all();
    pages.retain(|page| page.blocks.iter().any(|block| is_step(&block.fence)));
    assert!(pages.iter().any(|page| page.path.ends_with("docs/tutorial.md")));
    for page in &pages {
        follow(page);
    }
}

/// Does as a reader would, who answers `yes` and gives `tfsync start` a terminal of its own.
fn follow(page: &Page) {
    let world = World::new();
    for dir in ["bin", PROJECT] {
        fs::create_dir(world.path(dir)).unwrap();
    }
    symlink(world.tfsync(&[]).get_program(), world.path("bin/tfsync")).unwrap();
    let (bin, terraform) = (world.path("bin"), tools::TERRAFORM.dir());
    world.set_env("PATH", format!("{}:{}:/usr/bin:/bin", bin.display(), terraform.display()));
    let port = world.port("api");
    world.set_env("CTS_ADDRESS", format!("http://127.0.0.1:{port}"));
    world.write("port.hcl", format!("port = {port}\n"));

    let (mut daemon, mut logged) = (None, String::new());
    let mut expect_log = |shown: &str, place: &str| {
        logged.push_str(&format!("…{shown}…"));
        let what = format!("the daemon logs what {place} shows");
        until(&what, || shows(&logged, &world.read("tfsync.log")));
    };
    for Block { place, fence, text } in page.blocks.iter().filter(|block| is_step(&block.fence)) {
        if let Some(file) = fence.strip_prefix("diff ") {
            edit(&world, &Path::new(PROJECT).join(file), text, place);
            continue;
        }
        let Some(steps) = text.strip_prefix("$ ") else {
            expect_log(text, place);
            continue;
        };
        for step in steps.split("\n$ ") {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            if command == "tfsync start" {
                let args = ["start", "-config-file=tfsync.hcl", "-config-file=../port.hcl"];
                let mut start = world.tfsync(&args);
                daemon = Some(world.spawn("tfsync", start.current_dir(world.path(PROJECT))));
                expect_log(shown, place);
                continue;
            }
            let mut shell = world.command("sh");
            shell.current_dir(world.path(PROJECT)).arg("-c").arg(format!("{command} 2>&1"));
            let Outcome { code, stdout, .. } = Outcome::with_stdin(&mut shell, "yes\n");
            let is_right = (code != 0) == (shown.contains("Error:") || shown.contains("[ERROR]"))
                && (shown.trim().is_empty() || shows(shown, &stdout));
            assert!(is_right, "{place}: `{command}` exits with {code}, and prints:\n{stdout}");
        }
    }
    if let Some(mut daemon) = daemon {
        daemon.signal(Signal::INT);
        assert_eq!(daemon.wait(), 0);
    }
}

fn edit(world: &World, file: &Path, diff: &str, place: &str) {
    let side = |other: char| -> String {
        let lines = diff.lines().filter(|line| !line.starts_with(other));
        lines.flat_map(|line| [line.get(1..).unwrap_or_default(), "\n"]).collect()
    };
    let (text, old, new) = (world.read(file), side('+'), side('-'));
    assert_eq!(text.matches(&old).count(), 1, "{place} does not fit one place in:\n{text}");
    world.write(file, text.replace(&old, &new));
}

/// Whether `output` is what is `shown`, but for times, ids, white space and what `…` leaves out.
fn shows(shown: &str, output: &str) -> bool {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\d{4}-\d\d-\d\dT[\d:.+Z-]*[\dZ]|duration=\S+|[0-9a-f-]{36}|\s+").unwrap()
    });
    let [shown, output] = [shown, output].map(|text| VARYING.replace_all(text, "").into_owned());
    let pattern = Vec::from_iter(shown.split('…').map(regex::escape)).join(".*");
    Regex::new(&format!("^{pattern}$")).unwrap().is_match(&output)
}
