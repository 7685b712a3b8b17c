//! Runs a short-lived helper program for its output, within limits of time and size.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

/// Each message continues a sentence that starts with the program's name.
#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("cannot be run: {0}")]
    Io(#[from] io::Error),
    #[error("did not finish in {} seconds", .0.as_secs())]
    TimedOut(Duration),
    #[error("printed more than {0} bytes")]
    TooMuchOutput(u64),
    #[error("failed ({status}){summary}")]
    Failed { status: ExitStatus, summary: String },
}

/// The standard output of a command that succeeds. Past a limit, the command is killed.
pub async fn output(
    mut command: Command,
    time_limit: Duration,
    size_limit: u64,
) -> Result<String, ProcessError> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    crate::process::hide_systemd(&mut command);
    let mut child = command.spawn()?;
    let run = async {
        let (stdout, stderr) = tokio::try_join!(
            read(child.stdout.take(), size_limit),
            read(child.stderr.take(), size_limit)
        )?;
        let status = child.wait().await?;
        if status.success() {
            return Ok(stdout);
        }
        let complaint = if stderr.trim().is_empty() { stdout } else { stderr };
        Err(ProcessError::Failed { status, summary: summary(&complaint) })
    };
    tokio::time::timeout(time_limit, run).await.map_err(|_| ProcessError::TimedOut(time_limit))?
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, limit: u64) -> Result<String, ProcessError> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe
        && pipe.take(limit + 1).read_to_end(&mut bytes).await? as u64 > limit
    {
        return Err(ProcessError::TooMuchOutput(limit));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A program's complaint as the end of one line. Of a long one both ends are kept, since some
/// programs give the cause first and others last.
fn summary(text: &str) -> String {
    const KEPT: usize = 300;
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ").replace(char::is_control, "");
    let head = line.floor_char_boundary(KEPT);
    let tail = line.floor_char_boundary(line.len().saturating_sub(KEPT));
    if line.is_empty() {
        line
    } else if head < tail {
        format!(": {} … {}", &line[..head], &line[tail..])
    } else {
        format!(": {line}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_program_that_hangs_is_given_up_on() {
        let mut command = Command::new("sleep");
        command.arg("600");
        let outcome = output(command, Duration::from_millis(10), 100).await;
        assert!(matches!(outcome, Err(ProcessError::TimedOut(_))), "{outcome:?}");
    }

    #[test]
    fn a_long_complaint_keeps_both_ends_on_one_line() {
        let line = summary(&format!("first\n{}\r\nlast\n", "é".repeat(1000)));
        assert!(line.starts_with(": first é") && line.ends_with("é last"), "{line}");
        assert!(line.len() < 700);
    }
}
