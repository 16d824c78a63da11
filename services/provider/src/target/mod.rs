//! What a worker remembers of one *target*, a real cluster that it has claimed.
//!
//! None of it is stored. After a restart or a hand-over it is rebuilt from the platform plane and the cluster.

pub(crate) mod apply_cache;
pub(crate) mod quota_usage;

use berth_host::wake_proxy::Remote;
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use anyhow::Context as _;
use apply_cache::ApplyCache;
use berth_kube::{Api, Login};
use berth_model::{
    Secret,
    kinds::{Access, Cluster, Endpoint, Nodes},
};
use berth_runtime::Backoff;
use tokio::{
    sync::{Semaphore, watch},
    task::AbortHandle,
    time::{Instant, timeout},
};

use crate::{drivers::Provisioned, plan};

/// How many grants, and how many revocations, run at once on one target. The limits are per target, so that calls which
/// hang on a dead one do not hold up the others.
const CONCURRENCY: usize = 8;
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(8);

/// An admin's connection to a target.
pub(crate) struct Connection {
    pub api: Api,
    pub login: Login,
    /// The URL for users.
    pub public_url: String,
}

impl Connection {
    pub async fn open(made: Provisioned) -> anyhow::Result<Self> {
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
        let login = Login::parse_with_proxy(secret.0.get("kubeconfig").context("it has no kubeconfig")?.as_bytes())?;
        Self::open(Provisioned::new(login, secret.0.remove("server"))).await
    }
}

pub(crate) struct Target {
    pub uid: String,
    /// The real cluster's name. The worker uses it as a label value on the objects that it creates there.
    pub identity: String,
    /// Limits how many grants are issued at once, for all planes together.
    pub granting: Semaphore,
    /// A separate concurrency limit for revoking or narrowing access, so that this never waits behind grants or
    /// Deliveries.
    pub revoking: Semaphore,
    pub apply_cache: ApplyCache,
    /// Held while the API server's authentication configuration is rewritten. It is one file for all issuers, so
    /// concurrent changes would lose one another.
    pub authentication: tokio::sync::Mutex<()>,
    /// Held while a snapshot is saved.
    pub saving: tokio::sync::Mutex<()>,
    /// Whether the cluster sleeps. Its watches wait meanwhile, and do not keep trying to connect.
    pub is_asleep: watch::Sender<bool>,
    connection: watch::Sender<Option<Arc<Connection>>>,
    memory: Mutex<Memory>,
}

pub(crate) struct Memory {
    /// The revision (a hash of the driver's inputs, such as the Cluster's spec) for which the driver's `ensure` last
    /// succeeded.
    pub ensured: Option<String>,
    /// The revision of the latest driver call, or `teardown`. When it changes, `failures` and `waits` are reset.
    pub attempted: String,
    /// The back-off after the driver has failed.
    pub failures: Backoff,
    /// The back-off after the driver has reported that it is not finished yet.
    pub waits: Backoff,
    /// Whether the last driver operation ran into its timeout.
    pub has_hung: bool,
    /// Whether the current credential has yet to be stored in the platform plane.
    pub is_unsaved: bool,
    /// The cluster's nodes and published ports, as the driver last reported them.
    pub nodes: Option<Nodes>,
    pub ports: Vec<Endpoint>,
    pub version: Option<String>,
    /// The uid of its namespace `kube-system`, which is read with `version`.
    pub data_id: Option<String>,
    /// Whether any teardown attempt has found something to remove. A later attempt then finds nothing, and without this
    /// the audit entry would wrongly say that there was nothing to destroy.
    pub was_found: bool,
    /// When the credential was checked and `version` read. `None` after anything that may have changed either.
    pub credential_checked: Option<std::time::Instant>,
    /// When the cluster's current run of successful probes began; `None` after a failed probe.
    pub answers_since: Option<std::time::Instant>,
    /// When the target's grants were last compared with the plane's. Set it to `None` to force a comparison at the next
    /// reconcile.
    pub swept: Option<Instant>,
    /// The uids of the Accesses whose issuers this worker has configured. Their status may not say so yet, and without
    /// this the next change to the configuration would drop them.
    pub trusted: HashSet<String>,
    /// The address and key of its wake proxy, once the driver has returned them.
    pub wake_proxy: Option<Remote>,
    /// The task that waits for someone to call the cluster while it sleeps.
    pub call_watch: Option<AbortHandle>,
    /// When it was last in a warm pool, or got a new user. It is not put to sleep until its idle timeout has passed
    /// since then.
    pub needed: Option<Instant>,
    /// The value of the annotation `LOGS_WANTED` for which the cluster's logs were last delivered.
    pub logs_sent: String,
    /// For each Access that has failed, by uid: which version of it failed, and when to try again.
    grants: HashMap<String, (AccessVersion, Backoff)>,
    /// The task that watches the grants' service accounts.
    account_watch: Option<AbortHandle>,
}

