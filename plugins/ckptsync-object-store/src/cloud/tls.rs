//! Which certificate authorities are trusted.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use ckptsync_core::{Error, ErrorKind, Result};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use super::read_small_file;

/// Reading them costs as much as a small upload, so it waits for the first https request.
pub(super) static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> =
    LazyLock::new(|| Arc::new(or_bundled(rustls_native_certs::load_native_certs().certs)));

/// Slim container images have no roots.
fn or_bundled(system: Vec<CertificateDer<'static>>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(system);
    if roots.is_empty() {
        roots.add_parsable_certificates(webpki_root_certs::TLS_SERVER_ROOT_CERTS.to_vec());
    }
    roots
}

pub(super) async fn read_bundle(path: &Path) -> Result<Arc<RootCertStore>> {
    let message = format!("cannot use the CA bundle {}", path.display());
    let pem = match read_small_file(path).await {
        Ok(pem) => pem,
        Err(cause) => return Err(Error::new(ErrorKind::Invalid, message).with_cause(cause)),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
    if roots.is_empty() {
        return Err(Error::new(ErrorKind::Invalid, "it holds no certificate")
            .context(message)
            .with_hint("give a PEM file, with a line that says BEGIN CERTIFICATE"));
    }
    Ok(Arc::new(roots))
}

pub(super) fn client_config(roots: Arc<RootCertStore>) -> Result<ClientConfig> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|cause| Error::new(ErrorKind::Other, "cannot set up TLS").with_cause(cause))?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bundled_roots_stand_in_only_where_the_system_has_none() {
        let bundled = webpki_root_certs::TLS_SERVER_ROOT_CERTS;
        assert_eq!(or_bundled(Vec::new()).len(), bundled.len());
        assert_eq!(or_bundled(bundled[..1].to_vec()).len(), 1);
    }
}
