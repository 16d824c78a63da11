//! `berth load`.

use std::process::Stdio;

use anyhow::{Context as _, bail, ensure};
use berth_install::StateFolder;
use berth_kube::{Api, Login, node_agent};
use berth_model::kinds::ClusterRequestSpec;
use k8s_openapi::api::core::v1::Node;
use tokio::{io::AsyncReadExt, process::Command};

use crate::{client::RequestArgs, ui};

/// Copy images from your Docker into each node of your cluster
///
/// The request must be for an Exclusive cluster with nodes. The images travel through its API server, so it may be on
/// another host.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  docker build --tag shop:dev .\n  berth load mine shop:dev")]
pub struct Load {
    /// The request's name
    request: String,
    /// The images, as `docker images` lists them
    #[arg(required = true, value_name = "IMAGE")]
    images: Vec<String>,
    #[command(flatten)]
    client: RequestArgs,
}

/// Adds `:latest` to a name without a tag. Otherwise `docker save` would save every tag of that name.
fn with_tag(image: &str) -> String {
    let has_tag = image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
    if has_tag { image.into() } else { format!("{image}:latest") }
}

impl Load {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        ensure!(!self.request.contains([':', '/']), "the request's name comes first, as in `berth load mine shop:dev`");
        let (name, client) = (&self.request, self.client.connect(state).await?);
        let images: Vec<String> = self.images.iter().map(|image| with_tag(image)).collect();
        if let Some(image) = images.iter().find(|image| image.contains('@') || image.starts_with("sha256:")) {
            bail!(
                "an image that is saved by its digest has no name for a pod to use. Run `docker tag {image} NAME:TAG`"
            );
        }
        let request = client.get::<ClusterRequestSpec>(name).await?;
        request.with_context(|| format!("there is no ClusterRequest {}/{name}", client.namespace()))?;
        let api =
            Api::new(&Login::parse_with_proxy(client.wait_for_access(name).await?.kubeconfig.as_bytes())?).await?;
        let nodes = nodes(&api, name).await?;

        // Each image is checked first, because the error of `docker save` does not say which one is missing.
        for image in &images {
            let found = Command::new("docker").args(["image", "inspect", "--", image]).output().await;
            let found = found.context("cannot run docker, which holds the images")?;
            let stderr = String::from_utf8_lossy(&found.stderr);
            ensure!(
                found.status.success(),
                "cannot load {image}. Check its name, and build or pull it first: {}",
                stderr.trim()
            );
        }
        ui::acting(format!("loading {} into {}", images.join(", "), nodes.join(", ")));
        let mut save = Command::new("docker");
        save.args(["save", "--"]).args(&images).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let save = save.spawn().context("cannot run docker, which holds the images")?;
        let archive = futures::stream::try_unfold(save, async |mut save| {
            let mut bytes = Vec::with_capacity(1 << 16);
            if save.stdout.as_mut().context("docker has no output")?.read_buf(&mut bytes).await? > 0 {
                return Ok(Some((bytes, save)));
            }
            let output = save.wait_with_output().await?;
            let stderr = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.success(), "`docker save` failed: {}", stderr.trim());
            Ok(None)
        });
        node_agent::load_images(&api, &nodes, &berth_host::random_secret(), archive).await?;
        ui::done(format!("loaded {}", images.join(", ")));
        if images.iter().any(|image| image.ends_with(":latest")) {
            ui::waiting("a pod pulls the tag latest from a registry, unless it sets imagePullPolicy: IfNotPresent");
        }
        Ok(())
    }
}

/// The names of the nodes that run Berth's node agent, which receives the images.
async fn nodes(api: &Api, request: &str) -> anyhow::Result<Vec<String>> {
    let all = match api.list_as::<Node>("").await {
        Err(error) if error.code() == Some(403) => bail!(
            "{request} does not make you the admin of a whole cluster, and an image would replace everyone's. \
             Request an Exclusive cluster, or push the image to a registry"
        ),
        nodes => nodes?,
    };
    let has_agent =
        |node: &Node| node.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(node_agent::LABEL));
    let names: Vec<String> = all.into_iter().filter(has_agent).filter_map(|node| node.metadata.name).collect();
    ensure!(
        !names.is_empty(),
        "the cluster of {request} has no nodes of the docker driver. Request a purpose that has, such as dev after \
         `berth up --nodes`"
    );
    Ok(names)
}
