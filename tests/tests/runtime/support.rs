//! A NATS server, and a controller whose state updates and jobs the test controls.

use std::{net::Ipv4Addr, process::Stdio, sync::Arc, time::Duration};

use berth_bus::{Bus, Context, Role, accounts::OWN_SERVER, feed::Update};
use berth_model::{Any, Change, DnsLabel, Key, Known, Lane, Plan, Planner, Priority, View, kinds::Cluster};
use berth_runtime::{Controller, Health, Membership, Service};
use berth_tests::*;
use tokio::{
    process::Child,
    sync::{mpsc, oneshot, watch},
};

pub struct Nats {
    server: Child,
    name: &'static str,
    port: u16,
    folder: tempfile::TempDir,
}

impl Nats {
    /// Returns once the server has Berth's streams.
    pub async fn start() -> Self {
        Self::start_named("other").await
    }

    /// Starts a server with the name that Berth gives its own, so that the state stream is not flushed to disk.
    pub async fn start_own() -> Self {
        Self::start_named(OWN_SERVER).await
    }

    async fn start_named(name: &'static str) -> Self {
        let port = berth_host::free_port(Ipv4Addr::LOCALHOST.into()).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let nats = Self { server: Self::spawn(name, port, &folder), name, port, folder };
        let bus = nats.connect(&Role::Scheduler).await;
        eventually("the streams exist", async || bus.ensure_shared_streams(1).await).await;
        nats
    }

    fn spawn(name: &str, port: u16, folder: &tempfile::TempDir) -> Child {
        let mut command = tool("nats-server");
        command
            .args(["--jetstream", "--addr=127.0.0.1", "--name", name, &format!("--port={port}"), "--store_dir"])
            .arg(folder.path());
        command.stderr(Stdio::null()).spawn().unwrap()
    }

    pub async fn kill_and_restart(&mut self) {
        self.server.kill().await.unwrap();
        self.server = Self::spawn(self.name, self.port, &self.folder);
    }

    pub async fn stop_and_restart(&mut self) {
        signal(self.server.id().unwrap() as i32, Signal::INT);
        self.server.wait().await.unwrap();
        self.server = Self::spawn(self.name, self.port, &self.folder);
    }

    fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    pub async fn connect(&self, role: &Role) -> Bus {
        let context = Context { url: self.url(), inbox_prefix: role.inbox_prefix(), ..Context::default() };
        eventually("NATS answers", async || Bus::connect(&context).await).await
    }

    /// A client that is not Berth's.
    pub async fn bare_client(&self) -> async_nats::Client {
        async_nats::connect(self.url()).await.unwrap()
    }
}

/// The key of a Cluster.
pub fn key(plane: &'static str, name: &str) -> Key {
    Key::new(&DnsLabel::fixed(plane), Kind::Cluster, "ns", name).unwrap()
}

pub fn payload(version: u32) -> Value {
    json!({"metadata": {"uid": "uid", "resourceVersion": version.to_string()}})
}

/// A change that sets a Cluster of the platform plane to this resourceVersion.
pub fn cluster(name: &str, version: u32) -> Change {
    Change::Present(Any::parse(key("platform", name), payload(version).to_string().as_bytes()).unwrap())
}

/// A planner with one task for each Cluster. Its jobs are plain strings, and one whose first word is `urgent` or
/// `queued` gets that priority.
pub struct EachCluster(Box<PlanCluster>);

type PlanCluster = dyn Fn(&View<()>, &Cluster) -> Plan<String> + Send + Sync;

impl Planner for EachCluster {
    type Task = Key;
    type Term = ();
    type Job = String;

    const READS: &'static [Kind] = &[Kind::Cluster];

    fn tasks(&self, object: &Any) -> Vec<Key> {
        matches!(object, Any::Cluster(_)).then(|| object.key().clone()).into_iter().collect()
    }

    fn terms(&self, _: &Any) -> Vec<()> {
        vec![]
    }

    fn plan(&self, view: &View<()>, key: &Key) -> Known<Plan<String>> {
        Ok(view.get(key)?.map_or_else(Plan::idle, |cluster| (self.0)(view, cluster)))
    }

    fn priority(&self, _: &View<()>, _: &Key, plan: &Plan<String>) -> Priority {
        match plan.job.as_ref().and_then(|job| job.split(' ').next()) {
            Some("urgent") => Priority::Urgent,
            Some("queued") => Priority::Queued(Lane { name: "only".into(), width: 1 }),
            _ => Priority::Normal,
        }
    }
}

/// Sending on this ends a job. The value is the delay after which its task is planned again.
pub type Finish = oneshot::Sender<Option<Duration>>;

/// A running controller. It starts as the leader, with nothing cached.
pub struct Running {
    pub nats: Nats,
    pub bus: Bus,
    pub controller: Arc<Controller<EachCluster>>,
    pub updates: mpsc::Sender<Update>,
    pub membership: watch::Sender<Membership>,
    pub ended: tokio::task::JoinHandle<anyhow::Result<()>>,
    jobs: mpsc::UnboundedReceiver<(String, Finish)>,
}

impl Running {
    pub async fn start(plan: impl Fn(&View<()>, &Cluster) -> Plan<String> + Send + Sync + 'static) -> Self {
        let (nats, role) = (Nats::start().await, Role::Scheduler);
        let service = Service { bus: nats.connect(&role).await, role, health: Health::default() };
        let controller = Controller::new(&service, EachCluster(Box::new(plan)));
        let ((updates, feed), (started, jobs)) = (mpsc::channel(16), mpsc::unbounded_channel());
        let membership = watch::Sender::new(Membership { leading: true, ..Membership::default() });
        let perform = move |job| {
            let (finish, finished) = oneshot::channel();
            let _ = started.send((job, finish));
            async { finished.await.ok().flatten() }
        };
        let (own, leadership) = (controller.clone(), membership.subscribe());
        let ended =
            tokio::spawn(async move { own.run(feed, leadership, |membership| membership.leading, perform).await });
        Self { nats, bus: service.bus, controller, updates, membership, ended, jobs }
    }

    /// Replays a synced platform plane with one Cluster, and returns once the controller has acted on it.
    pub async fn replay(&self, name: &str, version: u32) {
        let replay = vec![cluster(name, version), Change::synced(&DnsLabel::platform())];
        self.send(Update::Reset(replay), name, version).await;
    }

    /// Changes one Cluster, and returns once the controller has acted on it.
    pub async fn change(&self, name: &str, version: u32) {
        self.send(Update::Change(cluster(name, version)), name, version).await;
    }

    async fn send(&self, update: Update, name: &str, version: u32) {
        assert!(self.updates.send(update).await.is_ok(), "the controller has stopped");
        let (key, version) = (key("platform", name), version.to_string());
        in_time(self.controller.until(|engine| engine.resource_version(&key) == Some(&version))).await;
    }

    /// Waits for the next job to start. The job runs until its `Finish` is used or dropped.
    pub async fn next_job(&mut self) -> (String, Finish) {
        in_time(self.jobs.recv()).await.unwrap()
    }
}
