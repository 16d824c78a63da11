//! One reconcile of one cluster: probe it, run its driver if necessary, and write its status.

mod address;
mod brake;
mod data;
mod driving;
mod fence;
mod logs;
mod progress;
mod sleep;
mod teardown;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context as _;
use berth_host::{Listen, lifetime};
use berth_kube::Path;
use berth_model::{
    Failure, Op, Readiness, Reason, Write,
    json::{to_text, to_value},
    kinds::{cluster_phase::*, *},
    names, version, well_known,
};
use chrono::Utc;
use k8s_openapi::apimachinery::pkg::version::Info;
use serde_json::json;
use tokio::sync::watch;

use crate::{
    Worker,
    drivers::{self, Driver, Progress, Refusal},
    plan::{
        Offer,
        progress::{Stage, Work, describe},
        status::{self, readiness_while_serving, unreachable, with_deletion_advice},
    },
    target::{Connection, Target},
};

/// How often a cluster is probed. Including the probe's timeout, a cluster that stops answering is reported as not
/// ready within twelve seconds.
const PROBE_EVERY: Duration = Duration::from_secs(3);
/// A cluster that has answered every probe for this long is called *quiet*, and is probed less often.
const QUIET_AFTER: Duration = Duration::from_secs(30);
/// How often a quiet cluster is probed. This is the longest interval at which one that stops answering is still
/// reported as not ready within fifteen seconds. A crash is noticed sooner: it breaks the worker's watch, which
/// triggers a probe.
const QUIET_PROBE_EVERY: Duration = Duration::from_secs(6);
/// How often a probe also reads the cluster's version and checks that the credential still works. After a watch has
/// broken, the next probe does so at once.
const CHECK_CREDENTIAL_EVERY: Duration = Duration::from_secs(30);
const QUIET_CHECK_CREDENTIAL_EVERY: Duration = Duration::from_secs(600);

struct Reconcile<'a> {
    worker: &'a Worker,
    cluster: &'a Cluster,
    offer: &'a Offer,
    config: &'a ProviderConfig,
    target: Arc<Target>,
    driver: Box<dyn Driver + 'a>,
    /// A hash of the driver's inputs. When it changes, the driver's `ensure` must run again.
    revision: String,
    /// When this reconcile began. It counts as the time of the first ownership check (see [`Reconcile::fence`]). That
    /// check is really sent a little later. The difference is safe, because it only makes the check expire sooner.
    began: Instant,
    stage: watch::Sender<Stage>,
}

impl Worker {
    pub(crate) async fn reconcile(&self, cluster: &Cluster, offer: &Offer) -> Option<Duration> {
        let Some((config, driver)) =
            offer.config.as_ref().and_then(|config| Some((config, drivers::select(&config.spec, &self.options)?)))
        else {
            let write = cluster.set_conditions(&status::config_not_found(&offer.profile), Utc::now());
            return self.controller.write(write).await.is_err().then_some(PROBE_EVERY);
        };
        let mut inputs = vec![
            to_value(&cluster.spec),
            to_value(offer.profile.meta.annotation(well_known::PARAMETERS)),
            to_value(&config.spec.manifest),
        ];
        // The listen address is an input only if it is not the default. Earlier releases did not include it, so always
        // including it would change the stored revisions, and run `ensure` again for existing clusters.
        let listens_here = config.spec.local.is_some() || config.spec.docker.is_some();
        inputs
            .extend((listens_here && self.options.listen != Listen::default()).then(|| to_value(&self.options.listen)));
        let reconcile = Reconcile {
            worker: self,
            cluster,
            offer,
            config,
            target: self.target(cluster),
            driver,
            revision: names::long_hash(&[&to_text(inputs)]),
            began: Instant::now(),
            stage: watch::Sender::new(Stage::Running),
        };
        if cluster.has_no_live_worker() {
            // This worker was paused or disconnected, and the scheduler has overwritten the Cluster's status with
            // `NoWorker`, which hides any earlier error. Reset the back-off, so that the next attempt soon writes the
            // real status.
            reconcile.target.memory().attempted.clear();
        }
        let result = if cluster.can_tear_down() { reconcile.tear_down().await } else { reconcile.keep_running().await };
        Some(match result {
            // A quiet cluster is reconciled every `QUIET_PROBE_EVERY`, or sooner if its certificates are short-lived,
            // since a reconcile also renews them.
            Ok(PROBE_EVERY) if reconcile.is_quiet() => lifetime::check_interval().clamp(PROBE_EVERY, QUIET_PROBE_EVERY),
            Ok(delay) => delay.min(PROBE_EVERY),
            Err(Failure::Conflict) => Duration::from_millis(20),
            Err(failure) => {
                tracing::warn!("{}: {failure}", cluster.key);
                Duration::from_secs(1)
            }
        })
    }
}

