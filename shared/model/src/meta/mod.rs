//! Building blocks that all kinds share: object metadata, names, label selectors, quantities, durations and versions.

pub(crate) mod dns;
pub mod duration;
pub mod names;
pub(crate) mod object_meta;
pub(crate) mod quantity;
pub(crate) mod selector;
pub mod version;
pub mod well_known;
