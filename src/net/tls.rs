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
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use super::NetError;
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
pub fn provider() -> crypto::CryptoProvider {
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
    let Some(Identity { cert, key }) = identity else {
        return Ok(builder.with_no_client_auth());
    };
    builder
        .with_client_auth_cert(certificates(cert)?, private_key(key)?)
        .map_err(|error| unusable(cert, format!("with the key {}: {error}", key.display())))
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, NetError> {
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
