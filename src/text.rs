//! Reads text files as people save them: UTF-8 with or without a byte order mark, UTF-16 with one,
//! and either kind of line ending. No more than a stated number of bytes is ever read.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {fault}", path.display())]
pub struct ReadError {
    pub path: PathBuf,
    pub fault: Fault,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is larger than the limit of {0} bytes")]
    TooLarge(u64),
    #[error("line {0} is not text in a known encoding; save the file as UTF-8")]
    Encoding(usize),
}

/// The text of a file of at most `limit` bytes, with no byte order mark and with `\n` for every
/// kind of line end. A lone `\r` counts, or one comment would swallow a whole catalog.
pub fn read(path: &Path, limit: u64) -> Result<String, ReadError> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit {
            return Err(Fault::TooLarge(limit));
        }
        decode(&bytes)
    };
    read().map_err(|fault| ReadError { path: path.to_owned(), fault })
}

fn decode(bytes: &[u8]) -> Result<String, Fault> {
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => str::from_utf8(rest)
            .map_err(|error| fault_after(&rest[..error.valid_up_to()]))?
            .to_owned(),
    };
    // UTF-16 without a mark, and a file that a crash left full of zeros, are both valid UTF-8.
    match text.split_once('\0') {
        Some((before, _)) => Err(fault_after(before.as_bytes())),
        None => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Fault> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::new();
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(decoded.map_err(|_| fault_after(text.as_bytes()))?);
    }
    if odd.is_empty() { Ok(text) } else { Err(fault_after(text.as_bytes())) }
}

fn fault_after(good: &[u8]) -> Fault {
    Fault::Encoding(good.split(|&byte| byte == b'\n').count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_reads_like_a_clean_file() {
        let marked = "\u{feff}é = 1\r\n🙂\r";
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [marked.as_bytes(), &marked.as_bytes()[3..], &little, &big] {
            assert_eq!(decode(bytes).unwrap(), "é = 1\n🙂\n");
        }
    }

    #[test]
    fn other_bytes_are_refused_with_their_line() {
        for bytes in [&b"a\n\xE9"[..], b"a\nb\0", b"\xFF\xFE\n\0a", b"\xFF\xFE\n\0\0\xD8"] {
            assert!(matches!(decode(bytes), Err(Fault::Encoding(2))), "{bytes:?}");
        }
    }

    #[test]
    fn a_file_past_the_limit_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "1234").unwrap();
        assert_eq!(read(file.path(), 4).unwrap(), "1234");
        assert!(matches!(read(file.path(), 3).unwrap_err().fault, Fault::TooLarge(3)));
    }
}
