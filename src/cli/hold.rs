//! Approving what a guard holds, of a task or of a machine set. A hold is approved by the id that
//! was shown, so one that replaces it never goes ahead unseen.

use reqwest::Method;
use serde_json::json;

use super::client::{ApiClient, ClientError};
use super::dialogue::{ApprovalFlags, Problem, UnableTo, Viewer, connect, detail, heading};
use crate::api::ErrorCode;
use crate::task::TaskName;

pub trait Approvable: Sized {
    /// The kind of thing that is held, capitalised to start a sentence.
    const SUBJECT: &str;
    /// The route of all such subjects.
    const ROUTE: &str;
    /// What has become of a hold when the daemon answers its approval.
    const OUTCOME: &str;

    async fn current(client: &ApiClient, name: &TaskName, action: &str) -> Result<Self, Problem>;
    fn id(&self) -> &str;
    fn reason(&self) -> &str;
    /// All that a person must see to decide.
    fn details(&self) -> String;
}

pub async fn approve<H: Approvable>(
    name: &TaskName,
    id: Option<&str>,
    approval: ApprovalFlags,
    viewer: &Viewer,
) -> Result<(), Problem> {
    if viewer.json && !approval.auto_approve {
        return Err(Problem::usage("-json leaves no room for a prompt", "Add -auto-approve."));
    }
    let (client, action) = (connect(&viewer.connection)?, format!("approve '{name}'"));
    let path = format!("{}/{name}/approve", H::ROUTE);
    // With `-auto-approve` or `-id`, a hold that replaces the first one is not offered.
    let may_go_on = id.is_none() && !approval.auto_approve;
    let mut hold = H::current(&client, name, &action).await?;
    let mut meant = id.unwrap_or(hold.id()).to_owned();
    loop {
        let replaced = (hold.id() != meant).then(|| {
            format!("Hold {meant} is not the current one, and was not applied. It has been replaced by {}.", hold.id())
        });
        if !viewer.json {
            replaced.iter().for_each(|news| heading(&format!("{news}\n")));
            heading(&format!("{} '{name}' is held: {}", H::SUBJECT, hold.reason()));
            detail(&format!("{}\n\n", hold.details()));
        }
        if let (Some(news), false) = (replaced, may_go_on) {
            return Err(news).unable_to(&action);
        }
        let question = format!("Do you want to perform these actions for '{name}'?");
        if !approval
            .ask("Approving the hold will perform the actions described above.", &question)?
        {
            heading(&format!("{} '{name}' stays held", H::SUBJECT));
            return Ok(());
        }
        meant = hold.id().to_owned();
        match client.call(Method::POST, &path, Some(&json!({"id": meant}))).await {
            Err(
                refusal @ ClientError::Refused {
                    code: ErrorCode::Conflict | ErrorCode::RunHeld,
                    ..
                },
            ) => {
                hold = H::current(&client, name, &action).await?;
                if hold.id() == meant {
                    return Err(refusal).unable_to(&action);
                }
            }
            answer => {
                let outcome = format!("==> Hold {meant} {}", H::OUTCOME);
                viewer.show(&answer.unable_to(&action)?, &outcome);
                return Ok(());
            }
        }
    }
}
