//! What a worker remembers of one of its clusters. All of it can be rebuilt from the platform plane.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Context as _;
use berth_kube::{Api, Login};
use berth_model::{
    Key, Secret,
    kinds::{Access, Cluster, Endpoint, Nodes},
};
use berth_runtime::Backoff;
use tokio::{
    sync::{Semaphore, watch},
    task::AbortHandle,
    time::{Instant, timeout},
};

use crate::{Worker, access::watch_accounts, deliver::Depot, drivers::Made, plan};

/// Grants and revocations at once on one target. Each target has its own, so a dead one holds up no other.
const LANES: usize = 8;
const CALL_TIMEOUT: Duration = Duration::from_secs(8);

/// An admin's connection to a target.
pub(crate) struct Connection {
    pub api: Api,
    pub login: Login,
    /// The URL for users.
    pub public_url: String,
}

impl Connection {
    pub async fn open(made: Made) -> anyhow::Result<Self> {
        let api = Api::new(&made.login).await?.with_timeout(CALL_TIMEOUT);
        Ok(Self { api, public_url: made.public_url.unwrap_or_else(|| made.login.server.clone()), login: made.login })
    }

    pub fn to_secret(&self) -> Secret {
        Secret(
            [("kubeconfig".into(), self.login.to_yaml("cluster", "admin")), ("server".into(), self.public_url.clone())]
                .into(),
        )
    }

    pub async fn from_secret(mut secret: Secret) -> anyhow::Result<Self> {
        let login = Login::parse(secret.0.get("kubeconfig").context("it has no kubeconfig")?.as_bytes())?;
        Self::open(Made::new(login, secret.0.remove("server"))).await
    }
}

pub(crate) struct Target {
    pub uid: String,
    pub identity: String,
    pub lanes: Semaphore,
    pub depot: Depot,
    /// Orders changes to the API server's authentication configuration.
    pub authentication: tokio::sync::Mutex<()>,
    connection: watch::Sender<Option<Arc<Connection>>>,
    memory: Mutex<Memory>,
}

pub(crate) struct Memory {
    /// The revision that the driver last made true.
    pub ensured: Option<String>,
    /// The revision that `failures` and `waits` are about. Another starts afresh.
    pub attempted: String,
    pub failures: Backoff,
    pub waits: Backoff,
    /// Whether the last driver operation ran into its timeout.
    pub has_hung: bool,
    /// Whether the platform plane lacks the present credential.
    pub is_unsaved: bool,
    /// What the driver last said of the cluster's nodes and published ports.
    pub nodes: Option<Nodes>,
    pub ports: Vec<Endpoint>,
    pub version: Option<String>,
    /// When `version` was read; `None` after anything that may have changed it.
    pub identified: Option<std::time::Instant>,
    /// When the target's grants were last compared with the plane's; `None` asks for it now.
    pub swept: Option<Instant>,
    /// The uids of the Accesses whose issuer this worker has had trusted. Their status may not show it yet.
    pub trusted: HashSet<String>,
    /// By the uid of the Access, with the generation that failed.
    grants: HashMap<String, (i64, Backoff)>,
    lookout: Option<AbortHandle>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.lookout.iter().for_each(AbortHandle::abort);
    }
}

impl Target {
    fn new(cluster: &Cluster) -> Self {
        let stored = cluster.status.detail.provider_status.as_ref().and_then(|status| status["revision"].as_str());
        let memory = Memory {
            ensured: stored.map(Into::into),
            attempted: String::new(),
            failures: Backoff::new(Duration::from_secs(1), Duration::from_secs(60)),
            waits: Backoff::new(Duration::from_millis(500), Duration::from_secs(10)),
            has_hung: false,
            is_unsaved: false,
            nodes: cluster.nodes(),
            ports: cluster.published_ports().cloned().collect(),
            version: None,
            identified: None,
            swept: None,
            trusted: HashSet::new(),
            grants: HashMap::new(),
            lookout: None,
        };
        Self {
            uid: cluster.meta.uid.clone(),
            identity: plan::identity(cluster),
            lanes: Semaphore::new(LANES),
            depot: Depot::default(),
            authentication: Default::default(),
            connection: watch::Sender::new(None),
            memory: Mutex::new(memory),
        }
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn connection(&self) -> Option<Arc<Connection>> {
        self.connection.borrow().clone()
    }

    /// Waits a little for the cluster's own job to connect, as after a hand-over.
    pub async fn await_connection(&self) -> anyhow::Result<Arc<Connection>> {
        let _ = timeout(CALL_TIMEOUT, self.connection.subscribe().wait_for(Option::is_some)).await;
        self.connection().context("the worker has no connection to the cluster yet")
    }

    /// How long an Access that failed as it now stands has to wait.
    pub fn grant_delay(&self, access: &Access) -> Option<Duration> {
        self.memory()
            .grants
            .get(&access.meta.uid)
            .filter(|(generation, _)| *generation == access.meta.generation)?
            .1
            .remaining()
    }

    /// Counts a failure, and returns how long to wait.
    pub fn grant_failed(&self, access: &Access) -> Duration {
        let mut memory = self.memory();
        let fresh = || (0, Backoff::new(Duration::from_millis(200), Duration::from_secs(10)));
        let (generation, backoff) = memory.grants.entry(access.meta.uid.clone()).or_insert_with(fresh);
        *generation = access.meta.generation;
        backoff.fail()
    }

    pub fn grant_done(&self, access: &Access) {
        self.memory().grants.remove(&access.meta.uid);
    }
}

impl Worker {
    pub(crate) fn target(&self, cluster: &Cluster) -> Arc<Target> {
        let mut targets = self.targets.lock().unwrap_or_else(PoisonError::into_inner);
        let target = targets.entry(cluster.key.clone()).or_insert_with(|| Target::new(cluster).into());
        if target.uid != cluster.meta.uid {
            *target = Target::new(cluster).into();
        }
        target.clone()
    }

    pub(crate) fn forget(&self, cluster: &Key) {
        let old = self.targets.lock().unwrap_or_else(PoisonError::into_inner).remove(cluster);
        // Its watches go with it, and only a pass opens new ones.
        old.inspect(|target| target.depot.wake_all(&self.controller));
    }

    /// Uses this connection from now on.
    pub(crate) fn connect(&self, cluster: &Key, target: &Arc<Target>, connection: Connection) {
        let lookout = tokio::spawn(watch_accounts(
            self.controller.clone(),
            cluster.clone(),
            Arc::downgrade(target),
            connection.api.clone(),
        ));
        target.memory().lookout.replace(lookout.abort_handle()).iter().for_each(AbortHandle::abort);
        target.connection.send_replace(Some(connection.into()));
    }
}