/// An Access's generation, and whether it has expired. A back-off applies only while both stay the same, so that a
/// failed grant does not delay its revocation.
type AccessVersion = (i64, bool);

fn access_version(access: &Access) -> AccessVersion {
    (access.meta.generation, access.spec.expires_at.is_some_and(|expiry| expiry <= chrono::Utc::now()))
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.account_watch.iter().chain(&self.call_watch).for_each(AbortHandle::abort);
    }
}

impl Target {
    pub fn new(cluster: &Cluster) -> Self {
        let memory = Memory {
            ensured: cluster.worker_record().map(|record| record.revision),
            attempted: String::new(),
            failures: Backoff::new(Duration::from_secs(1), Duration::from_secs(60)),
            waits: Backoff::new(Duration::from_millis(500), Duration::from_secs(10)),
            has_hung: false,
            is_unsaved: false,
            nodes: cluster.nodes(),
            ports: cluster.published_ports().cloned().collect(),
            version: None,
            data_id: None,
            was_found: plan::teardown::removal_was_interrupted(cluster),
            credential_checked: None,
            answers_since: None,
            swept: None,
            trusted: HashSet::new(),
            wake_proxy: None,
            call_watch: None,
            needed: None,
            logs_sent: String::new(),
            grants: HashMap::new(),
            account_watch: None,
        };
        Self {
            uid: cluster.meta.uid.clone(),
            identity: plan::identity(cluster),
            granting: Semaphore::new(CONCURRENCY),
            revoking: Semaphore::new(CONCURRENCY),
            apply_cache: ApplyCache::default(),
            authentication: Default::default(),
            saving: Default::default(),
            is_asleep: watch::Sender::new(cluster.is_asleep()),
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

    /// The connection. If there is none yet, as just after a hand-over, this waits a little for the Cluster's job to
    /// open it.
    pub async fn await_connection(&self) -> anyhow::Result<Arc<Connection>> {
        let _ = timeout(CALL_TIMEOUT, self.connection.subscribe().wait_for(Option::is_some)).await;
        self.connection().context("the worker has no connection to the cluster yet")
    }

    /// Waits before a watch is opened again: for as long as the cluster sleeps, or else for `delay`.
    pub async fn pause_watch(target: &Weak<Self>, delay: Duration) {
        let Some(mut is_asleep) = target.upgrade().map(|target| target.is_asleep.subscribe()) else { return };
        if !*is_asleep.borrow() {
            tokio::time::sleep(delay).await;
        }
        let _ = is_asleep.wait_for(|is_asleep| !is_asleep).await;
    }

    /// Replaces the connection, and the task that watches through it.
    pub fn set_connection(&self, connection: Connection, account_watch: AbortHandle) {
        self.memory().account_watch.replace(account_watch).iter().for_each(AbortHandle::abort);
        self.connection.send_replace(Some(connection.into()));
    }

    /// How long an Access has to wait after a failure; `None` if it need not, or has changed or expired since.
    pub fn grant_delay(&self, access: &Access) -> Option<Duration> {
        self.memory()
            .grants
            .get(&access.meta.uid)
            .filter(|(failed, _)| *failed == access_version(access))?
            .1
            .remaining()
    }

    /// Counts a failure, and returns how long to wait.
    pub fn grant_failed(&self, access: &Access) -> Duration {
        let mut memory = self.memory();
        let fresh = || (access_version(access), Backoff::new(Duration::from_millis(200), Duration::from_secs(10)));
        let (failed, backoff) = memory.grants.entry(access.meta.uid.clone()).or_insert_with(fresh);
        *failed = access_version(access);
        backoff.fail()
    }

    pub fn grant_done(&self, access: &Access) {
        self.memory().grants.remove(&access.meta.uid);
    }
}
