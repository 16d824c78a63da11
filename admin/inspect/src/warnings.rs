//! Warns on stderr when a command's output may be incomplete.

use std::collections::BTreeSet;

use berth_model::DnsLabel;

use crate::{fleet::Fleet, names::title};

/// The warnings that were last printed, so that a watch does not repeat them.
#[derive(Default)]
pub struct SyncWarnings(BTreeSet<String>);

impl SyncWarnings {
    /// Prints each new warning about a plane that is not synced (all planes, or `only` one) or an object that does not
    /// parse. Also says so when the last warning has cleared.
    pub fn report(&mut self, fleet: &Fleet, only: Option<&DnsLabel>) {
        let mut planes = fleet.planes();
        planes.insert(DnsLabel::platform());
        let outages = planes.iter().filter(|plane| only.is_none_or(|only| only == *plane)).filter_map(|plane| {
            let cause = fleet.outage(plane)?;
            Some(format!("plane {plane} is not synced, so its objects may be missing or out of date: {cause}"))
        });
        let unparsed = fleet.graph.garbled().iter().map(|key| format!("the state of {} does not parse", title(key)));
        let warnings: BTreeSet<String> = outages.chain(unparsed.take(10)).collect();
        warnings.difference(&self.0).for_each(berth_terminal::waiting);
        if warnings.is_empty() && !self.0.is_empty() {
            berth_terminal::done("all planes are synced");
        }
        self.0 = warnings;
    }
}
