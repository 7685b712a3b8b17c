//! Which users of this machine may change anything while the API has no credential: those who could
//! run code as the daemon anyway.

use std::io;

const ROOT: u32 = 0;

/// `uid` is the client's. An error says why the client is refused, and what to do.
pub fn admit(uid: &io::Result<u32>) -> Result<(), String> {
    judge(uid.as_ref().copied(), rustix::process::geteuid().as_raw())
}

fn judge(caller: Result<u32, &io::Error>, own: u32) -> Result<(), String> {
    const RULE: &str = "without `api_token`, only root and the user that tfsync runs as may change \
                        anything or start a plan";
    const TOKEN: &str = "give the daemon and its clients a token, in TFSYNC_TOKEN";
    match caller {
        Ok(uid) if uid == ROOT || uid == own => Ok(()),
        Ok(uid) => Err(format!(
            "{RULE}; tfsync has the uid {own}, and this request is from uid {uid}. Use sudo, or \
             {TOKEN}"
        )),
        Err(why) => {
            Err(format!("{RULE}, and it is not known whose request this is: {why}. So {TOKEN}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_root_and_the_daemons_own_user_are_admitted() {
        for (caller, own, is_admitted) in
            [(0, 998, true), (998, 998, true), (0, 0, true), (1000, 998, false), (998, 0, false)]
        {
            assert_eq!(judge(Ok(caller), own).is_ok(), is_admitted, "{caller} calls {own}");
        }
        assert!(judge(Ok(1000), 998).unwrap_err().contains("from uid 1000. Use sudo"));
        assert!(
            admit(&Err(io::Error::other("it has hung up"))).unwrap_err().contains("TFSYNC_TOKEN")
        );
    }
}
