//! The planes in memory, together with all the services that run against them.

use std::collections::BTreeSet;

use berth_access_granter::Granter;
use berth_memory_plane::{Controller, Counts, NamespaceController, NotSettled, Planes, Runner, settle};
use berth_model::Key;
use berth_provider::plan::Provider;
use berth_scheduler::Scheduler;
use berth_tenancy::Tenancy;
use chrono::TimeDelta;

use crate::workers;

/// How far the clock may advance while the services settle. It must exceed two seconds, because the services report
/// that something is waiting only after that long. Anything later, such as an expiry, is not simulated.
const HORIZON: TimeDelta = TimeDelta::seconds(3);

/// One installation of Berth, in memory.
pub struct Simulator {
    /// The planes. Change their objects as a user would, and then call [`Self::settle`].
    pub planes: Planes,
    scheduler: Runner<Scheduler>,
    granter: Runner<Granter>,
    tenancy: Runner<Tenancy>,
    workers: Vec<Runner<Provider>>,
    groups: BTreeSet<String>,
}

/// How much work each service has done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ServiceCounts {
    /// The scheduler's.
    pub scheduler: Counts,
    /// The access-granter's.
    pub access_granter: Counts,
    /// The tenancy service's.
    pub tenancy: Counts,
    /// All workers' together.
    pub workers: Counts,
}

impl Simulator {
    /// Starts the services, and the provider workers that can be inferred from the planes' objects.
    ///
    /// A provider group has workers if one of its ProviderConfigs has the provider's finalizer.
    pub fn new(planes: Planes) -> Self {
        let workers = workers::discover(&planes);
        Self {
            planes,
            scheduler: Runner::new(Scheduler),
            granter: Runner::new(Granter),
            tenancy: Runner::new(Tenancy),
            groups: workers.iter().map(|worker| worker.group.to_string()).collect(),
            workers: workers.iter().map(|worker| workers::start(worker, &workers)).collect(),
        }
    }

    /// Runs the services until they have converged.
    pub fn settle(&mut self) -> Result<(), NotSettled> {
        let mut namespaces = NamespaceController;
        let mut controllers: Vec<&mut dyn Controller> = vec![&mut self.scheduler, &mut self.granter, &mut self.tenancy];
        // Workers come after the scheduler, so that the brake sees all the clusters that one change deletes.
        controllers.extend(self.workers.iter_mut().map(|worker| worker as &mut dyn Controller));
        controllers.push(&mut namespaces);
        settle(&mut self.planes, &mut controllers, HORIZON)
    }

    /// Whether a provider group has a worker here.
    pub fn has_worker(&self, group: &str) -> bool {
        self.groups.contains(group)
    }

    /// Why a service last decided to change an object, in the words of the audit log. Workers only carry such decisions
    /// out, so their entries are left out.
    pub fn cause(&self, key: &Key) -> Option<&str> {
        let causes = [&self.scheduler.causes, &self.granter.causes, &self.tenancy.causes];
        causes.into_iter().find_map(|causes| causes.get(key)).map(String::as_str)
    }

    /// The work since the start, or since the last [`Self::reset_records`].
    pub fn counts(&self) -> ServiceCounts {
        ServiceCounts {
            scheduler: self.scheduler.counts,
            access_granter: self.granter.counts,
            tenancy: self.tenancy.counts,
            workers: self.workers.iter().map(|worker| worker.counts).sum(),
        }
    }

    /// How many objects and index keys all plans have read so far.
    pub fn total_reads(&self) -> usize {
        let workers: usize = self.workers.iter().map(|worker| worker.engine.total_reads()).sum();
        workers
            + self.scheduler.engine.total_reads()
            + self.granter.engine.total_reads()
            + self.tenancy.engine.total_reads()
    }

    /// Forgets the counts and causes so far, so that later ones belong to the next change alone.
    pub fn reset_records(&mut self) {
        self.scheduler.reset_records();
        self.granter.reset_records();
        self.tenancy.reset_records();
        self.workers.iter_mut().for_each(Runner::reset_records);
    }
}
