//! The curve P-521 for TLS. Go has it and `ring` does not, so Consul and Vault may have such keys.

use std::sync::{Arc, LazyLock};

use p521::ecdsa::signature::Signer as _;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::ecdsa::{Signature, SigningKey, VerifyingKey};
use p521::elliptic_curve::sec1::ToEncodedPoint;
use p521::pkcs8::DecodePrivateKey;
use p521::{FieldBytes, SecretKey};
use rustls::crypto::{CryptoProvider, KeyProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm,
    SubjectPublicKeyInfoDer, alg_id,
};
use rustls::{Error, SignatureAlgorithm, SignatureScheme, sign};
use sha2::{Digest, Sha256, Sha384, Sha512};

use super::tls::ring_provider;

const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;

type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];

/// A certificate authority may sign with any of these. A handshake has the first.
const ALGORITHMS: Algorithms = &[
    &P521Verifier(alg_id::ECDSA_SHA512, |message| Sha512::digest(message).to_vec()),
    &P521Verifier(alg_id::ECDSA_SHA384, |message| Sha384::digest(message).to_vec()),
    &P521Verifier(alg_id::ECDSA_SHA256, |message| Sha256::digest(message).to_vec()),
];

pub fn provider() -> CryptoProvider {
    static SUPPORTED: LazyLock<WebPkiSupportedAlgorithms> = LazyLock::new(|| {
        let WebPkiSupportedAlgorithms { all, mapping } =
            ring_provider().signature_verification_algorithms;
        WebPkiSupportedAlgorithms {
            all: [all, ALGORITHMS].concat().leak(),
            mapping: [mapping, &[(SCHEME, &ALGORITHMS[..1])]].concat().leak(),
        }
    });
    CryptoProvider {
        signature_verification_algorithms: *SUPPORTED,
        key_provider: &KeyLoader,
        ..ring_provider()
    }
}

/// A signature's algorithm, and its hash function.
#[derive(Debug)]
struct P521Verifier(AlgorithmIdentifier, fn(&[u8]) -> Vec<u8>);

impl SignatureVerificationAlgorithm for P521Verifier {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        // The library refuses a hash as short as SHA-256's, though it is the same number with zeros before it.
        let (hash, mut padded) = (self.1(message), FieldBytes::default());
        let start = padded.len() - hash.len();
        padded[start..].copy_from_slice(&hash);
        VerifyingKey::from_sec1_bytes(key)
            .and_then(|key| key.verify_prehash(&padded, &Signature::from_der(signature)?))
            .or(Err(InvalidSignature))
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0
    }
}

#[derive(Debug)]
struct KeyLoader;

impl KeyProvider for KeyLoader {
    fn load_private_key(
        &self,
        key: PrivateKeyDer<'static>,
    ) -> Result<Arc<dyn sign::SigningKey>, Error> {
        ring_provider().key_provider.load_private_key(key.clone_key()).or_else(|error| {
            let der = key.secret_der();
            let key =
                SecretKey::from_pkcs8_der(der).ok().or_else(|| SecretKey::from_sec1_der(der).ok());
            Ok(Arc::new(P521Key(key.ok_or(error)?)))
        })
    }
}

#[derive(Clone, Debug)]
struct P521Key(SecretKey);

impl sign::SigningKey for P521Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn sign::Signer>> {
        offered.contains(&SCHEME).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(sign::public_key_to_spki(
            &alg_id::ECDSA_P521,
            self.0.public_key().to_encoded_point(false),
        ))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl sign::Signer for P521Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let signed =
            SigningKey::from_bytes(&self.0.to_bytes()).and_then(|key| key.try_sign(message));
        let signature: Signature = signed.map_err(|error| Error::General(error.to_string()))?;
        Ok(signature.to_der().as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }
}
