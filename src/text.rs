//! Reads text files as people save them: UTF-8 with or without a byte order mark, UTF-16 with one,
//! and either kind of line ending. No more than a stated number of bytes is ever read.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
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
    #[error("it is a pipe, and nothing was written to it")]
    IdlePipe,
}

/// The text of a file of at most `limit` bytes, with no byte order mark and with `\n` for every
/// kind of line end. A lone `\r` counts, or one comment would swallow a whole catalog.
pub fn read(path: &Path, limit: u64) -> Result<String, ReadError> {
    read_as(path, limit, "\n")
}

/// As `read`, but a CRLF stays one.
pub fn read_with_crlf(path: &Path, limit: u64) -> Result<String, ReadError> {
    read_as(path, limit, "\r\n")
}

fn read_as(path: &Path, limit: u64, crlf: &str) -> Result<String, ReadError> {
    let read = || {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        (&file).take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
        // Also one that was read before a reload, which must not pass for an empty file.
        if bytes.is_empty() && file.metadata()?.file_type().is_fifo() {
            return Err(Fault::IdlePipe);
        }
        if bytes.len() as u64 > limit {
            return Err(Fault::TooLarge(limit));
        }
        decode(&bytes, crlf)
    };
    read().map_err(|fault| ReadError { path: path.to_owned(), fault })
}

fn decode(bytes: &[u8], crlf: &str) -> Result<String, Fault> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = Vec::from_iter(text.split("\r\n").map(|it| it.replace('\r', "\n"))).join(crlf);
    // UTF-16 without a mark, and a file that a crash left full of zeros, are both valid UTF-8.
    let bad = if is_malformed { char::REPLACEMENT_CHARACTER } else { '\0' };
    match text.find(bad) {
        Some(at) => Err(Fault::Encoding(text[..at].split('\n').count())),
        None => Ok(text),
    }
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
            assert_eq!(decode(bytes, "\n").unwrap(), "é = 1\n🙂\n");
        }
    }

    #[test]
    fn other_bytes_are_refused_with_their_line() {
        for bytes in [&b"a\n\xE9"[..], b"a\nb\0", b"\xFF\xFE\n\0a", b"\xFF\xFE\n\0\0\xD8"] {
            assert!(matches!(decode(bytes, "\n"), Err(Fault::Encoding(2))), "{bytes:?}");
        }
    }

    #[test]
    fn a_file_past_the_limit_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "1234").unwrap();
        assert_eq!(read(file.path(), 4).unwrap(), "1234");
        assert!(matches!(read(file.path(), 3).unwrap_err().fault, Fault::TooLarge(3)));
        assert!(matches!(read(Path::new("/dev/zero"), 3).unwrap_err().fault, Fault::TooLarge(3)));
    }

    #[test]
    fn a_pipe_is_read_when_its_writer_comes_and_refused_if_it_stays_empty() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("pipe");
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        let pass = |text: &str| {
            std::thread::scope(|scope| {
                scope.spawn(|| std::fs::write(&path, text).unwrap());
                read(&path, 9)
            })
        };
        assert_eq!(pass("1234").unwrap(), "1234");
        assert!(matches!(pass("").unwrap_err().fault, Fault::IdlePipe));
    }
}
