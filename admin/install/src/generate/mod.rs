//! Writes the files of a checkout that are derived from the Rust source. A test fails when they are out of date.

mod manifests;
mod output;
mod reference;

pub use manifests::write_manifests;
pub use reference::write_reference;
