//! The process' TLS settings.

use tokio_rustls::rustls::{NamedGroup, crypto::ring};

/// Makes X25519 the first choice for key exchange. rustls would offer P-384 first, which costs milliseconds per
/// connection. This has no effect once any TLS client has been built.
#[expect(deprecated, reason = "the crates' features choose this provider anyway")]
pub(crate) fn prefer_x25519() {
    let mut provider = ring::default_provider();
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    let _ = provider.install_default();
}
