//! TLS for the servers that tests run.

use std::sync::Arc;

use berth_host::Authority;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        self,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

/// Returns a TLS acceptor whose certificate is valid for loopback and these names, and its new certificate authority as
/// PEM.
pub(crate) fn acceptor(names: &[String]) -> (TlsAcceptor, String) {
    let folder = tempfile::tempdir().unwrap();
    let authority = Authority::open(&folder.path().join("ca")).unwrap();
    let pair = authority.server(names).unwrap();
    #[expect(deprecated, reason = "ring is the provider that the workspace is built with")]
    let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let certificate = CertificateDer::from_pem_slice(pair.certificate.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap();
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    (Arc::new(builder.with_single_cert(vec![certificate], key).unwrap()).into(), authority.certificate)
}
