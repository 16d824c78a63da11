//! A worker's feed holds only that worker's objects, and is never reported as synced while the bus may have lost state.

use std::collections::BTreeSet;

use berth_bus::{Bus, Role, feed::Update, inboxes::Inboxes, state::StateMessage, subjects::STATE_STREAM};
use berth_model::{Any, Change, DnsLabel, Key, kinds::AccessSpec, routing::Inbox, well_known};
use berth_tests::*;
use tokio::sync::mpsc::Receiver;

use crate::support::Nats;

fn state_message(kind: Kind, name: &str, mut object: Value) -> StateMessage {
    object["metadata"]["uid"] = name.into();
    let (key, payload) = (Key::platform(kind, "ns", name).unwrap(), object.to_string());
    StateMessage {
        key,
        id: berth_model::names::long_hash(&[&payload]),
        deleted: false,
        payload: payload.into(),
        trace: None,
    }
}

fn cluster(name: &str, worker: &str) -> StateMessage {
    let metadata = json!({"finalizers": [well_known::PROVIDER_FINALIZER], "labels": {well_known::PROVIDER: "g"}, "annotations": {well_known::WORKER: worker}});
    state_message(Kind::Cluster, name, json!({"metadata": metadata, "spec": {"profile": "p", "tenancy": "Shared"}}))
}

fn grant(name: &str, cluster: &str) -> StateMessage {
    state_message(Kind::Access, name, json!({"spec": AccessSpec { cluster: cluster.into(), ..AccessSpec::default() }}))
}

/// Starts a NATS server that supports `persist_mode: async`. Returns `None` if the installed one is too old.
async fn start_async() -> Option<(Nats, Bus)> {
    let nats = Nats::start_own().await;
    let bus = nats.connect(&Role::Scheduler).await;
    if berth_model::version::numbers(&bus.server_version()).unwrap() < vec![2, 12] {
        skip("persist_mode needs NATS 2.12");
        return None;
    }
    Some((nats, bus))
}

/// Stands in for the platform plane's watcher: it publishes state, and copies it to the workers' inboxes.
struct Watcher(Bus, Inboxes);

impl Watcher {
    /// Starts as if a list of the plane had returned these objects: publishes them, and then marks the plane as synced.
    async fn list(bus: &Bus, state_messages: &[StateMessage]) -> Self {
        let mut watcher =
            Self(bus.clone(), eventually("the inboxes are read", async || Inboxes::read(bus).await).await);
        watcher.publish(state_messages).await;
        let marker = json!({"metadata": {"annotations": bus.marker_annotations()}, "spec": {"synced": true}});
        watcher.publish(&[state_message(Kind::Plane, "platform", marker)]).await;
        watcher
    }

    async fn publish(&mut self, state_messages: &[StateMessage]) {
        for state_message in state_messages {
            let last = self.0.state_sequence(&state_message.key).await.unwrap_or(0);
            self.0.publish_state(state_message.clone(), last).await.unwrap().await.unwrap();
            self.1.observe(state_message);
        }
        self.1.send().await.unwrap();
    }
}

/// A worker's feed, and the names of the objects in its cache.
struct Worker(Receiver<Update>, BTreeSet<String>);

impl Worker {
    fn follow(bus: &Bus, id: &'static str) -> Self {
        let inbox = Inbox { group: DnsLabel::fixed("g"), worker: Some(DnsLabel::fixed(id)) };
        Self(bus.follow_inbox(&inbox, &[Kind::Cluster, Kind::Access, Kind::WorkerLoad]), BTreeSet::new())
    }

    /// Applies updates until the cache holds exactly `names`, which are sorted and separated by spaces. Returns the
    /// cache's contents after each update that changed them, including the last.
    async fn until_it_holds(&mut self, names: &str) -> Vec<String> {
        let mut held = Vec::new();
        while held.last().is_none_or(|last| last != names) {
            let changes = match in_time(self.0.recv()).await.unwrap() {
                Update::Lost => continue,
                Update::Reset(replay) => {
                    self.1.clear();
                    replay
                }
                Update::Change(change) => vec![change],
            };
            for change in changes {
                match change {
                    Change::Present(Any::Plane(_) | Any::WorkerLoad(_)) => false,
                    Change::Present(object) => self.1.insert(object.key().name().into()),
                    Change::Deleted(key, _) => self.1.remove(key.name()),
                    Change::Garbled(key) => panic!("{key} does not parse"),
                };
            }
            held.push(Vec::from_iter(self.1.clone()).join(" "));
        }
        held.dedup();
        held
    }
}

