//! TLS to the database. Where it is required, it verifies the server's certificate and name.

use std::sync::Arc;

use basis_tasks_http::crypto_provider;
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{Error, Result, Settings};

pub fn connector(settings: &Settings) -> Result<MakeRustlsConnect> {
    let builder = ClientConfig::builder_with_provider(Arc::new(crypto_provider()))
        .with_safe_default_protocol_versions()
        .map_err(Error::cannot("set up TLS"))?;
    if let Some(pem) = &settings.authority {
        certificates("ca_file", pem)?;
    }
    let builder = if settings.database.get_ssl_mode() == SslMode::Require {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&settings.trusted()?).flatten());
        builder.with_root_certificates(roots)
    } else {
        let verifier = AnyCertificate(crypto_provider().signature_verification_algorithms);
        builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
    };
    let Some((chain, key)) = &settings.identity else {
        return Ok(MakeRustlsConnect::new(builder.with_no_client_auth()));
    };
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|cause| bad("key_file", cause))?;
    let config = builder.with_client_auth_cert(certificates("cert_file", chain)?, key);
    Ok(MakeRustlsConnect::new(config.map_err(|cause| bad("key_file", cause))?))
}

/// For `sslmode=prefer`, as in libpq. Whoever could forge a certificate could as well decline TLS.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

fn certificates(key: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(bad(key, "it holds no certificate in PEM form")),
        found => found.map_err(|cause| bad(key, cause)),
    }
}

fn bad(key: &str, cause: impl std::fmt::Display) -> Error {
    Error::Refused(format!("the fleet's {key} cannot be used: {cause}"))
}
