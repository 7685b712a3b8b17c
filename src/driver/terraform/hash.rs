//! The checksums of files that are too large to hold in memory.

use std::io::{self, Read};

use sha2::{Digest, Sha256};

/// The SHA-256 of the rest of `reader`, in hex.
pub fn sha256(mut reader: impl Read) -> io::Result<String> {
    let (mut hash, mut chunk) = (Sha256::new(), vec![0; 1 << 20]);
    while let length @ 1.. = reader.read(&mut chunk)? {
        hash.update(&chunk[..length]);
    }
    Ok(hex::encode(hash.finalize()))
}
