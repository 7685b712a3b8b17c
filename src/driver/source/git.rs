//! Module sources in Git, whose branch or tag can come to stand for another commit.

const PREFIXES: [&str; 4] = ["git::", "git@", "github.com/", "bitbucket.org/"];

/// Whether it is in Git, and names no commit.
pub fn follows_a_ref(source: &str) -> bool {
    let is_commit = |name: &str| name.len() >= 40 && name.bytes().all(|it| it.is_ascii_hexdigit());
    PREFIXES.iter().any(|prefix| source.starts_with(prefix))
        && !parameters(source).any(|it| it.strip_prefix("ref=").is_some_and(is_commit))
}

/// The same source at one commit. A shallow clone cannot be made of a commit, so `depth` goes.
pub fn at_commit(source: &str, commit: &str) -> String {
    let kept = parameters(source).filter(|it| !it.starts_with("ref=") && !it.starts_with("depth="));
    let kept = String::from_iter(kept.flat_map(|parameter| [parameter, "&"]));
    format!("{}?{kept}ref={commit}", source.split('?').next().unwrap_or(source))
}

fn parameters(source: &str) -> impl Iterator<Item = &str> {
    source.split_once('?').into_iter().flat_map(|(_, query)| query.split_terminator('&'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_at_a_commit_keeps_all_but_its_ref_and_no_longer_moves() {
        let commit = "a".repeat(40);
        for (source, start) in [
            ("github.com/o/r", "github.com/o/r?"),
            (
                "git::ssh://h/r.git//lb?depth=1&ref=main&sshkey=k",
                "git::ssh://h/r.git//lb?sshkey=k&",
            ),
        ] {
            assert_eq!(at_commit(source, &commit), format!("{start}ref={commit}"));
            assert!(follows_a_ref(source) && !follows_a_ref(&at_commit(source, &commit)));
        }
        assert!(!follows_a_ref("./git::x") && !follows_a_ref("hashicorp/consul/aws"));
    }
}
