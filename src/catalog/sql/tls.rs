//! PostgreSQL's `sslmode`, with the meanings that its own clients give it.

use std::sync::Arc;

use rustls::client::WantsClientCert;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;

use crate::error::{Error, Result};

/// `roots` is a PEM file to trust in place of the system's certificates. Naming one turns checking on.
/// `identity` is the PEM files of the client's own certificate and key.
pub(super) fn configure(
    mode: &str,
    roots: Option<&str>,
    identity: Option<(&str, &str)>,
) -> Result<(SslMode, ClientConfig)> {
    let (wanted, checks) = match mode {
        "disable" => (SslMode::Disable, false),
        "allow" | "prefer" => (SslMode::Prefer, roots.is_some()),
        "require" => (SslMode::Require, roots.is_some()),
        "verify-ca" | "verify-full" => (SslMode::Require, true),
        _ => return Err(Error::invalid("sslmode must be disable, prefer, require, verify-ca or verify-full")),
    };
    #[allow(
        deprecated,
        reason = "the other provider needs a C build of its own, and every HTTP client here has this one"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let unchecked = Arc::new(AnyCertificate(provider.signature_verification_algorithms));
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(Error::invalid)?;
    let chain = |setting: &str, file: &str| {
        let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<std::result::Result<Vec<_>, _>>);
        read.map_err(|error| Error::invalid(format!("cannot read {setting} {file}: {error}")))
    };
    let finish = |builder: ConfigBuilder<ClientConfig, WantsClientCert>| {
        let Some((certificate, key)) = identity else { return Ok((wanted, builder.with_no_client_auth())) };
        let key = PrivateKeyDer::from_pem_file(key)
            .map_err(|error| Error::invalid(format!("cannot read sslkey {key}: {error}")))?;
        Ok((wanted, builder.with_client_auth_cert(chain("sslcert", certificate)?, key).map_err(Error::invalid)?))
    };
    if !checks {
        return finish(builder.dangerous().with_custom_certificate_verifier(unchecked));
    }
    let certificates = match roots.filter(|file| *file != "system") {
        Some(file) => chain("sslrootcert", file)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    finish(builder.with_root_certificates(store))
}

/// Encrypts without asking who the server is, as `prefer` and `require` do everywhere.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

type Verdict<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls12_signature(message, certificate, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls13_signature(message, certificate, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
