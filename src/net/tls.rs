//! Makes a rustls configuration from TLS settings.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use super::NetError;
pub use super::p521::provider;
use crate::config::{ClientTls, Identity};

pub fn client_config(tls: &ClientTls) -> Result<ClientConfig, NetError> {
    let trust = match &tls.ca {
        _ if !tls.verify => Trust::Anybody,
        Some(path) => Trust::roots(authorities(path)?),
        None => Trust::roots(rustls_native_certs::load_native_certs().certs),
    };
    let name = tls.server_name.as_deref().map(server_name);
    build(trust, name.transpose()?, tls.identity.as_ref())
}

/// Gives a configuration that another library made the checks of this module. Without `roots`, in
/// DER, it trusts the system's.
#[cfg(feature = "kubernetes")]
pub fn replace_verifier(
    config: &mut ClientConfig,
    verify: bool,
    roots: Option<Vec<Vec<u8>>>,
    name: Option<&str>,
) -> Result<(), NetError> {
    let trust = match roots {
        _ if !verify => Trust::Anybody,
        Some(roots) => Trust::roots(roots.into_iter().map(CertificateDer::from).collect()),
        None => Trust::roots(rustls_native_certs::load_native_certs().certs),
    };
    let name = name.map(server_name).transpose()?;
    let algorithms = provider().signature_verification_algorithms;
    config.dangerous().set_certificate_verifier(Arc::new(Verifier { trust, name, algorithms }));
    Ok(())
}

fn server_name(name: &str) -> Result<ServerName<'static>, NetError> {
    ServerName::try_from(name.to_owned())
        .map_err(|_| NetError(format!("server_name {name:?} is not a host name or address")))
}

/// A configuration without roots, for a client that speaks no TLS.
pub fn trusting_nobody() -> Result<ClientConfig, NetError> {
    build(Trust::roots(Vec::new()), None, None)
}

