//! The forms in which a secret can turn up in what Terraform and hooks print.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

/// Hiding shorter values would garble all text, and show what they are.
const MIN_CHARS: usize = 4;
/// The sizes of secret whose encodings are hidden too. Those of a shorter one would turn up by
/// chance, and those of a longer one would multiply the memory that certificates take.
const ENCODED_BYTES: RangeInclusive<usize> = 6..=256;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub fn spellings(secret: &str) -> BTreeSet<String> {
    // Terraform normalises every string, and a URL's password is written with escapes.
    let decoded = percent_decode_str(secret).decode_utf8().unwrap_or(secret.into());
    let forms = BTreeSet::from([secret.to_owned(), secret.nfc().collect(), decoded.into_owned()]);
    let mut all = BTreeSet::new();
    for form in &forms {
        let parts = BTreeSet::from_iter(form.lines().chain([form.as_str()]).map(str::trim));
        all.extend(parts.into_iter().filter(|it| it.chars().count() >= MIN_CHARS).flat_map(quoted));
        let whole = form.trim();
        if ENCODED_BYTES.contains(&whole.len()) {
            let escaped = utf8_percent_encode(whole, RESERVED).to_string();
            all.extend([escaped.replace("%20", "+"), escaped]);
            all.extend((0..3).map(|offset| in_base64(whole, offset)));
        }
    }
    all
}

/// The text unchanged, and as JSON, Go and HCL quote it.
fn quoted(text: &str) -> [String; 4] {
    let quoted = Value::from(text).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let go = json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
    let hcl = json.replace("${", "$${").replace("%{", "%%{");
    [text.to_owned(), json.to_owned(), go, hcl]
}

/// The characters that depend on `text` alone, where it is encoded after `offset` other bytes.
fn in_base64(text: &str, offset: usize) -> String {
    let encoded = BASE64_STANDARD.encode([&[0; 2][..offset], text.as_bytes()].concat());
    encoded[(offset * 8).div_ceil(6)..(offset + text.len()) * 8 / 6].to_owned()
}
