//! The service's settings.

use std::{net::SocketAddr, path::PathBuf};

/// How the service is set up.
pub struct Options {
    /// Where it listens for the API server's requests.
    pub listen: SocketAddr,
    /// Its serving certificate, as PEM.
    pub certificate: PathBuf,
    /// The certificate's key.
    pub key: PathBuf,
    /// Its kubeconfig for the platform plane; without one, it uses the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    /// Whether it reports ready only once the plane's API server can reach it. A pod must not set this: its Service
    /// sends it no traffic until it is ready, so it would wait for ever.
    pub awaits_plane: bool,
}
