//! The process' TLS settings.

use tokio_rustls::rustls::{NamedGroup, crypto::ring};

/// rustls offers P-384 first, with which a key exchange takes milliseconds. It is too late once any client has been made.
#[expect(deprecated, reason = "the crates' features choose this provider anyway")]
pub(crate) fn prefer_x25519() {
    let mut provider = ring::default_provider();
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    let _ = provider.install_default();
}