pub fn is_dns_name(name: &str) -> bool {
    matches!(ServerName::try_from(name), Ok(ServerName::DnsName(_)))
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
pub(super) fn ring_provider() -> crypto::CryptoProvider {
    ring::default_provider()
}

fn build(
    trust: Trust,
    name: Option<ServerName<'static>>,
    identity: Option<&Identity>,
) -> Result<ClientConfig, NetError> {
    let provider = provider();
    let verifier = Verifier { trust, name, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(|error| NetError(error.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match identity {
        Some(identity) => builder.with_client_cert_resolver(resolver(identity)?),
        None => builder.with_no_client_auth(),
    })
}

/// rustls's own check that a key and a certificate belong together refuses version 1 of X.509.
pub fn resolver(Identity { cert, key }: &Identity) -> Result<Arc<SingleCertAndKey>, NetError> {
    let (chain, loader) = (certificates(cert)?, provider().key_provider);
    let signer = loader.load_private_key(private_key(key)?).map_err(|_| {
        unusable(key, "the key must be RSA of 2048, 3072 or 4096 bits, ECDSA on P-256, P-384 or P-521, or Ed25519; a shorter RSA key can be broken")
    })?;
    let certified = chain.first().and_then(|it| Certificate::from_der(it).ok());
    let certified =
        certified.and_then(|it| it.tbs_certificate.subject_public_key_info.to_der().ok());
    if certified.zip(signer.public_key()).is_some_and(|(one, other)| one != *other) {
        return Err(unusable(
            cert,
            format!("it is not the certificate of the key in {}", key.display()),
        ));
    }
    Ok(Arc::new(CertifiedKey::new(chain, signer).into()))
}

/// rustls names what went wrong in a handshake, and not what to do about it.
pub fn with_likely_cause(error: String) -> String {
    const CAUSES: &[(&[&str], &str)] = &[
        (
            &["UnknownIssuer", "CaUsedAsEndEntity"],
            "no trusted authority has signed the server's certificate; check `ca_cert`",
        ),
        (
            &["not valid for name"],
            "use one of the certificate's names in the address, or in `server_name`",
        ),
        (&["CertificateRequired"], "the server wants a client certificate; set `cert` and `key`"),
        (
            &["BadCertificate", "UnknownCA"],
            "the server wants a client certificate from an authority that it trusts; check `cert`",
        ),
        (&["InvalidContentType"], "this port does not seem to speak TLS"),
        (
            &["BadSignature", "UnsupportedSignatureAlgorithm"],
            "a certificate may have an RSA key of under 2048 bits or a SHA-1 signature, which can be forged and are refused",
        ),
        (
            &["UnsupportedCertVersion"],
            "the server's certificate has version 1, which cannot name its host; issue one with a subject alternative name",
        ),
        (
            &["HandshakeFailure", "ProtocolVersion"],
            "the server may want a client certificate, or offer nothing as safe as TLS 1.2 with ECDHE and GCM",
        ),
    ];
    match CAUSES.iter().find(|(signs, _)| signs.iter().any(|it| error.contains(it))) {
        Some((_, cause)) => format!("{error} ({cause})"),
        None => error,
    }
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, NetError> {
    // The parser's own error could quote a line of the key.
    PrivateKeyDer::from_pem_slice(&read(path)?)
        .map_err(|_| unusable(path, "it holds no unencrypted PEM private key"))
}

/// The certificates in a file, or in any file below a directory.
pub fn authorities(path: &Path) -> Result<Vec<CertificateDer<'static>>, NetError> {
    if !path.is_dir() {
        return certificates(path);
    }
    let files = walkdir::WalkDir::new(path).into_iter().flatten();
    let found: Vec<_> = files
        .filter(|file| file.path().is_file())
        .flat_map(|file| certificates(file.path()).unwrap_or_default())
        .collect();
    if found.is_empty() {
        return Err(unusable(path, "no file in it holds a PEM certificate"));
    }
    Ok(found)
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, NetError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| unusable(path, "it holds no valid PEM certificate"))
}

fn read(path: &Path) -> Result<Vec<u8>, NetError> {
    super::read_text(path).map(String::into_bytes)
}

pub fn unusable(path: &Path, why: impl Display) -> NetError {
    NetError(format!("cannot use {}: {why}", path.display()))
}

#[derive(Debug)]
enum Trust {
    Anybody,
    Roots { store: RootCertStore, certificates: Vec<CertificateDer<'static>> },
}

impl Trust {
    fn roots(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        Self::Roots { store, certificates }
    }
}

/// The usual checks, except that `name` replaces the host, and that a trusted authority's own
/// certificate may serve as the server's, as it may in Go.
#[derive(Debug)]
struct Verifier {
    trust: Trust,
    name: Option<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Trust::Roots { store, certificates } = &self.trust {
            let parsed = ParsedCertificate::try_from(end_entity)?;
            let all = self.algorithms.all;
            match verify_server_cert_signed_by_trust_anchor(&parsed, store, intermediates, now, all)
            {
                // webpki checks the dates first, so an expired certificate does not get here.
                Err(error) if is_authority(&error) && certificates.contains(end_entity) => {}
                chain => chain?,
            }
            verify_server_name(&parsed, self.name.as_ref().unwrap_or(host))?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, cert, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, cert, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

pub fn is_authority(error: &Error) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::Other(other))
        if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)))
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn authority(until_year: i32) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["consul.test".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(until_year, 1, 1);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
    }

    fn accepts(root: &CertificateDer<'static>, shown: &CertificateDer, host: &str) -> bool {
        let algorithms = provider().signature_verification_algorithms;
        let verifier = Verifier { trust: Trust::roots(vec![root.clone()]), name: None, algorithms };
        let host = host.try_into().unwrap();
        verifier.verify_server_cert(shown, &[], &host, &[], UnixTime::now()).is_ok()
    }

    #[test]
    fn an_authority_serves_as_a_server_only_if_trusted_current_and_rightly_named() {
        let (good, other, expired) = (authority(4000), authority(4000), authority(2001));
        assert!(accepts(&good, &good, "consul.test"));
        assert!(!accepts(&good, &good, "vault.test"));
        assert!(!accepts(&good, &other, "consul.test"));
        assert!(!accepts(&expired, &expired, "consul.test"));
    }
}
