//! Requests a cluster, prints its namespaces, and gives it back. Run `berth up` first.

use std::{path::Path, time::Duration};

use berth_client::{BusContext, Client, ClusterOptions};
use berth_kube::{Api, Login};
use k8s_openapi::api::core::v1::Namespace;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let context = BusContext::read(Path::new(".berth/bus.json"))?;
    let client = Client::connect_bus(&context, None).await?.with_progress(|progress| eprintln!("{progress}"));

    let mut options = ClusterOptions::new("dev");
    // If this program fails before it releases the cluster, Berth does that after an hour.
    options.ttl = Some(Duration::from_secs(3600));
    let cluster = client.request_cluster("example", &options).await?;

    let api = Api::new(&Login::parse(cluster.kubeconfig.as_bytes())?).await?;
    for namespace in api.list_as::<Namespace>("").await? {
        println!("{}", namespace.metadata.name.unwrap_or_default());
    }

    client.release("example").await?;
    Ok(())
}