impl Reconcile<'_> {
    /// Probes the cluster, and runs the driver's `ensure` if it is new, unhealthy or out of date. Returns how long to
    /// wait before the next reconcile.
    async fn keep_running(&self) -> Result<Duration, Failure> {
        self.load_credential().await?;
        if self.sleep_or_wake().await? {
            return Ok(PROBE_EVERY);
        }
        let mut health = self.probe().await;
        if health.is_err() && self.driver.is_imported() {
            // An imported cluster's kubeconfig Secret may have been replaced. For such a cluster `ensure` only reads
            // the credential again, which is cheap, so try that at once.
            health = match self.ensure(Work::Repair).await {
                Ok(_) => self.probe().await,
                Err(error) => Err(error),
            };
        }
        let refusal = self.refusal();
        let is_current = self.target.memory().ensured.as_ref() == Some(&self.revision);
        let error = match (health, &refusal) {
            (Ok(()), _) if is_current || refusal.is_some() => return self.finish_healthy(refusal).await,
            (_, Some(refusal)) if !self.has_been_ready() => {
                return self.report(status::never_started(refusal)).await;
            }
            (Err(error), _) if self.driver.is_imported() => {
                let is_unauthorized = error.downcast_ref().and_then(berth_kube::Error::code) == Some(401);
                let error =
                    if is_unauthorized { error.context("its credential has ended, so import it again") } else { error };
                return self.report(unreachable(self.cluster, &error)).await;
            }
            (health, _) => health.err(),
        };

        let work = match &error {
            _ if !self.has_been_ready() => Work::Create,
            Some(_) => Work::Repair,
            None => Work::Update,
        };
        let is_retry = self.remaining_backoff(&self.revision).is_some() || self.is_retry();
        let should_report = match work {
            Work::Repair => self.cluster.status.is_ready() || self.cluster.has_no_live_worker(),
            _ => !is_retry,
        };
        let interim_status = should_report.then(|| describe(self.cluster, work, Stage::Running, error.as_ref()));
        if let Some(delay) = self.remaining_backoff(&self.revision) {
            self.worker
                .controller
                .write(
                    interim_status.and_then(|interim_status| self.cluster.set_conditions(&interim_status, Utc::now())),
                )
                .await?;
            return Ok(delay);
        }
        self.fence(interim_status).await?;
        let readiness = match self.with_progress_reports(work, self.ensure(work)).await {
            Ok(Progress::Done(())) => match self.probe().await {
                Ok(()) => return self.finish_healthy(refusal).await,
                Err(error) => unreachable(self.cluster, &error),
            },
            Ok(Progress::Waiting(cause)) => {
                let delay = self.target.memory().waits.fail();
                let readiness = Readiness::reconciling(
                    if self.has_been_ready() && error.is_some() { NOT_READY } else { PROGRESSING },
                    Reason::WaitingForDriver,
                    cause,
                );
                self.report(if error.is_none() { readiness.still_ready() } else { readiness }).await?;
                return Ok(delay);
            }
            Err(failure) if error.is_none() => {
                Readiness::stalled(READY, Reason::DriverFailed, format!("{failure:#}")).still_ready()
            }
            Err(failure) => Readiness::stalled(
                ERROR,
                Refusal::reason(&failure),
                with_deletion_advice(self.cluster, format!("{failure:#}")),
            ),
        };
        let delay = self.target.memory().failures.fail();
        self.report(readiness).await.map(|_| delay)
    }

    fn running_version(&self) -> Option<&str> {
        self.cluster.meta.label(well_known::RUNNING_VERSION).filter(|_| self.has_been_ready())
    }

    /// Why the wanted Kubernetes version cannot be provided, if it cannot.
    fn refusal(&self) -> Option<String> {
        self.offer.version_refusal(self.cluster)
    }

    fn has_been_ready(&self) -> bool {
        self.cluster.has_been_ready()
    }

    /// The *fence*: checks that this worker still owns the Cluster, before a driver runs. A conditional status write,
    /// or else a live read, proves that the Cluster is unchanged and so is still claimed by this worker. Without it, a
    /// worker with a stale cache could run a driver beside the new owner's.
    async fn fence(&self, interim_status: Option<Readiness>) -> Result<(), Failure> {
        let write = interim_status
            .and_then(|interim_status| self.cluster.set_conditions(&interim_status, Utc::now()))
            .unwrap_or_else(|| self.cluster.confirm());
        self.worker.controller.write([write]).await.map(drop)
    }

    async fn load_credential(&self) -> Result<(), Failure> {
        if self.target.connection().is_none() && self.has_been_ready() && !self.driver.is_imported() {
            let stored = self.call(Op::ReadCredential(self.cluster.meta.uid.clone())).await?.secret;
            if let Ok(connection) = Connection::from_secret(stored.unwrap_or_default()).await {
                self.worker.connect(&self.cluster.key, &self.target, connection);
            }
        }
        Ok(())
    }

    async fn call(&self, op: Op) -> Result<berth_model::Written, Failure> {
        self.worker.controller.write([Write::new(&self.cluster.key, op)]).await
    }

    /// Checks the cluster's health. A quiet cluster's version and credential are checked less often, unless it is
    /// imported: an imported cluster's credential can expire or be revoked at any time.
    async fn probe(&self) -> anyhow::Result<()> {
        let check_credential_every = if self.is_quiet() && !self.driver.is_imported() {
            QUIET_CHECK_CREDENTIAL_EVERY
        } else {
            CHECK_CREDENTIAL_EVERY
        };
        let since = self.target.memory().answers_since.take();
        self.probe_once(check_credential_every).await?;
        self.target.memory().answers_since = since.or(Some(Instant::now()));
        Ok(())
    }

    /// Whether the cluster is Ready and has answered every probe for [`QUIET_AFTER`]. One that can sleep never counts
    /// as quiet: its idle time is checked at each reconcile, so reconciles must stay frequent.
    fn is_quiet(&self) -> bool {
        let is_stable =
            self.cluster.is_ready() && !self.cluster.meta.is_deleting() && !crate::plan::sleep::may_sleep(self.cluster);
        is_stable && self.target.memory().answers_since.is_some_and(|since| since.elapsed() > QUIET_AFTER)
    }

    async fn probe_once(&self, check_credential_every: Duration) -> anyhow::Result<()> {
        let connection = self.target.connection().context("it has no credential yet")?;
        let credential_checked =
            self.target.memory().credential_checked.take().filter(|since| since.elapsed() < check_credential_every);
        self.driver.check(&self.target.identity)?;
        match credential_checked {
            Some(_) => connection.api.probe().await?,
            None => self.check_version_and_credential(&connection).await?,
        }
        self.target.memory().credential_checked = credential_checked.or(Some(Instant::now()));
        let Some(nodes) = self.target.memory().nodes else { return Ok(()) };
        self.driver.check_nodes(&connection.api, nodes).await
    }

    /// Reads the cluster's Kubernetes version, and checks that the credential works.
    async fn check_version_and_credential(&self, connection: &Connection) -> anyhow::Result<()> {
        // `/version` is open to anonymous callers. `/api` is not, so it shows whether the credential still works.
        let (version_path, api_path) = (Path::fixed("/version"), Path::fixed("/api"));
        let (api, data_id) = (&connection.api, async { Ok(data::read_id(&connection.api).await) });
        let (version_info, _, (), data_id) =
            futures::try_join!(api.get(&version_path), api.get(&api_path), api.probe(), data_id)?;
        self.target.memory().data_id = data_id;
        let numbers = version_info
            .and_then(|version_info| version::numbers(&serde_json::from_value::<Info>(version_info).ok()?.git_version))
            .context("the server is not a Kubernetes API server")?;
        self.target.memory().version = Some(numbers.iter().take(3).map(u32::to_string).collect::<Vec<_>>().join("."));
        Ok(())
    }

    /// The latest cached version of the Cluster. Returns a conflict if this reconcile's results no longer apply to it,
    /// because its uid, its spec, its worker or its readiness for teardown has changed.
    fn latest(&self) -> Result<Arc<Cluster>, Failure> {
        let latest = self.worker.controller.read(|view| view.last_seen::<ClusterSpec>(&self.cluster.key).cloned());
        let applies = |latest: &Arc<Cluster>| {
            latest.meta.uid == self.cluster.meta.uid
                && latest.spec == self.cluster.spec
                && self.worker.me.owns(latest)
                && latest.can_tear_down() == self.cluster.can_tear_down()
        };
        latest.filter(applies).ok_or(Failure::Conflict)
    }

    async fn report(&self, readiness: Readiness) -> Result<Duration, Failure> {
        self.worker.controller.write(self.latest()?.set_conditions(&readiness, Utc::now())).await.map(|_| PROBE_EVERY)
    }

    /// Finishes the reconcile of a cluster whose API server answers: stores its credential, cleans up orphaned grants,
    /// and reports its status.
    async fn finish_healthy(&self, refusal: Option<String>) -> Result<Duration, Failure> {
        self.renew().await;
        let connection = self.target.connection().ok_or(Failure::Conflict)?;
        let (is_unsaved, version, revision, nodes, ports) = {
            let mut memory = self.target.memory();
            memory.failures.reset();
            memory.waits.reset();
            (memory.is_unsaved, memory.version.clone(), memory.ensured.clone(), memory.nodes, memory.ports.clone())
        };
        if is_unsaved {
            self.call(Op::StoreCredential(self.cluster.meta.uid.clone(), connection.to_secret())).await?;
            self.target.memory().is_unsaved = false;
        }
        self.record_replaced_data().await?;
        let was_used = match self.worker.sweep_if_due(self.cluster, &self.target, &connection.api).await {
            Ok(was_used) => was_used,
            Err(error) => {
                return self
                    .report(Readiness::stalled(
                        NOT_READY,
                        Reason::Unusable,
                        format!("the cluster answers, but: {error:#}"),
                    ))
                    .await;
            }
        };

        let is_long_lived = self.has_become_long_lived(&connection).await;
        let (cluster, provider_info) =
            (self.latest()?, nodes.map_or_else(|| self.driver.description().into(), Nodes::describe));
        // The cluster is checked for earlier use only while it is warm. Otherwise the annotation is left as it is.
        let used =
            if self.cluster.is_warm() { was_used.then_some("true") } else { cluster.meta.annotation(well_known::USED) };
        let first_data_id = self.target.memory().data_id.clone();
        let first_data_id = first_data_id.filter(|_| cluster.meta.annotation(cluster_data::ID).is_none());
        if is_long_lived
            || first_data_id.is_some()
            || cluster.meta.annotation(well_known::USED) != used
            || cluster.meta.label(well_known::RUNNING_VERSION) != version.as_deref()
            || cluster.meta.annotation(well_known::PROVIDER_INFO) != Some(&provider_info)
        {
            let mut metadata = json!({"labels": {well_known::RUNNING_VERSION: version}, "annotations": {well_known::PROVIDER_INFO: provider_info, well_known::USED: used}});
            if let Some(id) = first_data_id {
                metadata["annotations"][cluster_data::ID] = id.into();
            }
            if is_long_lived {
                metadata["annotations"][berth_model::brake::LONG_LIVED] = "true".into();
            }
            self.worker.controller.write([cluster.patch(json!({"metadata": metadata}))]).await?;
        }
        self.readdress_grants(&connection.public_url).await?;
        self.send_logs(&connection.api).await;
        let can_sleep = self.can_sleep().await;
        let cluster = self.latest()?;
        let endpoint = |name: &str, url: &str| Endpoint { name: name.into(), url: url.into() };
        let record =
            WorkerRecord { identity: self.target.identity.clone(), revision: revision.unwrap_or_default(), nodes };
        let mut endpoints = ClusterStatus {
            api_server: Some(connection.public_url.clone()),
            endpoints: vec![
                endpoint("apiserver-external", &connection.public_url),
                endpoint("apiserver-internal", &connection.login.server),
            ],
            provider_status: Some(to_value(record)),
        };
        endpoints.endpoints.extend(ports);
        let readiness = readiness_while_serving(&cluster, nodes, refusal, was_used, self.offer.awaited.as_deref());
        let write = cluster.update_status(&sleep::while_awake(readiness, can_sleep), endpoints, Utc::now());
        let write = if self.has_been_ready() {
            write
        } else {
            write.map(|write| write.audited("created", format!("{}, as {}", provider_info, self.target.identity)))
        };
        self.worker.controller.write(write).await.map(|_| PROBE_EVERY)
    }
}
