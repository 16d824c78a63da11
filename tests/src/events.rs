//! A user who sends events with a bare NATS client.

use std::path::Path;

use async_nats::{Client, HeaderMap, Subscriber, jetstream};
use futures::{FutureExt, StreamExt};

use crate::*;

/// A bus user of the platform plane, who is subscribed to their results.
pub struct BusUser {
    /// Their connection.
    pub client: Client,
    name: String,
    results: Subscriber,
}

impl BusUser {
    /// The installation's own user.
    pub async fn admin(berth: &Berth) -> Self {
        Self::connect("admin", &berth.folder.join("bus.json")).await
    }

    /// Adds a team, whose namespace has its name.
    pub async fn team(berth: &Berth, name: &str) -> Self {
        berth.ok(&format!("user add {name} --namespace {name}")).await;
        Self::connect(name, &berth.folder.join(format!("users/{name}/bus.json"))).await
    }

    async fn connect(name: &str, context: &Path) -> Self {
        let (client, _) = connect(context).await;
        let results = client.subscribe(format!("berth.result.platform.{name}")).await.unwrap();
        Self { client, name: name.into(), results }
    }

    /// Sends an event, and returns whether the bus took it for a duplicate.
    pub async fn send(&self, id: &str, action: &str, payload: impl Into<Vec<u8>>) -> bool {
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Msg-Id", id);
        headers.insert("Berth-Action", action);
        let (mut jetstream, subject) =
            (jetstream::new(self.client.clone()), format!("berth.apply.platform.{}", self.name));
        jetstream.set_timeout(PATIENCE);
        let sent = jetstream.publish_with_headers(subject, headers, payload.into().into()).await;
        sent.unwrap().await.unwrap().duplicate
    }

    /// Waits for the next result, which must have this id.
    pub async fn result(&mut self, id: &str) -> Value {
        let result: Value = serde_json::from_slice(&in_time(self.results.next()).await.unwrap().payload).unwrap();
        assert_eq!(result["id"], id, "{result}");
        result
    }

    /// Takes the results that have arrived.
    pub fn arrived(&mut self) -> Vec<Value> {
        let messages = std::iter::from_fn(|| self.results.next().now_or_never().flatten());
        messages.map(|message| serde_json::from_slice(&message.payload).unwrap()).collect()
    }
}

/// 3.6 MB of YAML that is within every limit: one ClusterRequest with an unknown field of 150,000 entries.
pub fn large_event(namespace: &str) -> String {
    let entries: String = (0..150_000).map(|n| format!("        k{n:06}: v00000\n")).collect();
    format!(
        "apiVersion: {}\nkind: ClusterRequest\nmetadata: {{name: large, namespace: {namespace}}}\n\
         spec:\n  purpose: dev\n  extra:\n{entries}",
        Kind::ClusterRequest.api_version()
    )
}
