//! Which objects refer to which. Each kind's references are declared once, in [`references`]. From that, the [`Graph`]
//! finds both directions, dangling references and orphans.

mod declared;
mod graph;
mod orphan;
mod reference;
#[cfg(test)]
mod tests;

#[allow(deprecated)]
pub use crate::deprecated::Tie;
pub use declared::references;
pub use graph::{Graph, Resolved};
pub use orphan::Orphan;
pub use reference::{Dependency, Reference, Target};
