//! SIMULATED planes and watchers: stores in this process that take conditional writes and publish their state.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    process::Stdio,
};

use berth_bus::{Bus, Context, calls::Outcome, inboxes::Inboxes, state::StateMessage};
use berth_memory_plane::{Event, Store};
use berth_model::{DnsLabel, Failure, Key, Op, Written, kinds::phase::GRANTED};
use berth_tests::*;
use chrono::Utc;
use futures::{StreamExt, future::join_all};
use tokio::{process::Child, sync::Notify};

/// Initialises an installation with these planes, and starts only its NATS server.
pub async fn start_bus(berth: &Berth, planes: &[String]) -> Child {
    berth.ok("init").await;
    let mut settings: Value = serde_json::from_str(&berth.read("settings.json")).unwrap();
    settings["planes"] = planes.iter().map(|name| (name.clone(), json!("external"))).collect();
    berth_host::files::write_json(&berth.folder.join("settings.json"), &settings).unwrap();
    berth.ok("init").await;
    tool("nats-server").args(["-c", "bus/nats.conf"]).current_dir(&berth.folder).stderr(Stdio::null()).spawn().unwrap()
}

/// A plane with its watcher.
pub struct Simulated<'a> {
    name: DnsLabel,
    bus: Bus,
    pub store: RefCell<Store>,
    changed: Notify,
    /// How many objects have reached the bus.
    pub published: Cell<usize>,
    granted: &'a Cell<usize>,
}

impl<'a> Simulated<'a> {
    pub async fn new(berth: &Berth, name: &str, granted: &'a Cell<usize>) -> Self {
        let context = Context::read(&berth.folder.join(format!("services/watcher-{name}/bus.json"))).unwrap();
        let bus = eventually("NATS answers", async || Bus::connect(&context).await).await;
        if name == "platform" {
            bus.ensure_shared_streams(1).await.unwrap();
        }
        let metadata = json!({"name": name, "annotations": bus.marker_annotations()});
        let (store, changed) = (Store::with_uids(random_uid).into(), Notify::new());
        let plane = Self { name: name.parse().unwrap(), bus, store, changed, published: Cell::new(0), granted };
        plane.create(Key::marker(&plane.name), json!({"metadata": metadata, "spec": {"synced": true}}));
        plane
    }

    pub fn create(&self, key: Key, object: Value) {
        self.store.borrow_mut().create(&key, &object, Utc::now());
        self.changed.notify_one();
    }

    fn perform(&self, key: Key, op: Op) -> Result<Written, Failure> {
        let mut store = self.store.borrow_mut();
        let is_new_grant = matches!(&op, Op::Status(_, status) if status["phase"] == GRANTED)
            && store.get(&key).is_some_and(|old| old["status"]["phase"] != GRANTED);
        let written = store.write(&key, &op, Utc::now())?;
        self.granted.update(|granted| granted + usize::from(is_new_grant));
        self.changed.notify_one();
        Ok(written)
    }

    /// Serves calls and publishes state, until it is dropped.
    pub async fn run(&self) {
        tokio::join!(self.serve(), self.publish());
    }

    async fn serve(&self) {
        let calls = self.bus.calls(&self.name).await.unwrap();
        calls
            .for_each(async |(_, call, responder)| {
                let mut done = Vec::new();
                let mut results = call.unwrap().into_iter().map(|(key, op)| self.perform(key, op));
                let failure = results.try_for_each(|result| result.map(|written| done.push(written))).err();
                responder.send(Outcome { done, failure }).await;
            })
            .await;
    }

    async fn publish(&self) {
        let mut sequences = HashMap::new();
        let mut inboxes = match self.name.is_platform() {
            true => Some(Inboxes::read(&self.bus).await.unwrap()),
            false => None,
        };
        loop {
            self.changed.notified().await;
            let mut sent = Vec::new();
            // Like a watcher, it publishes only the latest state of an object that has changed several times.
            let events = self.store.borrow_mut().take_events().into_iter().map(|event| match event {
                Event::Written(key) => (key, None),
                Event::Removed(key, last) => (key, Some(last)),
            });
            for (key, removed) in events.collect::<HashMap<_, _>>() {
                let payload = match (&removed, self.store.borrow().get(&key)) {
                    (Some(object), _) | (None, Some(object)) => object.to_string().into(),
                    // The object was removed during this loop. The next batch of events has its removal.
                    (None, None) => continue,
                };
                let deleted = removed.is_some();
                let fact =
                    StateMessage { key: key.clone(), id: fastrand::u64(..).to_string(), deleted, payload, trace: None };
                inboxes.iter_mut().for_each(|inboxes| inboxes.observe(&fact));
                let stored = self.bus.publish_state(fact, sequences.get(&key).copied().unwrap_or(0)).await.unwrap();
                sent.push(async { (key, stored.await.unwrap()) });
            }
            sequences.extend(join_all(sent).await);
            if let Some(inboxes) = &mut inboxes {
                inboxes.send().await.unwrap();
            }
            self.published.set(sequences.len());
        }
    }

    pub fn ask(&self, n: usize) {
        let name = format!("r{n}");
        self.create(Key::new(&self.name, Kind::ClusterRequest, "default", &name).unwrap(), request(&name, "shared"));
    }
}

/// A random uid of the same length as a real one. Uids are repeated in finalizers and annotations, so their length
/// affects the size of the state.
fn random_uid(_: &Key, _: u64) -> String {
    format!("{:08x}-0000-4000-8000-{:012x}", fastrand::u32(..), fastrand::u64(..1 << 48))
}
