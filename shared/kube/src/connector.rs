//! Opens connections to a server: over TLS, and through a proxy if there is one.

use std::{net::IpAddr, sync::Arc};

use anyhow::Context as _;
use data_encoding::BASE64_MIME;
use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{Connect, HttpConnector, proxy::Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::{Body, ConfigExt},
};
use secrecy::ExposeSecret;
use tokio_rustls::rustls::{
    ClientConfig, Error, InconsistentKeys,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tower::{BoxError, ServiceExt, util::Either};

/// The proxy that HTTPS_PROXY and NO_PROXY give for a server. Loopback is never proxied, as in kubectl, and neither is
/// a name that only a container network or a cluster can resolve.
pub(crate) fn proxy_from_environment(server: &str) -> Option<String> {
    let variable = |name: &str| {
        [name.into(), name.to_lowercase()]
            .iter()
            .find_map(|name: &String| std::env::var(name).ok().filter(|value| !value.is_empty()))
    };
    choose_proxy(&server.parse().ok()?, variable("HTTPS_PROXY")?, variable("NO_PROXY").unwrap_or_default())
}

fn choose_proxy(server: &Uri, proxy: String, exceptions: String) -> Option<String> {
    let host = server.host()?;
    let is_local = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.is_loopback(),
        Err(_) => !host.contains('.') || host.ends_with(".svc") || host.ends_with(".localhost"),
    };
    let applies = !is_local && Matcher::builder().https(&proxy).no(exceptions).build().intercept(server).is_some();
    applies.then(|| if proxy.contains("://") { proxy } else { format!("http://{proxy}") })
}

/// An HTTP client for the server of a configuration. `proxy` takes the place of the configuration's own.
pub(crate) fn client(
    config: &Config,
    proxy: Option<&str>,
) -> anyhow::Result<legacy::Client<impl Connect + Clone + use<>, Body>> {
    // kube's own connector leaves Nagle's algorithm on, which can add 40 ms to a call on a new connection.
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let transport = match proxy {
        None => Either::Left(tcp.map_err(BoxError::from)),
        Some(url) => {
            let proxy = Matcher::builder().all(url).build().intercept(&config.cluster_url);
            let proxy = proxy
                .filter(|proxy| proxy.uri().scheme_str() == Some("http"))
                .context("the proxy's URL must start with http://")?;
            let tunnel =
                proxy.basic_auth().into_iter().cloned().fold(Tunnel::new(proxy.uri().clone(), tcp), Tunnel::with_auth);
            Either::Right(tunnel.map_err(BoxError::from))
        }
    };
    let tls = tls(config.clone()).context("the kubeconfig's certificates or key cannot be used")?;
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let connector = builder.enable_http1().wrap_connector(transport);
    Ok(legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector))
}

/// The TLS settings for a configuration. The client certificate is added here and not by the `kube` crate, which
/// refuses the X.509 v1 certificates that MicroK8s issues.
fn tls(mut config: Config) -> anyhow::Result<ClientConfig> {
    crate::tls::prefer_x25519();
    let user = &mut config.auth_info;
    let certificate = data_or_file(user.client_certificate_data.take().as_deref(), user.client_certificate.take())?;
    let key =
        data_or_file(user.client_key_data.take().as_ref().map(ExposeSecret::expose_secret), user.client_key.take())?;
    let mut tls = config.rustls_client_config()?;
    if let Some((certificate, key)) = certificate.zip(key) {
        let key = tls.crypto_provider().key_provider.load_private_key(PrivateKeyDer::from_pem_slice(&key)?)?;
        let pair = CertifiedKey::new(CertificateDer::pem_slice_iter(&certificate).collect::<Result<_, _>>()?, key);
        if let Err(mismatch @ Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) = pair.keys_match() {
            return Err(mismatch.into());
        }
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(pair));
    }
    Ok(tls)
}

/// A kubeconfig's field that is given inline, in base64, or as a file.
pub(crate) fn data_or_file(data: Option<&str>, file: Option<String>) -> anyhow::Result<Option<Vec<u8>>> {
    match (data.filter(|data| !data.is_empty()), file.filter(|file| !file.is_empty())) {
        (Some(data), _) => Ok(Some(BASE64_MIME.decode(data.as_bytes())?)),
        (None, file) => {
            file.map(|file| std::fs::read(&file).with_context(|| format!("cannot read {file}"))).transpose()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_and_the_listed_hosts_are_not_proxied() {
        let proxy = |server: &str| {
            choose_proxy(&server.parse().unwrap(), "proxy.example:3128".into(), "10.0.0.0/8,.corp.example".into())
        };
        for direct in [
            "127.0.0.1:6443",
            "[::1]",
            "localhost",
            "plane:6443",
            "kubernetes.default.svc",
            "10.1.2.3",
            "k8s.corp.example",
        ] {
            assert_eq!(proxy(&format!("https://{direct}")), None, "{direct}");
        }
        assert_eq!(proxy("https://k8s.example:6443").as_deref(), Some("http://proxy.example:3128"));
    }
}
