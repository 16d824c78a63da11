//! 100,000 requests and 10,000 clusters. NATS and the deciding services are real; the planes and their watchers are
//! SIMULATED: stores in this process that take conditional writes and publish their state.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    process::Stdio,
    time::{Duration, Instant},
};

use berth_bus::{Bus, Context, calls::Outcome, state::Fact};
use berth_memory_plane::{Event, Store};
use berth_model::{DnsLabel, Failure, Key, Op, Written, kinds::phase::GRANTED};
use berth_tests::*;
use chrono::Utc;
use futures::{StreamExt, future::join_all};
use tokio::sync::Notify;

use crate::{footprint::megabytes, report, seconds};

const TENANT_PLANES: usize = 10;
const REQUESTS: usize = 100_000;
const TENANTS_PER_CLUSTER: usize = 10;
/// How many requests wait at most.
const WINDOW: usize = 1000;
const SERVICES: [&str; 4] = ["scheduler", "access-granter", "tenancy", "provider"];

/// A plane with its watcher.
struct Simulated<'a> {
    name: DnsLabel,
    bus: Bus,
    store: RefCell<Store>,
    changed: Notify,
    granted: &'a Cell<usize>,
}

impl<'a> Simulated<'a> {
    async fn new(berth: &Berth, name: &str, granted: &'a Cell<usize>) -> Self {
        let context = Context::read(&berth.folder.join(format!("services/watcher-{name}/bus.json"))).unwrap();
        let bus = eventually("NATS answers", async || Bus::connect(&context).await).await;
        let (store, changed) = (Store::with_uids(random_uid).into(), Notify::new());
        let plane = Self { name: name.parse().unwrap(), bus, store, changed, granted };
        plane.create(Key::marker(&plane.name), json!({"metadata": {"name": name}, "spec": {"synced": true}}));
        plane
    }

    fn create(&self, key: Key, object: Value) {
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
                    // It was removed during this loop, which the next events will say.
                    (None, None) => continue,
                };
                let deleted = removed.is_some();
                let fact = Fact { key: key.clone(), id: fastrand::u64(..).to_string(), deleted, payload, trace: None };
                let stored = self.bus.publish_state(fact, sequences.get(&key).copied().unwrap_or(0)).await.unwrap();
                sent.push(async { (key, stored.await.unwrap()) });
            }
            sequences.extend(join_all(sent).await);
        }
    }

    fn ask(&self, n: usize) {
        let name = format!("r{n}");
        self.create(Key::new(&self.name, Kind::ClusterRequest, "default", &name).unwrap(), request(&name, "shared"));
    }
}

/// As long as a real uid, since it is repeated in finalizers and annotations, and so affects the size of the state.
fn random_uid(_: &Key, _: u64) -> String {
    format!("{:08x}-0000-4000-8000-{:012x}", fastrand::u32(..), fastrand::u64(..1 << 48))
}

pub async fn measure() -> bool {
    let (berth, granted) = (Berth::unstarted(), Cell::new(0));
    let names: Vec<String> =
        ["platform".into()].into_iter().chain((0..TENANT_PLANES).map(|n| format!("team-{n}"))).collect();
    let listed: serde_json::Map<_, _> = names.iter().map(|name| (name.clone(), json!("external"))).collect();
    berth.ok("init").await;
    let mut settings: Value = serde_json::from_str(&berth.read("settings.json")).unwrap();
    settings["planes"] = listed.into();
    berth_host::files::write_json(&berth.folder.join("settings.json"), &settings).unwrap();
    berth.ok("init").await;
    let mut server = tool("nats-server");
    let nats = server.args(["-c", "bus/nats.conf"]).current_dir(&berth.folder).stderr(Stdio::null()).spawn().unwrap();
    let planes = join_all(names.iter().map(|name| Simulated::new(&berth, name, &granted))).await;
    planes[0].bus.ensure_shared_streams(1).await.unwrap();
    let mappings =
        json!({"purposeMappings": {"shared": purpose("none", "Shared", json!({"tenancyCount": TENANTS_PER_CLUSTER}))}});
    let config = Key::platform(Kind::SchedulerConfig, "", "default").unwrap();
    planes[0].create(config, object(Kind::SchedulerConfig, "default", mappings));

    let work = async {
        let mut services = SERVICES.map(|service| berth.spawn(service));
        let (mut asked, mut tenths) = (0, Vec::new());
        let mut grant = async |count: usize| {
            let (started, mut moved) = (Instant::now(), (0, Instant::now()));
            while granted.get() < count {
                let more = asked..count.min(granted.get() + WINDOW);
                asked += more.map(|n| planes[1 + n % TENANT_PLANES].ask(n)).count();
                moved = if moved.0 == granted.get() { moved } else { (granted.get(), Instant::now()) };
                assert!(moved.1.elapsed() < PATIENCE, "no grant after {}", moved.0);
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            started.elapsed()
        };
        grant(1).await;
        for tenth in 1..=10 {
            tenths.push(grant(REQUESTS * tenth / 10).await);
        }
        let clusters = planes[0].store.borrow().iter().filter(|(key, _)| key.kind() == Kind::Cluster).count();
        let show = |what: &str, figure: String| report(&format!("simulated planes: {what}"), figure, "", true);
        show(&format!("{REQUESTS} requests, {clusters} clusters made"), seconds(tenths.iter().sum()));
        show("the first tenth", seconds(tenths[0]));
        show("the last tenth", seconds(tenths[9]));
        for (name, process) in SERVICES.into_iter().zip(&services).chain([("NATS", &nats)]) {
            show(&format!("memory of {name}"), format!("{:.0} MB", megabytes(process.id().unwrap() as i32)));
        }
        let stored = walk(&berth.folder.join("nats")).into_iter().filter_map(|file| file.metadata().ok());
        show("the bus on disk", format!("{} MB", stored.map(|file| file.len()).sum::<u64>() / 1_000_000));
        services[0].kill().await.unwrap();
        services[0] = berth.spawn("scheduler");
        show("a grant after the scheduler's restart", seconds(grant(REQUESTS + 1).await));
    };
    tokio::select! {
        () = work => {}
        _ = join_all(planes.iter().map(async |plane| tokio::join!(plane.serve(), plane.publish()))) => unreachable!(),
    }
    let platform = planes[0].store.borrow();
    let fullest = platform.iter().map(|(_, cluster)| tenants(cluster).len()).max().unwrap();
    report(
        "simulated planes: tenants of the fullest cluster",
        fullest.to_string(),
        &format!("at most {TENANTS_PER_CLUSTER}"),
        fullest <= TENANTS_PER_CLUSTER,
    )
}
