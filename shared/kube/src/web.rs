//! One HTTPS call to a server that is not an API server, such as an OpenID Connect issuer.

use std::time::Duration;

use anyhow::Context as _;
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use kube::{Config, client::Body};
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::connector;

const TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_ANSWER: usize = 4 << 20;

/// Sends a request, and follows no redirect. `ca` is the certificate authority as PEM; the system's if absent.
pub async fn send(request: Request<Vec<u8>>, ca: Option<&str>) -> anyhow::Result<Response<Vec<u8>>> {
    let (mut config, host) = (Config::new(request.uri().clone()), request.uri().host().unwrap_or_default().to_owned());
    let certificates = |pem: &str| {
        CertificateDer::pem_slice_iter(pem.as_bytes())
            .map(|der| der.map(|der| der.to_vec()))
            .collect::<Result<Vec<_>, _>>()
    };
    config.root_cert = ca.map(certificates).transpose()?;
    let client = connector::client(&config, connector::proxy_from_environment(&request.uri().to_string()).as_deref())?;
    let exchange = async {
        let (head, body) = client.request(request.map(Body::from)).await?.into_parts();
        let body = Limited::new(body, LARGEST_ANSWER).collect().await.map_err(anyhow::Error::from_boxed)?;
        anyhow::Ok(Response::from_parts(head, body.to_bytes().into()))
    };
    tokio::time::timeout(TIMEOUT, exchange)
        .await
        .map_err(Into::into)
        .flatten()
        .with_context(|| format!("cannot reach {host}"))
}
