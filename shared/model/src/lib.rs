//! Berth's data model: the kinds and the pure logic about them, with no I/O.
//!
//! A [`Planner`] is a controller's reconcile function. It reads [`Object`]s through a [`View`] and returns a [`Plan`]
//! of conditional [`Write`]s. The [`Engine`] records what each plan read, and asks for a new plan when that changes.
//!
//! | Folder | Holds |
//! |---|---|
//! | `meta` | What all objects have: names, labels, annotations, selectors, quantities, durations |
//! | `status` | Conditions, and how a reconcile's outcome becomes them |
//! | `manifest` | Reading users' YAML and JSON |
//! | `json` | Turning typed objects into JSON, and reading objects of any kind |
//! | `kinds` | Each kind's spec and status, and the CRDs made from them |
//! | `policy` | Rules that several services must decide alike |
//! | `planner` | The cache, the planner's contract, and writes |
//! | `references` | Which objects refer to which, and which are orphans |
//! | `telemetry` | Audit entries and trace context |

mod deprecated;
pub mod json;
#[macro_use]
pub mod kinds;
pub mod manifest;
mod meta;
mod planner;
mod policy;
pub mod references;
mod status;
mod telemetry;

#[allow(deprecated)]
pub use deprecated::{BadName, Fate, Label, Verdict, marks, seating};
pub use kinds::{Any, Kind, Spec, crd, key::Key, object::Object};
pub use meta::{
    dns::{DnsLabel, InvalidName},
    duration, names,
    object_meta::{Meta, Time, Version},
    quantity::{Amounts, Quantity, parse_amounts},
    selector::Selector,
    version, well_known,
};
pub use planner::{
    change::{Change, Known, Unknown},
    engine::Engine,
    plan::{Plan, Planner},
    priority::{Lane, Priority},
    view::{Lookup, View},
    write::{Audit, Failure, Op, Secret, Write, Written},
};
pub use policy::{brake, coverage, node_access, placement, routing};
pub use status::{
    conditions::{Condition, Status},
    explanation::Explanation,
    readiness::Readiness,
    reason::Reason,
};
pub use telemetry::{audit, history, trace};
