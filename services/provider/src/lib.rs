//! A provider worker: the only service that reaches *targets*, the real clusters that Berth manages.
//!
//! The module `plan` decides, without I/O, which clusters are this worker's and what each needs. Its jobs then run
//! concurrently: `reconcile` runs a cluster's driver and probes the cluster, `access` issues and revokes grants in it,
//! and `deliver` applies Deliveries to it.

mod access;
mod connect;
mod deliver;
pub mod drivers;
mod inherit;
mod options;
pub mod plan;
mod reconcile;
mod slots;
mod snapshot;
mod space_quota;
mod stray_namespaces;
mod target;
mod worker;

use std::{sync::Mutex, time::Duration};

use berth_host::{Kubernetes, files};
use berth_model::{Any, Change, DnsLabel, Key, Kind, Object, Planner, kinds::WorkerSpec};
use berth_runtime::{Controller, Gauge, Health, Member, Membership, Service};
pub use options::Options;
use plan::{Job, Provider, Term};
use slots::Slots;
use tokio::sync::watch;
use worker::Worker;

/// How many heartbeats a worker may miss before other workers take over its clusters.
const MAX_MISSED_HEARTBEATS: u32 = 10;

/// Runs a worker of a provider group until the process is told to stop. A worker that restarts with its id keeps its
/// clusters.
pub async fn run(service: Service, group: DnsLabel, id: DnsLabel, options: Options) -> anyhow::Result<()> {
    // The host id ties `local` clusters to this host. A worker that cannot write to its folder can have no such
    // clusters, so any value will do, and it uses its own id.
    let host = files::read_or_create(&options.folder.join("host-id"), || Ok(berth_host::random_secret()))
        .unwrap_or_else(|_| id.to_string());
    let versions = Kubernetes::all().into_iter().map(|release| release.version).collect();
    let me = Provider { id: id.clone(), group, host: host.clone(), concurrency: options.concurrency, versions };
    // Do not join the group until the platform plane's watcher is of a release that fills the workers' inboxes. Workers
    // of an older release would hand clusters to this one as soon as they see its heartbeat, and without an inbox it
    // could not see those clusters.
    let mut has_waited = false;
    while service.bus.lacks_inboxes().await.unwrap_or(has_waited) {
        has_waited = true;
        service.health.set_ready(Health::STATE, Err("waiting until the platform plane's watcher is upgraded".into()));
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    let member = Member::join(&service, id, host, MAX_MISSED_HEARTBEATS).await?;
    let worker = Worker {
        bus: service.bus.clone(),
        controller: Controller::new(&service, me.clone()),
        me,
        targets: Mutex::default(),
        slots: Slots::new(options.concurrency),
        passing: Default::default(),
        contents: Default::default(),
        options,
    };
    let (updates, membership) = (service.bus.follow_inbox(&worker.me.inbox(), Provider::READS), member.membership());
    let work = async {
        tokio::select! {
            biased;
            result = worker.follow_peers(membership.clone()) => result,
            result = worker.controller.run(updates, membership, |membership| membership.informed, |job| worker.perform(job)) => result,
            result = worker.poll_secrets() => result,
            result = worker.update_metrics(&service) => result,
        }
    };
    member.until_stopped(work).await
}

impl Worker {
    async fn perform(&self, job: Job) -> Option<Duration> {
        match job {
            Job::Reconcile(cluster, offer) => self.reconcile(&cluster, &offer).await,
            Job::Forget(key) => {
                self.forget(&key);
                None
            }
            Job::TakeOver(dead) => self.inherit_from(dead).await,
            Job::Grant(access, cluster) => self.grant(&access, &cluster).await,
            Job::Save(snapshot, cluster) => self.save(&snapshot, &cluster).await,
            Job::Discard(snapshot) => self.discard(&snapshot).await,
            Job::Deliver(job) => self.reconcile_delivery(&job).await,
            Job::Revoke(access, cluster) => self.revoke(&access, &cluster).await,
        }
    }

    /// Copies the group's membership into the cache as Worker objects, so that the planner can read it.
    async fn follow_peers(&self, mut membership: watch::Receiver<Membership>) -> anyhow::Result<()> {
        let mut cached: Vec<Key> = Vec::new();
        loop {
            let current = membership.borrow_and_update().clone();
            let own =
                (self.me.id.clone(), WorkerSpec { host: self.me.host.clone(), gone: false, settled: current.settled });
            let peers = current
                .peers
                .into_iter()
                .map(|(id, peer)| (id, WorkerSpec { host: peer.host, gone: peer.gone, settled: false }));
            let workers: Vec<_> = peers
                .chain([own])
                .map(|(id, spec)| Object::local(Key::local(&DnsLabel::platform(), Kind::Worker, &id), spec))
                .collect();
            let old = std::mem::replace(&mut cached, workers.iter().map(|worker| worker.key.clone()).collect());
            self.controller.update(|engine| {
                old.into_iter()
                    .filter(|key| !cached.contains(key))
                    .for_each(|key| engine.apply(Change::Deleted(key, Default::default())));
                workers.into_iter().for_each(|worker| engine.apply(Change::Present(Any::Worker(worker.into()))));
            });
            membership.changed().await?;
        }
    }

    async fn update_metrics(&self, service: &Service) -> anyhow::Result<()> {
        let backlog: Gauge =
            service.health.metric("provider_backlog", "Clusters of this group that wait for a free slot");
        let owned: Gauge = service.health.metric("provider_clusters", "Clusters that this worker has claimed");
        let busy: Gauge = service.health.metric("provider_operations", "Driver operations that run now");
        let broken: Gauge =
            service.health.metric("provider_broken", "Its clusters that do not answer, or whose driver fails");
        let braked: Gauge = service.health.metric("provider_braked", "Its deleted clusters that the brake holds");
        loop {
            broken.set(self.controller.read(|view| view.count(Term::Broken)) as i64);
            braked.set(self.controller.read(|view| view.count(Term::Braked)) as i64);
            let (waiting, own) = self.controller.read(|view| self.me.load(view));
            backlog.set(waiting as i64);
            owned.set(own as i64);
            busy.set(self.slots.running() as i64);
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}
