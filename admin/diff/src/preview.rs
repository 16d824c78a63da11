//! Applies proposals to a simulated copy of the fleet.

use std::collections::BTreeSet;

use anyhow::Context as _;
use berth_bus::accounts::ADMIN;
use berth_inspect::Fleet;
use berth_kube::ObjectMutExt;
use berth_model::{Change, Key, Time, kinds::*, well_known};
use berth_simulator::{NotSettled, Planes, Simulator, Store};
use serde::Serialize;
use serde_json::Value;

use crate::{
    compare::Comparison,
    effect::Effect,
    proposal::{Action, Proposal},
};

/// What publishing some manifests would do.
#[derive(Serialize)]
pub struct Preview {
    /// What would become of each manifest's own object.
    pub changes: Vec<Proposal>,
    /// What the services would do in response to those changes, sorted by cluster.
    pub effects: Vec<Effect>,
    /// What was assumed, or could not be predicted.
    pub notes: BTreeSet<String>,
}

impl Preview {
    /// Predicts the effects of the proposals on the fleet as it is at `now`.
    pub fn simulate(fleet: &Fleet, proposals: Vec<Proposal>, now: Time) -> anyhow::Result<Self> {
        Self::run(fleet, proposals, now).context("nothing can be predicted")
    }

    fn run(fleet: &Fleet, mut proposals: Vec<Proposal>, now: Time) -> Result<Self, NotSettled> {
        let mut simulator = Simulator::new(copy_of(fleet, now));
        // Finish the work that is already under way, or it would be shown as an effect of the manifests.
        simulator.settle()?;
        simulator.reset_records();
        let (before, first_change) = (simulator.planes.objects().clone(), simulator.planes.changes().len());
        for proposal in &mut proposals {
            apply(&mut simulator, proposal)?;
        }
        simulator.settle()?;
        let proposed = proposals.iter().filter_map(|proposal| proposal.key.as_ref()).collect();
        let effects = Comparison { fleet, before: &before, after: &simulator, proposed }.effects();
        let notes = notes(fleet, &simulator, &simulator.planes.changes()[first_change..]);
        Ok(Self { changes: proposals, effects, notes })
    }

    /// How many manifests would be refused.
    pub fn refused(&self) -> usize {
        self.changes.iter().filter(|proposal| proposal.action == Action::Refused).count()
    }
}

fn copy_of(fleet: &Fleet, now: Time) -> Planes {
    let mut planes = Planes::new(Store::default(), now);
    for object in fleet.graph.objects() {
        planes.load(object.clone(), fleet.stored_json(object.key()).unwrap_or_default().to_vec());
    }
    fleet.graph.garbled().iter().for_each(|key| planes.mark_garbled(key));
    planes
}

/// Makes a proposal's change in the simulator. A Space may still turn out to be refused.
fn apply(simulator: &mut Simulator, proposal: &mut Proposal) -> Result<(), NotSettled> {
    let Some(key) = &proposal.key else { return Ok(()) };
    // An object to be created exists already if the file has it twice, or if a service has made it meanwhile.
    let exists = simulator.planes.objects().contains_key(key);
    match proposal.action {
        Action::Create if !exists && proposal.kind == "Space" => {
            if let Some(refusal) = create_space(simulator, key, &proposal.body)? {
                proposal.refuse(refusal);
            }
        }
        Action::Create if !exists => simulator.planes.create(key, &proposal.body),
        Action::Create | Action::Change => simulator.planes.patch(key, &proposal.body),
        Action::Delete => simulator.planes.delete(key),
        Action::Unchanged | Action::Refused => {}
    }
    Ok(())
}

/// Creates a Space as the views service does: creates its namespace, waits for the space to open, and deletes it again
/// if it stalls. Returns why it was refused, if it was.
fn create_space(simulator: &mut Simulator, key: &Key, space: &Value) -> Result<Option<String>, NotSettled> {
    // Let the earlier manifests take effect first, because they can change which cluster the space is placed on.
    simulator.settle()?;
    let (planes, admin) = (&simulator.planes, format!("{}{ADMIN}", well_known::BUS_USER_PREFIX));
    // A proposal holds only what the manifest sets. Its name is in the key.
    let mut space = space.clone();
    space.set_name(key.name());
    match berth_views::preview::create(&space, &admin, planes.all(), planes.all()) {
        Ok(namespace) => simulator.planes.create(key, &namespace),
        Err(refusal) => return Ok(Some(refusal)),
    }
    simulator.settle()?;
    let status = simulator.planes.get::<SpaceSpec>(key).map(|space| space.status.clone()).unwrap_or_default();
    if status.detail.is_open || !status.is_stalled() {
        return Ok(None);
    }
    simulator.planes.delete(key);
    Ok(Some(format!("the space could not be opened: {}", status.message())))
}

fn notes(fleet: &Fleet, simulator: &Simulator, changes: &[Change]) -> BTreeSet<String> {
    let (mut notes, counts) = (BTreeSet::new(), simulator.counts());
    if counts.workers.simulated_jobs > 0 {
        notes.insert("drivers and clusters are assumed to do as they are told".into());
    }

    for config in simulator.planes.all::<ProviderConfigSpec>().filter(|it| fleet.graph.get(&it.key).is_none()) {
        let group = &config.spec.provider;
        if !simulator.has_worker(group) {
            notes.insert(format!("no worker of the provider group {group} has been seen, so none is assumed"));
        }
    }
    for change in changes {
        if let Change::Garbled(key) = change {
            notes.insert(format!("the services could not read {key}, and would leave it alone"));
        }
    }
    notes
}
