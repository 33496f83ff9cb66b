//! TLS, set up on first use: a task that speaks plain HTTP never loads a certificate.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, io};

use basis_tasks_core::{Fault, FaultClass};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use super::dial::{Stream, unreachable};
use crate::address::Origin;
use crate::env::Env;
use crate::faults::fault;

/// Where systems keep their trusted certificates. The first that exists is used.
const SYSTEM_BUNDLES: [&str; 6] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    "/usr/local/etc/ssl/cert.pem",
];

pub(super) struct Tls {
    file: Option<PathBuf>,
    folders: Vec<PathBuf>,
    connector: Option<TlsConnector>,
}

impl Tls {
    pub(super) fn new(env: &Env) -> Self {
        let setting = |name: &str| env.get(OsStr::new(name)).filter(|value| !value.is_empty());
        Self {
            file: setting("SSL_CERT_FILE").map(PathBuf::from),
            folders: setting("SSL_CERT_DIR").map_or_else(Vec::new, |list| env::split_paths(list).collect()),
            connector: None,
        }
    }

    pub(super) async fn secure(&mut self, stream: Stream, origin: &Origin) -> Result<Stream, Fault> {
        let name = ServerName::try_from(origin.bare_host().to_owned()).map_err(needs_person)?;
        let connector = self.connector.take().map_or_else(|| self.build(), Ok)?;
        let secured = connector.connect(name, stream).await.map_err(explain)?;
        // Kept only once it has worked, so that mended certificates are read again.
        self.connector = Some(connector);
        Ok(Box::new(secured))
    }

    fn build(&self) -> Result<TlsConnector, Fault> {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without cmake")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let mut config =
            builder.map_err(needs_person)?.with_root_certificates(self.roots()?).with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }

    /// As in OpenSSL, `SSL_CERT_FILE` replaces the system's bundle and `SSL_CERT_DIR` adds to it.
    fn roots(&self) -> Result<RootCertStore, Fault> {
        let mut roots = RootCertStore::empty();
        if let Some(file) = &self.file {
            let named =
                |problem: String| needs_person(format!("SSL_CERT_FILE {}: {problem}", file.display()));
            if add(&mut roots, file).map_err(|error| named(error.to_string()))? == 0 {
                return Err(named("it holds no certificate in PEM form, as plain ASCII text".into()));
            }
        } else {
            SYSTEM_BUNDLES
                .iter()
                .any(|bundle| add(&mut roots, Path::new(bundle)).is_ok_and(|added| added > 0));
        }
        for entry in self.folders.iter().filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten() {
            // Such folders also hold dangling links and other files.
            let _ = add(&mut roots, &entry.path());
        }
        if roots.is_empty() {
            return Err(needs_person(
                "no trusted certificates were found; install ca-certificates or set SSL_CERT_FILE",
            ));
        }
        Ok(roots)
    }
}

fn add(roots: &mut RootCertStore, file: &Path) -> io::Result<usize> {
    if !fs::metadata(file)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let bytes = fs::read(file)?;
    let pem = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    Ok(roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten()).0)
}

fn explain(error: io::Error) -> Fault {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => needs_person(format!(
            "the server's certificate is not trusted ({error}); \
             if a private authority signed it, name that authority's certificate in SSL_CERT_FILE"
        )),
        Some(rustls::Error::InvalidMessage(_)) => unreachable(format!(
            "the server does not speak TLS ({error}); should the URL start with http://?"
        )),
        _ => unreachable(format!("the TLS handshake failed: {error}")),
    }
}

fn needs_person(cause: impl ToString) -> Fault {
    fault(FaultClass::NeedsPerson, cause.to_string())
}
