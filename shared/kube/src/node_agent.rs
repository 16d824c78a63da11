//! Calls Berth's agent on the nodes of a `docker` cluster.
//!
//! The calls go through the API server's node proxy, so a kubeconfig is all that a caller needs, on any host.

use std::{pin::pin, time::Duration};

use anyhow::Context as _;
use futures::{Stream, StreamExt, future::try_join_all};
use http::{HeaderValue, Method};
use k8s_openapi::api::core::v1::{Node, Secret};

use crate::{Api, Error, Path, Resource};

/// The agent's port on each node.
pub const PORT: u16 = 10270;
/// The label of a Node that has an agent.
pub const LABEL: &str = "berth.dev/node";
/// The Secret in `kube-system` whose entry `token` lets its reader load images.
pub const TOKEN_SECRET: &str = "berth-node-agent";
/// The header for that token. The API server removes `Authorization` from the requests that it proxies.
pub const TOKEN_HEADER: &str = "berth-token";
/// An archive travels in parts of about this size, so that neither side holds a whole image in memory.
pub const PART: usize = 4 << 20;
/// The timeout for sending one part. It is long, because the call for the last part returns only when every layer is
/// unpacked.
const PART_TIMEOUT: Duration = Duration::from_secs(600);

/// The name of a cluster's node, counted from 1.
pub fn node_name(number: u32) -> String {
    format!("node-{number}")
}

fn agent(node: &str) -> Path {
    Resource::of::<Node>().object("", &format!("{node}:{PORT}")).join("proxy")
}

/// Succeeds if a pod could start on the node. HTTP status 507 means that its disk is full.
pub async fn probe(api: &Api, node: &str) -> Result<(), Error> {
    api.text(&agent(node).join("readyz")).await.map(drop)
}

/// Imports an archive of images, as `docker save` writes it, on each of the nodes. `upload` is a unique id, which keeps
/// the parts of concurrent uploads apart.
pub async fn load_images<Bytes: AsRef<[u8]>>(
    api: &Api,
    nodes: &[String],
    upload: &str,
    archive: impl Stream<Item = anyhow::Result<Bytes>>,
) -> anyhow::Result<()> {
    let secret = api.get_as::<Secret>("kube-system", TOKEN_SECRET).await?;
    let token = secret.and_then(|secret| secret.data?.remove("token")).with_context(|| {
        format!("the cluster has lost the Secret kube-system/{TOKEN_SECRET}. It returns when node-1 is restarted")
    })?;
    let (api, token) = (&api.with_timeout(PART_TIMEOUT), &HeaderValue::from_bytes(&token.0)?);
    let (mut archive, mut is_exhausted) = (pin!(archive), false);
    for number in 0.. {
        let mut part = Vec::new();
        while part.len() < PART && !is_exhausted {
            match archive.next().await.transpose()? {
                Some(bytes) => part.extend_from_slice(bytes.as_ref()),
                None => is_exhausted = true,
            }
        }
        let part = &part;
        try_join_all(nodes.iter().map(async |node| {
            let path = agent(node).join("images").join(upload).join(&number.to_string());
            let mut request = api.request(Method::PUT, &path, "application/octet-stream", part.clone())?;
            request.headers_mut().insert(TOKEN_HEADER, token.clone());
            api.execute(request).await.with_context(|| format!("cannot load the images on {node}"))
        }))
        .await?;
        // An empty part tells the agent that the archive is complete.
        if part.is_empty() {
            break;
        }
    }
    Ok(())
}
