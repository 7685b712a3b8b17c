//! The OpenPGP key that signs a release's checksums.
//!
//! Expiry dates are not compared with the clock. Vendors extend them without changing the key, and
//! do not sign old releases again, so that would break installing on a date and protect no one.

use std::path::Path;

use pgp::composed::{Deserializable, DetachedSignature, SignedPublicKey, SignedPublicSubKey};
use pgp::packet::SignatureType;
use pgp::types::KeyDetails;

use crate::config::Distribution;
use crate::net::{self, NetError};

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("releases_key: {0}")]
    Read(#[from] NetError),
    #[error(
        "releases_key is not an armoured OpenPGP public key; write one with `gpg --export --armor ID`"
    )]
    Malformed,
    #[error("the key in releases_key has been revoked")]
    Revoked,
}

pub struct ReleaseKey(SignedPublicKey);

impl ReleaseKey {
    pub fn official(distribution: Distribution) -> Result<Self, KeyError> {
        Self::parse(match distribution {
            Distribution::Terraform => include_str!("keys/hashicorp.asc"),
            Distribution::OpenTofu => include_str!("keys/opentofu.asc"),
        })
    }

    pub fn read(path: &Path) -> Result<Self, KeyError> {
        Self::parse(&net::read_text(path)?)
    }

    fn parse(text: &str) -> Result<Self, KeyError> {
        let (key, _) = SignedPublicKey::from_string(text).map_err(|_| KeyError::Malformed)?;
        if !key.details.revocation_signatures.is_empty() {
            return Err(KeyError::Revoked);
        }
        Ok(Self(key))
    }

    pub fn fingerprint(&self) -> String {
        hex::encode_upper(self.0.fingerprint().as_bytes())
    }

    /// The eight digits by which HashiCorp names the signature files of a key.
    pub fn short_id(&self) -> String {
        hex::encode_upper(&self.0.legacy_key_id().as_ref()[4..])
    }

    /// Whether `signature`, binary or armoured, was made over `content` by this key or a subkey.
    pub fn signed(&self, content: &[u8], signature: &[u8]) -> bool {
        DetachedSignature::from_reader_single(signature).is_ok_and(|(signature, _)| {
            signature.verify(&self.0.primary_key, content).is_ok()
                || self.0.public_subkeys.iter().any(|subkey| {
                    signature.verify(&subkey.key, content).is_ok() && self.may_sign(subkey)
                })
        })
    }

    fn may_sign(&self, subkey: &SignedPublicSubKey) -> bool {
        let bindings = &subkey.signatures;
        bindings.iter().any(|binding| binding.key_flags().sign())
            && bindings.iter().all(|binding| binding.typ() != Some(SignatureType::SubkeyRevocation))
            && subkey.verify_bindings(&self.0.primary_key).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HASHICORP: &str = "C874011F0AB405110D02105534365D9472D7468F";
    const OPENTOFU: &str = "E3E6E43D84CB852EADB0051D0C0AF313E5FD9F80";

    #[test]
    fn the_built_in_keys_are_intact_and_have_the_published_fingerprints() {
        for (distribution, published) in
            [(Distribution::Terraform, HASHICORP), (Distribution::OpenTofu, OPENTOFU)]
        {
            let key = ReleaseKey::official(distribution).unwrap();
            assert_eq!(key.fingerprint(), published);
            assert!(published.ends_with(&key.short_id()));
            key.0.verify_bindings().unwrap();
        }
    }

    #[test]
    fn hashicorps_signing_subkeys_may_sign_and_its_encryption_subkey_may_not() {
        let key = ReleaseKey::official(Distribution::Terraform).unwrap();
        let may_sign: Vec<_> = key.0.public_subkeys.iter().map(|it| key.may_sign(it)).collect();
        assert_eq!(may_sign, [false, true, true]);
    }

    #[test]
    fn a_key_saved_on_windows_reads_like_a_clean_one() {
        let text = format!("\u{feff}{}", include_str!("keys/opentofu.asc").replace('\n', "\r\n"));
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        for bytes in [text.as_bytes(), &utf16] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(ReleaseKey::read(file.path()).unwrap().fingerprint(), OPENTOFU);
        }
    }

    #[test]
    fn other_text_is_neither_a_key_nor_a_signature() {
        let key = ReleaseKey::official(Distribution::OpenTofu).unwrap();
        for text in ["", "<html>", "-----BEGIN PGP PUBLIC KEY BLOCK-----\n\nmQIN"] {
            assert!(matches!(ReleaseKey::parse(text), Err(KeyError::Malformed)));
            assert!(!key.signed(b"content", text.as_bytes()));
        }
    }
}