#[tokio::test]
async fn a_cluster_moves_with_its_grants_and_is_never_held_without_them() {
    let nats = Nats::start_own().await;
    let bus = nats.connect(&Role::Scheduler).await;
    let mut watcher = Watcher::list(&bus, &[cluster("a", "w1"), cluster("b", "w2"), grant("to-a", "a")]).await;
    let (mut first, mut second) = (Worker::follow(&bus, "w1"), Worker::follow(&bus, "w2"));
    assert_eq!(first.until_it_holds("a to-a").await.len(), 1);
    assert_eq!(second.until_it_holds("b").await.len(), 1);

    watcher.publish(&[cluster("a", "w2")]).await;
    let held = [first.until_it_holds("").await, second.until_it_holds("a b to-a").await].concat();
    assert!(!held.iter().any(|names| ["a", "a b"].contains(&&**names)), "{held:?}");

    // The next watcher finds that the grant is gone and that a cluster has moved back.
    Watcher::list(&bus, &[cluster("a", "w2"), cluster("b", "w1")]).await;
    first.until_it_holds("b").await;
    second.until_it_holds("a").await;
}

#[tokio::test]
async fn after_a_restart_of_the_bus_nothing_counts_until_the_plane_is_listed_again() {
    let Some((mut nats, bus)) = start_async().await else { return };
    Watcher::list(&bus, &[cluster("a", "w1"), grant("revoked", "a")]).await;
    // An orderly stop keeps both objects on the bus. That simulates a power cut in which the grant's deletion was lost.
    nats.stop_and_restart().await;

    let bus = nats.connect(&Role::Scheduler).await;
    let (mut worker, mut service) = (Worker::follow(&bus, "w1"), bus.follow(None, &[Kind::Access]));
    let replay = loop {
        if let Update::Reset(replay) = in_time(service.recv()).await.unwrap() {
            break replay;
        }
    };
    assert!(
        matches!(&replay[..], [Change::Present(Any::Access(_)), Change::Present(Any::Plane(plane))] if !plane.spec.synced)
    );
    let jetstream = async_nats::jetstream::new(nats.bare_client().await);
    let readers = async || jetstream.get_stream(STATE_STREAM).await.unwrap().cached_info().state.consumer_count;
    until("the worker reads the old state too", async || readers().await >= 2).await;
    Watcher::list(&bus, &[cluster("a", "w1")]).await;
    assert_eq!(worker.until_it_holds("a").await, ["a"]);
}

#[tokio::test]
async fn an_upgrade_makes_the_state_stream_anew_and_no_other() {
    let Some((nats, bus)) = start_async().await else { return };
    let jetstream = async_nats::jetstream::new(nats.bare_client().await);
    let info =
        async |name: &str| jetstream.request::<_, _, Value>(format!("STREAM.INFO.{name}"), &json!({})).await.unwrap();
    let mut synced = jetstream.get_stream(STATE_STREAM).await.unwrap().cached_info().config.clone();
    synced.persist_mode = None;
    jetstream.delete_stream(STATE_STREAM).await.unwrap();
    jetstream.create_stream(synced).await.unwrap();
    let store = async |subject: &'static str| jetstream.publish(subject, "{}".into()).await.unwrap().await.unwrap();
    store("berth.audit.admin.kept").await;
    for kept in [0, 1] {
        store("berth.state.platform.cluster.ns.a").await;
        bus.ensure_shared_streams(1).await.unwrap();
        let (state, audit) = (info(STATE_STREAM).await, info("BERTH_AUDIT").await);
        assert_eq!((&state["config"]["persist_mode"], &state["state"]["messages"]), (&json!("async"), &json!(kept)));
        assert!(audit["config"]["persist_mode"] != "async" && audit["state"]["messages"] == 1, "{audit}");
    }
}
