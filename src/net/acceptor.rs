//! TLS for the API's side of a connection.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    DigitallySignedStruct, DistinguishedName, Error, RootCertStore, ServerConfig, SignatureScheme,
};
use tokio_rustls::TlsAcceptor;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;

use super::NetError;
use super::tls::{authorities, is_authority, provider, resolver, unusable};
use crate::config::ServerTls;

pub fn acceptor(tls: &ServerTls) -> Result<TlsAcceptor, NetError> {
    let clients = match &tls.client_ca {
        Some(path) => Arc::new(Clients::signed_by(path)?),
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let config = ServerConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| NetError(error.to_string()))?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(resolver(&tls.identity)?);
    Ok(Arc::new(config).into())
}

/// The common name in a certificate's subject, if it has exactly one.
pub fn common_name(certificate: &CertificateDer<'_>) -> Option<String> {
    let subject = Certificate::from_der(certificate).ok()?.tbs_certificate.subject;
    let mut names =
        subject.0.iter().flat_map(|part| part.0.iter()).filter(|it| it.oid == COMMON_NAME);
    let name = names.next().filter(|_| names.next().is_none())?;
    String::from_utf8(name.value.value().to_vec()).ok()
}

/// The usual checks, except that a trusted authority's own certificate may serve as a client's, as
/// it may in Go.
#[derive(Debug)]
struct Clients {
    usual: Arc<dyn ClientCertVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl Clients {
    fn signed_by(path: &Path) -> Result<Self, NetError> {
        let trusted = authorities(path)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let usual = WebPkiClientVerifier::builder_with_provider(roots.into(), provider().into());
        Ok(Self { usual: usual.build().map_err(|error| unusable(path, error))?, trusted })
    }
}

impl ClientCertVerifier for Clients {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.usual.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match self.usual.verify_client_cert(end_entity, intermediates, now) {
            // webpki checks the dates first, so an expired certificate does not get here.
            Err(error) if is_authority(&error) && self.trusted.contains(end_entity) => {
                Ok(ClientCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, cert, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, cert, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
