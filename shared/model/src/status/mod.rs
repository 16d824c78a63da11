//! The status that every kind shares: `phase`, `observedGeneration`, and the kstatus conditions.

pub(crate) mod conditions;
pub(crate) mod explanation;
pub(crate) mod readiness;
pub(crate) mod reason;
