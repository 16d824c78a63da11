//! Authenticates requests, as an aggregated API must.
//!
//! The plane's API server acts as a front proxy, and passes the user's name and groups in headers. Anyone else could
//! claim any name that way, so a connection is accepted only with the proxy's client certificate.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context as _, ensure};
use berth_kube::Api;
use http::HeaderMap;
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        self, RootCertStore, ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::WebPkiClientVerifier,
    },
    server::TlsStream,
};

use crate::options::Options;

/// The ConfigMap in kube-system in which an API server publishes its front proxy's CA certificate and header names.
pub(crate) const PROXY_SETTINGS: &str = "extension-apiserver-authentication";

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The user on whose behalf the API server makes a request.
#[derive(Clone)]
pub(crate) struct Caller {
    pub user: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

pub(crate) struct FrontProxy {
    acceptor: TlsAcceptor,
    /// The common names that the proxy's certificate may have. If the list is empty, any name is accepted.
    allowed_names: Vec<String>,
    user_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

impl FrontProxy {
    /// Reads the serving certificate, and the front proxy's settings from the plane.
    pub async fn load(api: &Api, options: &Options) -> anyhow::Result<Self> {
        let settings = api.get_as::<ConfigMap>("kube-system", PROXY_SETTINGS).await?.and_then(|settings| settings.data);
        let setting = |name: &str| {
            settings.as_ref().and_then(|data| data.get(&format!("requestheader-{name}"))).map_or("", String::as_str)
        };
        let list = |name| serde_json::from_str::<Vec<String>>(setting(name)).unwrap_or_default();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(setting("client-ca-file").as_bytes()).flatten());
        ensure!(!roots.is_empty(), "the plane's API server needs the flags --requestheader-* and --proxy-client-*");

        #[expect(deprecated, reason = "ring is the provider that kube and async-nats are built with")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
        let cannot_use = || format!("cannot use {} and its key", options.certificate.display());
        let chain =
            CertificateDer::pem_file_iter(&options.certificate).and_then(Iterator::collect).with_context(cannot_use)?;
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, PrivateKeyDer::from_pem_file(&options.key).with_context(cannot_use)?);
        Ok(Self {
            acceptor: Arc::new(config.with_context(cannot_use)?).into(),
            allowed_names: list("allowed-names"),
            user_headers: list("username-headers"),
            group_headers: list("group-headers"),
            extra_prefixes: list("extra-headers-prefix"),
        })
    }

    /// Makes the TLS handshake, and fails unless the client is the front proxy.
    pub async fn accept(&self, stream: TcpStream) -> anyhow::Result<TlsStream<TcpStream>> {
        stream.set_nodelay(true)?;
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream)).await??;
        let certificate =
            stream.get_ref().1.peer_certificates().and_then(<[_]>::first).context("it has no certificate")?;
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate)?;
        let name =
            certificate.subject().iter_common_name().last().and_then(|name| name.as_str().ok()).unwrap_or_default();
        ensure!(
            self.allowed_names.is_empty() || self.allowed_names.iter().any(|allowed| allowed == name),
            "{name:?} is not the proxy"
        );
        Ok(stream)
    }

    /// The user whom the proxy's headers name.
    pub fn caller(&self, headers: &HeaderMap) -> Option<Caller> {
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let all = |names: &[String]| names.iter().flat_map(|name| headers.get_all(name)).map(text).collect::<Vec<_>>();
        let mut caller = Caller {
            user: all(&self.user_headers).into_iter().find(|user| !user.is_empty())?,
            groups: all(&self.group_headers),
            extra: Default::default(),
        };
        for (name, value) in headers {
            if let Some(key) =
                self.extra_prefixes.iter().find_map(|prefix| name.as_str().strip_prefix(&prefix.to_ascii_lowercase()))
            {
                let key = percent_encoding::percent_decode_str(key).decode_utf8_lossy();
                caller.extra.entry(key.into()).or_default().push(text(value));
            }
        }
        Some(caller)
    }
}
