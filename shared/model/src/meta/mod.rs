//! The values that objects of every kind are made of.

pub(crate) mod dns;
pub mod duration;
pub mod names;
pub(crate) mod object_meta;
pub(crate) mod quantity;
pub(crate) mod selector;
pub mod version;
pub mod well_known;
