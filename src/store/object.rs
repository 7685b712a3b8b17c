//! The large parts of revisions. Each is stored under the digest of its content, so revisions that
//! had the same inputs or resources share one. It is JSON; if that is long, it is a JSON string with
//! the gzip of it in base64.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::fact::json;
use crate::task::Digest;

/// The most that an object may take once it is packed.
const MAX_BYTES: usize = 16 << 20;
/// To set up a compressor takes longer than to store this much, and Terraform's start waits for it.
const MAX_PLAIN_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub struct PackedObject {
    pub address: Digest,
    pub text: String,
}

/// `None` if the value is empty or too large.
pub fn pack<T: Serialize + Default + PartialEq>(value: &T) -> Option<PackedObject> {
    if *value == T::default() {
        return None;
    }
    let plain = json(value);
    let address = Digest::of(&plain);
    if plain.len() <= MAX_PLAIN_BYTES {
        return Some(PackedObject { address, text: plain });
    }
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(plain.as_bytes()).ok()?;
    let text = json(&BASE64_STANDARD.encode(gzip.finish().ok()?));
    (text.len() <= MAX_BYTES).then_some(PackedObject { address, text })
}

/// `None` if the text cannot be read.
pub fn unpack<T: DeserializeOwned>(text: &str) -> Option<T> {
    let Ok(base64) = serde_json::from_str::<&str>(text) else {
        return serde_json::from_str(text).ok();
    };
    let gzip = BASE64_STANDARD.decode(base64).ok()?;
    serde_json::from_str(&std::io::read_to_string(GzDecoder::new(&*gzip)).ok()?).ok()
}
