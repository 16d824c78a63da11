//! 100,000 requests and 10,000 clusters. NATS and the deciding services are real; the planes and their watchers are
//! SIMULATED: maps in this process that take conditional writes and publish their state.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
    process::Stdio,
    time::{Duration, Instant},
};

use berth_bus::{Bus, Context, calls::Outcome, state::Fact};
use berth_model::{DnsLabel, Failure, Key, Op, Version, Written};
use berth_tests::*;
use futures::{StreamExt, future::join_all};
use tokio::sync::Notify;

use crate::{footprint::megabytes, report, seconds};

const TENANT_PLANES: usize = 10;
const REQUESTS: usize = 100_000;
const SEATS: usize = 10;
/// How many requests wait at most.
const WINDOW: usize = 1000;
const SERVICES: [&str; 4] = ["scheduler", "access-granter", "tenancy", "provider"];

struct Simulated<'a> {
    name: DnsLabel,
    bus: Bus,
    objects: RefCell<HashMap<Key, Value>>,
    revision: Cell<u64>,
    unpublished: RefCell<HashSet<Key>>,
    changed: Notify,
    granted: &'a Cell<usize>,
}

impl<'a> Simulated<'a> {
    async fn new(berth: &Berth, name: &str, granted: &'a Cell<usize>) -> Self {
        let context = Context::read(&berth.folder.join(format!("services/watcher-{name}/bus.json"))).unwrap();
        let bus = eventually("NATS answers", async || Bus::connect(&context).await).await;
        let (objects, revision, unpublished, changed) = Default::default();
        let plane = Self { name: name.parse().unwrap(), bus, objects, revision, unpublished, changed, granted };
        plane.create(Key::marker(&plane.name), json!({"metadata": {"name": name}, "spec": {"synced": true}}));
        plane
    }

    fn create(&self, key: Key, mut object: Value) -> Written {
        let uid = format!("{:08x}-0000-4000-8000-{:012x}", fastrand::u32(..), fastrand::u64(..1 << 48));
        let meta = json!({"uid": uid, "generation": 1, "creationTimestamp": chrono::Utc::now()});
        json_patch::merge(&mut object, &json!({"metadata": meta}));
        let mut whole = json!({});
        // As an API server drops nulls.
        json_patch::merge(&mut whole, &object);
        self.store(key, whole)
    }

    fn store(&self, key: Key, mut object: Value) -> Written {
        self.revision.update(|revision| revision + 1);
        let version =
            Version { uid: text(&object["metadata"]["uid"]).into(), resource_version: self.revision.get().to_string() };
        object["metadata"]["resourceVersion"] = version.resource_version.clone().into();
        self.objects.borrow_mut().insert(key.clone(), object);
        self.unpublished.borrow_mut().insert(key);
        self.changed.notify_one();
        Written { version: Some(version), ..Written::default() }
    }

    fn perform(&self, key: Key, op: Op) -> Result<Written, Failure> {
        let old = self.objects.borrow().get(&key).filter(|object| !is_gone(object)).cloned();
        let (mut object, version, patch) = match (op, old) {
            (Op::Create(object), None) => return Ok(self.create(key, object)),
            (Op::Patch(version, patch), Some(old)) => (old, version, patch),
            (Op::Status(version, status), Some(old)) => (old, version, json!({"status": status})),
            (Op::Delete(version), Some(old)) => {
                (old, version, json!({"metadata": {"deletionTimestamp": chrono::Utc::now()}}))
            }
            (op, _) if op.changes_object() => return Err(Failure::Conflict),
            (op, _) => return Err(Failure::Refused(format!("a simulated plane cannot {}", op.verb()))),
        };
        if object["metadata"]["resourceVersion"] != version.resource_version {
            return Err(Failure::Conflict);
        }
        let is_news = patch["status"]["phase"] == "Granted" && object["status"]["phase"] != "Granted";
        self.granted.update(|granted| granted + usize::from(is_news));
        json_patch::merge(&mut object, &patch);
        Ok(self.store(key, object))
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
            for key in self.unpublished.take() {
                let (payload, deleted) =
                    (self.objects.borrow()[&key].to_string().into(), is_gone(&self.objects.borrow()[&key]));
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

fn is_gone(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null() && object["metadata"]["finalizers"][0].is_null()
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
    let mappings = json!({"purposeMappings": {"shared": purpose("none", "Shared", json!({"tenancyCount": SEATS}))}});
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
        let clusters = planes[0].objects.borrow().keys().filter(|key| key.kind() == Kind::Cluster).count();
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
    let objects = planes[0].objects.borrow();
    let fullest = objects.values().map(|cluster| tenants(cluster).len()).max().unwrap();
    report(
        "simulated planes: tenants of the fullest cluster",
        fullest.to_string(),
        &format!("at most {SEATS}"),
        fullest <= SEATS,
    )
}
