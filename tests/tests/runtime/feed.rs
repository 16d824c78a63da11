//! A cache that follows the state stream ends up equal to it, whatever happens to the stream or its server.

use std::collections::BTreeMap;

use berth_bus::{Bus, Role, feed::Update, state::StateMessage, subjects::STATE_STREAM};
use berth_model::{Change, DnsLabel, Key};
use berth_tests::*;
use tokio::sync::mpsc::Receiver;

use crate::support::{Nats, key, payload};

async fn publish(bus: &Bus, key: &Key, object: Value, deleted: bool) {
    eventually("the state is stored", async || {
        let payload = object.to_string().into();
        let state_message = StateMessage { key: key.clone(), id: "id".into(), deleted, payload, trace: None };
        bus.publish_state(state_message, bus.state_sequence(key).await.unwrap_or(0)).await?.await
    })
    .await;
}

/// Follows the platform plane's Clusters as a service would.
struct Cache {
    updates: Receiver<Update>,
    /// Each object's resourceVersion by name. `None` before the first replay, and from an `Update::Lost` until the
    /// next.
    versions: Option<BTreeMap<String, String>>,
    losses: usize,
}

impl Cache {
    fn follow(bus: &Bus) -> Self {
        Self { updates: bus.follow(Some(&DnsLabel::platform()), &[Kind::Cluster]), versions: None, losses: 0 }
    }

    async fn take_update(&mut self) {
        let changes = match in_time(self.updates.recv()).await.unwrap() {
            Update::Lost => {
                (self.versions, self.losses) = (None, self.losses + 1);
                return;
            }
            Update::Reset(replay) => {
                assert!(self.versions.replace(BTreeMap::new()).is_none(), "a second replay must follow a loss");
                replay
            }
            Update::Change(change) => vec![change],
        };
        let versions = self.versions.as_mut().expect("a change must follow a replay");
        for change in changes {
            match change {
                Change::Present(object) => {
                    versions.insert(object.key().name().into(), object.meta().resource_version.clone())
                }
                Change::Deleted(key, _) => versions.remove(key.name()),
                Change::Garbled(key) => versions.insert(key.name().into(), "garbled".into()),
            };
        }
    }

    /// Applies updates until the cache is synced and holds `name` at `version`. Returns the cache's contents.
    async fn once_it_has(&mut self, name: &str, version: &str) -> Value {
        while json!(self.versions)[name] != version {
            self.take_update().await;
        }
        json!(self.versions)
    }
}

async fn start() -> (Nats, Bus) {
    let nats = Nats::start().await;
    let bus = nats.connect(&Role::Scheduler).await;
    (nats, bus)
}

#[tokio::test]
async fn only_the_followed_plane_and_kinds_arrive_and_bad_state_is_not_a_deletion() {
    let (_nats, bus) = start().await;
    let others = [key("team", "other-plane"), Key::platform(Kind::Delivery, "ns", "other-kind").unwrap()];
    for key in others.iter().chain(&["a", "b"].map(|name| key("platform", name))) {
        publish(&bus, key, payload(1), false).await;
    }
    let mut cache = Cache::follow(&bus);
    assert_eq!(cache.once_it_has("a", "1").await, json!({"a": "1", "b": "1"}));

    for key in &others {
        publish(&bus, key, payload(2), false).await;
    }
    publish(&bus, &key("platform", "a"), payload(2), true).await;
    publish(&bus, &key("platform", "b"), json!({"metadata": 1}), false).await;
    publish(&bus, &key("platform", "c"), payload(3), false).await;
    assert_eq!(cache.once_it_has("c", "3").await, json!({"b": "garbled", "c": "3"}));
}

#[tokio::test]
async fn a_replay_that_needs_flow_control_is_not_passed_on_in_part() {
    let (_nats, bus) = start().await;
    let mut large = payload(1);
    large["padding"] = json!("x".repeat(128 << 10));
    for number in 0..48 {
        publish(&bus, &key("platform", &format!("c{number}")), large.clone(), false).await;
    }
    let first_replay = Cache::follow(&bus).once_it_has("c0", "1").await;
    assert_eq!(first_replay.as_object().unwrap().len(), 48);
}

#[tokio::test]
async fn a_recreated_stream_is_read_from_its_start() {
    let (nats, bus) = start().await;
    for version in 1..=5 {
        publish(&bus, &key("platform", "old"), payload(version), false).await;
    }
    let mut cache = Cache::follow(&bus);
    cache.once_it_has("old", "5").await;

    async_nats::jetstream::new(nats.bare_client().await).delete_stream(STATE_STREAM).await.unwrap();
    bus.ensure_shared_streams(1).await.unwrap();
    // In the new stream, this message gets a lower sequence number than the last one that the feed has seen.
    publish(&bus, &key("platform", "new"), payload(1), false).await;
    assert_eq!(cache.once_it_has("new", "1").await, json!({"new": "1"}));
}

#[tokio::test]
async fn the_feed_reports_a_killed_server_and_goes_on() {
    let (mut nats, bus) = start().await;
    publish(&bus, &key("platform", "a"), payload(1), false).await;
    let mut cache = Cache::follow(&bus);
    cache.once_it_has("a", "1").await;
    let losses = cache.losses;

    nats.kill_and_restart().await;
    publish(&bus, &key("platform", "b"), payload(1), false).await;
    assert_eq!(cache.once_it_has("b", "1").await, json!({"a": "1", "b": "1"}));
    assert!(cache.losses > losses);
}

/// A new watcher compares these ids with the plane's objects. If it could not read one of the two headers, it would
/// publish every such object again.
#[tokio::test]
async fn a_facts_id_is_read_back_from_its_own_header_or_from_ce_id() {
    let nats = Nats::start().await;
    let bus = nats.connect(&Role::Scheduler).await;
    publish(&bus, &key("platform", "a"), payload(1), false).await;
    let mut headers = async_nats::HeaderMap::new();
    headers.insert("ce-id", "stored");
    let jetstream = async_nats::jetstream::new(nats.bare_client().await);
    let sent = jetstream.publish_with_headers("berth.state.platform.cluster.ns.b", headers, "{}".into()).await;
    sent.unwrap().await.unwrap();
    let stored = bus.state_headers(&DnsLabel::platform()).await.unwrap();
    assert_eq!(stored.iter().map(|header| &header.id).collect::<Vec<_>>(), ["id", "stored"]);
}
