//! What a firewall's answers mean. A commit has succeeded only when the firewall says so.

use roxmltree::{Document, Node};

/// The most XML nodes in an answer. The parser recurses, so this bounds its depth too.
const MAX_NODES: u32 = 2000;
const REPEATED_CODE: &str = "13";

/// The firewall's answer to a request for a commit.
#[derive(Debug, PartialEq)]
pub enum Commit {
    Job(String),
    /// There are no changes.
    Needless,
    /// There are no changes since the previous commit, which may have failed or may still be running.
    Repeated,
}

impl Commit {
    pub fn of(answer: &str) -> Result<Self, String> {
        let document = parse(answer)?;
        let said = words(document.root_element());
        if document.root_element().attribute("code") == Some(REPEATED_CODE)
            || said.contains("The result of this commit would be the same")
        {
            return Ok(Self::Repeated);
        }
        match text(&success(answer)?, "job") {
            Some(id) => Ok(Self::Job(id)),
            None if said.to_lowercase().contains("no changes to commit") => Ok(Self::Needless),
            None => Err(format!("the firewall started no job, and said: {said:?}")),
        }
    }
}

/// The id of the newest commit in a list of jobs, if it is that of `user`.
pub fn last_commit(answer: &str, user: &str) -> Result<Option<String>, String> {
    // The whole list can have too many nodes, so it is parsed one job at a time.
    let (start, end) = match answer.find("<job>").zip(answer.rfind("</job>")) {
        Some((start, end)) if start < end => (start, end + "</job>".len()),
        _ => (0, 0),
    };
    success(&[&answer[..start], &answer[end..]].concat())?;
    let mut commits = Vec::new();
    for job in answer[start..end].split_inclusive("</job>") {
        let job = format!("<response>{job}</response>");
        let job = parse(&job)?;
        if text(&job, "type").as_deref() == Some("Commit") {
            let id = text(&job, "id").and_then(|id| id.parse::<u64>().ok());
            commits.push((id.ok_or("the firewall lists a commit with no id")?, text(&job, "user")));
        }
    }
    let own = commits.into_iter().max().filter(|(_, by)| by.as_ref().is_none_or(|by| by == user));
    Ok(own.map(|(id, _)| id.to_string()))
}

/// A job that has ended with any result but `OK` is an error.
pub fn has_ended(answer: &str, id: &str) -> Result<bool, String> {
    let answer = success(answer)?;
    let job = answer.descendants().find(|node| node.has_tag_name("job"));
    let job = job.ok_or_else(|| format!("the firewall does not know job {id}"))?;
    let field = |name| job.children().find(|node| node.has_tag_name(name)).map(words);
    let [result, status, progress, details] =
        ["result", "status", "progress", "details"].map(|name| field(name).unwrap_or_default());
    // Some versions put the time of the end in `progress`.
    let is_over = status == "FIN" || progress == "100";
    match result.as_str() {
        "FAIL" => Err(format!("job {id}: {details}")),
        "PEND" => Ok(false),
        "OK" => Ok(is_over),
        _ if is_over => Err(format!("job {id} has ended with the result {result:?}: {details}")),
        _ => Ok(false),
    }
}

pub fn parse(answer: &str) -> Result<Document<'_>, String> {
    let options = roxmltree::ParsingOptions { nodes_limit: MAX_NODES, ..Default::default() };
    let document = Document::parse_with_options(answer.trim_start(), options).ok();
    let document = document.filter(|document| document.root_element().has_tag_name("response"));
    document.ok_or_else(|| "the answer is not one of the PAN-OS XML API".into())
}

pub fn success(answer: &str) -> Result<Document<'_>, String> {
    let document = parse(answer)?;
    match document.root_element().attribute("status") {
        Some("success") => Ok(document),
        _ => Err(format!("the firewall refused: {}", words(document.root_element()))),
    }
}

pub fn text(document: &Document, tag: &str) -> Option<String> {
    let node = document.descendants().find(|node| node.has_tag_name(tag));
    node.map(words).filter(|text| !text.is_empty())
}

/// All the text in an element, on one line.
fn words(node: Node) -> String {
    let texts = node.descendants().filter(|node| node.is_text()).filter_map(|node| node.text());
    Vec::from_iter(texts.flat_map(str::split_whitespace)).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(code: u8, body: &str) -> String {
        format!(r#"<response status="success" code="{code}">{body}</response>"#)
    }

    #[test]
    fn a_commit_without_a_job_is_done_only_if_the_firewall_says_that_none_is_needed() {
        let of = |code, body| Commit::of(&answer(code, body));
        assert_eq!(of(19, "<result><job>4</job></result>"), Ok(Commit::Job("4".into())));
        assert_eq!(of(19, "<msg>There are no changes to commit.</msg>"), Ok(Commit::Needless));
        assert_eq!(of(13, ""), Ok(Commit::Repeated));
        assert!(
            of(19, "<msg>Another commit is in progress</msg>").unwrap_err().contains("Another")
        );
        assert!(of(19, "").is_err());
    }

    #[test]
    fn a_job_has_succeeded_only_with_the_result_ok() {
        let ended =
            |fields: &str| has_ended(&answer(19, &format!("<job>{fields}</job>")), "4").ok();
        assert_eq!(ended("<status>FIN</status><result>OK</result>"), Some(true));
        assert_eq!(ended("<progress>100</progress><result>PEND</result>"), Some(false));
        assert_eq!(ended("<status>ACT</status>"), Some(false));
        assert_eq!(ended("<status>FIN</status><result>CANCELLED</result>"), None);
        assert_eq!(ended("<progress>100</progress>"), None);
    }

    #[test]
    fn the_last_commit_is_found_in_a_long_list_unless_it_is_somebody_elses() {
        let job = |id, kind, user| {
            format!("<job><id>{id}</id><type>{kind}</type><user>{user}</user></job>\n")
        };
        let mut jobs = job(9, "Commit", "other") + &job(10, "Commit", "me");
        jobs.extend((11..1000).map(|id| job(id, "Downld", "other")));
        let list = answer(19, &format!("<result>{jobs}</result>"));
        assert_eq!(last_commit(&list, "me"), Ok(Some("10".into())));
        assert_eq!(last_commit(&list, "other"), Ok(None));
        assert_eq!(last_commit(&answer(19, "<result/>"), "me"), Ok(None));
        assert!(last_commit(r#"<response status="error"/>"#, "me").is_err());
    }
}
