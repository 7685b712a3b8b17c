//! The large parts of revisions. Each is stored under the digest of its content, as JSON in gzip
//! and base64, so revisions that had the same inputs or resources share one.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::fact::json;
use crate::task::Digest;

/// The most that an object may take once it is packed.
const MAX_BYTES: usize = 16 << 20;

pub struct PackedObject {
    pub address: Digest,
    pub text: String,
}

/// `None` if the value is empty or too large.
pub fn pack<T: Serialize + Default + PartialEq>(value: &T) -> Option<PackedObject> {
    if *value == T::default() {
        return None;
    }
    let (plain, mut gzip) = (json(value), GzEncoder::new(Vec::new(), Compression::fast()));
    gzip.write_all(plain.as_bytes()).ok()?;
    let text = json(&BASE64_STANDARD.encode(gzip.finish().ok()?));
    (text.len() <= MAX_BYTES).then(|| PackedObject { address: Digest::of(&plain), text })
}

/// `None` if the text cannot be read.
pub fn unpack<T: DeserializeOwned>(text: &str) -> Option<T> {
    let gzip = BASE64_STANDARD.decode(serde_json::from_str::<&str>(text).ok()?).ok()?;
    serde_json::from_str(&std::io::read_to_string(GzDecoder::new(&*gzip)).ok()?).ok()
}
