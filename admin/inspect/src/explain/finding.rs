//! The result of examining one object, and the root causes that several kinds share.

use berth_bus::Role;
use berth_model::{DnsLabel, Key, Kind, well_known};

use crate::{
    fleet::Fleet,
    names::{arguments, title},
};

/// What is wrong, and what to do about it.
#[derive(Debug, PartialEq)]
pub struct RootCause {
    /// What is wrong.
    pub cause: String,
    /// What to do. Commands in it are enclosed in backticks.
    pub remedy: String,
}

pub(super) enum Finding {
    Fine,
    /// The object waits for this other one, which is examined next.
    WaitsFor(Key),
    Root(RootCause),
}

pub(super) fn root(cause: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding::Root(RootCause { cause: cause.into(), remedy: remedy.into() })
}

/// The finding for a plane that is not synced; `None` if it is.
pub(super) fn outage(fleet: &Fleet, plane: &DnsLabel) -> Option<Finding> {
    let cause = fleet.outage(plane)?;
    Some(root(
        format!("plane {plane} is not synced, so nothing is decided for it and its state may be old: {cause}"),
        "Start its watcher or its API server: `berth up` starts what is stopped, and `berth doctor` checks the rest",
    ))
}

pub(super) fn orphaned(key: &Key, cause: &str) -> Finding {
    let object = arguments(key);
    root(
        format!("{} is an orphan: {cause}", title(key)),
        format!("Keep it with `berth adopt {object}`, or remove it with `berth destroy {object}`"),
    )
}

pub(super) fn paused(key: &Key) -> Finding {
    root(
        format!("{} is paused by the annotation {}: ignore", title(key), well_known::OPERATION),
        format!("Run `berth annotate {} {}-`", arguments(key), well_known::OPERATION),
    )
}

/// The finding for a kind whose controller is known not to run; `None` if it runs, or if that is unknown.
pub(super) fn service_down(fleet: &Fleet, kind: Kind) -> Option<Finding> {
    let role = match kind {
        Kind::ClusterRequest | Kind::SchedulerConfig | Kind::ClusterSnapshot | Kind::ClusterPurpose => Role::Scheduler,
        Kind::AccessRequest | Kind::AccessPolicy | Kind::AccessApproval => Role::Granter,
        Kind::Account | Kind::AccountQuota | Kind::TemplateInstance | Kind::Bundle | Kind::Namespace => Role::Tenancy,
        _ => return None,
    };
    let remedy = format!("Start it with `berth up`. `berth logs {role}` shows why it stopped");
    fleet.is_down(&role).then(|| root(format!("the service {role} is not running"), remedy))
}
