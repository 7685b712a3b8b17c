//! Reads files of tokens, keys and certificates as editors and shells save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::NetError;

/// Room for a bundle of every public authority.
const LIMIT: u64 = 8 << 20;

/// The text of a file that is ASCII by nature, so that dropping all other bytes and NULs undoes a
/// byte order mark and UTF-16 alike.
pub fn read_text(path: &Path) -> Result<String, NetError> {
    let unreadable = |why: String| NetError(format!("cannot read {}: {why}", path.display()));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(error.to_string()))?;
    if bytes.len() as u64 > LIMIT {
        return Err(unreadable(format!("it is longer than the limit of {LIMIT} bytes")));
    }
    Ok(bytes.into_iter().filter(|byte| (1..128).contains(byte)).map(char::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_and_utf_16_read_like_plain_text() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for saved in [&b"ab"[..], b"\xef\xbb\xbfab", b"\xff\xfea\0b\0", b"\xfe\xff\0a\0b"] {
            std::fs::write(&file, saved).unwrap();
            assert_eq!(read_text(file.path()).unwrap(), "ab");
        }
    }
}
