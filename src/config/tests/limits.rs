//! The limits of `docs/limits.md` that hold for a configuration.

use super::*;

fn numbered(count: usize, each: impl Fn(usize) -> String) -> String {
    (0..count).map(each).collect()
}

fn with_variable(value: &str) -> Result<Loaded, ConfigError> {
    let (config, file) = (task("variable_files = \"v\""), format!("a = {value}\n"));
    load_files(&[("conf/a.hcl", &config), ("v", &file)], &[])
}

#[test]
fn what_is_past_a_limit_is_refused_and_the_limit_is_named() {
    let list = |key| task(&format!("{key} = [{}]", numbered(101, |n| format!("\"p{n}\","))));
    let regexp = |text: String| task(&format!("condition \"services\" {{ regexp = \"{text}\" }}"));
    let cron = format!("{} * * * *", "1,".repeat(512));
    let others = numbered(1001, |n| format!("\"t{n}\","));
    let hosted = |n| format!("host_set = \"s{}\"", n + 1);
    let set = |n| {
        let host = if n < 16 { hosted(n) } else { String::new() };
        format!("machine_set \"s{n}\" {{ module = \"m\" replicas = 1 {host} }}\n")
    };
    for (text, limit) in [
        ("task {}\n".repeat(10_001), "at most 10000 blocks"),
        ("terraform_provider \"p\" {}\n".repeat(10_001), "at most 10000 blocks"),
        (list("providers"), "at most 100 entries in `providers`"),
        (list("variable_files"), "at most 100 entries in `variable_files`"),
        (
            task(&format!("depends_on = [{others}]"))
                + &numbered(1001, |n| format!("task {{ name = \"t{n}\" module = \"m\" }}\n")),
            "more than 1000 tasks",
        ),
        (numbered(17, set), "at most 16 deep"),
        (regexp("[{".repeat(16_385)), "at most 32768 bytes"),
        (regexp("(".repeat(251) + &")".repeat(251)), "nested parentheses/brackets (250)"),
        (task(&format!("condition \"schedule\" {{ cron = \"{cron}\" }}")), "more than 1024 bytes"),
        (format!("driver \"terraform\" {{ version = \"{}\" }}", "1,".repeat(513)), "1024 bytes"),
        (task("timeout = \"2562047h47m16.854775808s\""), "at most 292 years"),
        (task("timeout = 1e300"), "at most 292 years"),
    ] {
        let shown = refusal(&text);
        assert!(shown.contains(limit) && shown.matches("error:").count() == 1, "{limit}\n{shown}");
    }
    loaded(&task("timeout = \"2562047h47m16.854775807s\""));
}

#[test]
fn a_variable_may_be_of_any_width() {
    let object = format!("{{\n{}}}", numbered(50_000, |n| format!("k{n} = 1\n")));
    for value in [object, "1 + ".repeat(50_000) + "1", format!("[1]{}", "[*]".repeat(5000))] {
        with_variable(&value).unwrap_or_else(|error| panic!("{error}"));
    }
}

#[test]
fn a_whole_number_keeps_its_digits_in_hcl_and_in_json() {
    let numbers = "[18446744073709551617, -9223372036854775809, 100000000000000000000]";
    for file in [format!("a = {numbers}"), format!("{{\"a\": {numbers}}}")] {
        let config = task("variable_files = \"v\"");
        let loaded = load_files(&[("conf/a.hcl", &config), ("v", &file)], &[]).unwrap();
        let given = &loaded.config.tasks[0].variables.source("a").unwrap().text;
        assert_eq!(given.replace(' ', ""), numbers.replace(' ', ""), "{file}");
    }
}

#[test]
fn a_directory_with_too_much_in_it_is_refused_unread() {
    for (files, bytes, limit) in [(10_001, 0, "10000 files"), (9, 8 << 20, "64 MiB")] {
        let dir = tempfile::tempdir().unwrap();
        for n in 0..files {
            fs::File::create(dir.path().join(format!("{n}.hcl"))).unwrap().set_len(bytes).unwrap();
        }
        let host = Host { dir: dir.path().to_owned(), env: Default::default(), cores: 1 };
        let shown = load_on(&host, &[".".into()]).err().unwrap().to_string();
        assert!(shown.contains(limit), "{shown}");
    }
}

#[test]
fn what_macos_and_emacs_leave_in_a_directory_is_not_read() {
    let files =
        [("conf/._a.hcl", "\0\x05"), ("conf/.#a.hcl", "me@host"), ("conf/.a.hcl", "port=1")];
    assert_eq!(load_files(&files, &[]).unwrap().config.api.port, 1);
}

#[test]
fn no_file_floods_the_log() {
    assert!(refusal(&"x = 1\n".repeat(5000)).ends_with("and at least 50 more"));
    let shown = warnings(&"port = 1\n".repeat(5000));
    assert!(shown.lines().count() == 1001 && shown.ends_with("only 1000 warnings are shown\n"));
    assert!(refusal(&format!("{} = 1", "é".repeat(50_000))).len() < 3000);
    // Too far along its line to be quoted.
    let shown = refusal(&format!("{}port = x", " ".repeat(20_000)));
    assert!(shown.contains("a.hcl:1:20008") && !shown.contains("port"), "{shown}");
}
