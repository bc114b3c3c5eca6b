//! Verifies a server's certificate as libpq does. PostgreSQL's manual shows how to create
//! certificates that are self-signed, are X.509 version 1, or have only a common name. The default
//! verifier of rustls rejects all three.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use x509_cert::Certificate;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;

#[derive(Debug)]
pub struct Verifier {
    /// If `None`, the connection is encrypted but the server is not authenticated.
    pub roots: Option<Roots>,
    pub verifies_hostname: bool,
    pub algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub struct Roots {
    pub certificates: Vec<CertificateDer<'static>>,
    pub chain_verifier: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        let Some(roots) = &self.roots else {
            return Ok(ServerCertVerified::assertion());
        };
        let result = if roots.certificates.contains(end_entity) {
            check_validity_period(&parse_certificate(end_entity)?, now)?;
            rustls::client::verify_server_name(&ParsedCertificate::try_from(end_entity)?, name)
        } else {
            // `verify_server_cert` checks the name last, so a name error implies that the chain is
            // valid.
            let chain_verifier = &roots.chain_verifier;
            let verification_result =
                chain_verifier.verify_server_cert(end_entity, intermediates, name, ocsp, now);
            verification_result.map(drop)
        };
        match result {
            Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
                if !self.verifies_hostname
                    || matches_common_name(&parse_certificate(end_entity)?, name) => {}
            result => result?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        end_entity: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, end_entity, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        end_entity: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse_certificate(end_entity)?
            .tbs_certificate
            .subject_public_key_info
            .to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse_certificate(certificate: &CertificateDer) -> Result<Certificate, CertificateError> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)
}

fn check_validity_period(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let validity = certificate.tbs_certificate.validity;
    let [not_before, not_after] =
        [validity.not_before, validity.not_after].map(|time| time.to_unix_duration().as_secs());
    match now.as_secs() {
        now if now < not_before => Err(CertificateError::NotValidYet),
        now if now > not_after => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}

/// Whether the certificate has no subject alternative name, and its common name equals `name`.
fn matches_common_name(certificate: &Certificate, name: &ServerName) -> bool {
    let certificate = &certificate.tbs_certificate;
    let mut subject = certificate
        .subject
        .0
        .iter()
        .flat_map(|component| component.0.iter());
    let common_name = subject.find(|attribute| attribute.oid == COMMON_NAME);
    matches!(certificate.get::<SubjectAltName>(), Ok(None))
        && common_name.is_some_and(|attribute| {
            attribute
                .value
                .value()
                .eq_ignore_ascii_case(name.to_str().as_bytes())
        })
}
