//! libpq's `sslmode` and its certificate files.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::version::TLS13;
use rustls::{ALL_VERSIONS, ClientConfig, RootCertStore, SupportedProtocolVersion};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::failure::Failure;
use super::parameters::Parameters;
use super::verifier::{Roots, Verifier};
use crate::text::quote::DisplayPath;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(&str, Mode); 6] = [
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

/// The protocol versions for each `ssl_min_protocol_version`. rustls supports nothing older than
/// TLS 1.2.
static VERSIONS: [(&str, &[&SupportedProtocolVersion]); 4] = [
    ("TLSv1", ALL_VERSIONS),
    ("TLSv1.1", ALL_VERSIONS),
    ("TLSv1.2", ALL_VERSIONS),
    ("TLSv1.3", &[&TLS13]),
];

/// The value of `sslrootcert` that selects the system's root certificates.
const SYSTEM_ROOTS: &str = "system";

pub struct Tls {
    mode: Mode,
    versions: &'static [&'static SupportedProtocolVersion],
    roots: Option<PathBuf>,
    revocation_list: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl Tls {
    pub fn read(parameters: &Parameters) -> Result<Self, Failure> {
        let roots = parameters.find_file("sslrootcert", ".postgresql/root.crt");
        let is_system = parameters.get("sslrootcert") == Some(SYSTEM_ROOTS);
        let reject = |problem: &str| Err(Failure::Settings(problem.into()));
        let mode = match parameters.parse_choice("sslmode", &MODES)? {
            None | Some(Mode::VerifyFull) if is_system => Mode::VerifyFull,
            // Anyone can get a certificate from a public CA, so the chain proves nothing without
            // the hostname check.
            _ if is_system => return reject("sslrootcert=system needs sslmode=verify-full"),
            Some(mode) if mode >= Mode::VerifyCa && roots.is_none() => {
                return reject("this sslmode needs sslrootcert: a file, or the word system");
            }
            mode => mode.unwrap_or(Mode::Prefer),
        };
        if parameters.get("sslnegotiation") == Some("direct") && mode < Mode::Require {
            return reject("sslnegotiation=direct needs sslmode=require, verify-ca or verify-full");
        }
        let certificate_modes = [("disable", false), ("allow", true)];
        let sends_certificate = parameters.parse_choice("sslcertmode", &certificate_modes)?;
        let certificate = parameters.find_file("sslcert", ".postgresql/postgresql.crt");
        let versions = parameters.parse_choice("ssl_min_protocol_version", &VERSIONS)?;
        Ok(Self {
            mode,
            versions: versions.unwrap_or(ALL_VERSIONS),
            roots,
            revocation_list: parameters.find_file("sslcrl", ".postgresql/root.crl"),
            certificate: certificate.filter(|_| sends_certificate != Some(false)),
            key: parameters.find_file("sslkey", ".postgresql/postgresql.key"),
        })
    }

    /// Returns the mode to try first, and the mode to fall back to if the server rejects the first.
    pub fn get_modes(&self) -> (SslMode, Option<SslMode>) {
        match self.mode {
            Mode::Disable => (SslMode::Disable, None),
            Mode::Allow => (SslMode::Disable, Some(SslMode::Require)),
            Mode::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => (SslMode::Require, None),
        }
    }

    /// Builds a TLS connector. The files are read for each connection, so that certificates can be
    /// rotated.
    pub fn build_connector(&self) -> Result<MakeRustlsConnect, Failure> {
        // The provider is explicit, because the process-wide default belongs to the application
        // that uses this library. rustls prefers aws-lc for its post-quantum algorithms, but aws-lc
        // takes 40 ms to initialize.
        #[allow(deprecated)]
        let provider = Arc::new(ring::default_provider());
        let roots = self
            .roots
            .as_deref()
            .map(|path| self.load_roots(path, &provider));
        let verifier = Verifier {
            roots: roots.transpose()?,
            verifies_hostname: self.mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(self.versions)
            .map_err(|error| Failure::Settings(error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (&self.certificate, &self.key) {
            (None, _) => builder.with_no_client_auth(),
            (Some(_), None) => return Err(Failure::Settings("sslcert needs sslkey".into())),
            (Some(certificate), Some(path)) => {
                let key = PrivateKeyDer::from_pem_file(path).map_err(to_file_failure(path))?;
                let builder = builder.with_client_auth_cert(load_pem_file(certificate)?, key);
                builder.map_err(to_file_failure(certificate))?
            }
        };
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(MakeRustlsConnect::new(config))
    }

    fn load_roots(&self, path: &Path, provider: &Arc<CryptoProvider>) -> Result<Roots, Failure> {
        let certificates: Vec<CertificateDer> = if path == Path::new(SYSTEM_ROOTS) {
            rustls_native_certs::load_native_certs().certs
        } else {
            load_pem_file(path)?
        };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        let revocation_list = self
            .revocation_list
            .as_deref()
            .map(load_pem_file)
            .transpose()?;
        let chain_verifier =
            WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone())
                .with_crls(revocation_list.unwrap_or_default())
                .build()
                .map_err(to_file_failure(path))?;
        Ok(Roots {
            certificates,
            chain_verifier,
        })
    }
}

fn load_pem_file<T: PemObject>(path: &Path) -> Result<Vec<T>, Failure> {
    let items = T::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<T>, _>>);
    match items.map_err(to_file_failure(path))? {
        items if items.is_empty() => Err(to_file_failure(path)(
            "the file contains no PEM section of the expected type",
        )),
        items => Ok(items),
    }
}

fn to_file_failure<E: Display>(path: &Path) -> impl FnOnce(E) -> Failure {
    move |cause| Failure::Settings(format!("cannot use {} for TLS: {cause}", DisplayPath(path)))
}
