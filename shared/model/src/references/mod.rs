//! Which objects refer to which. Each kind's references are declared once, in [`references`]. From that, the [`Graph`]
//! finds both directions, dangling references and orphans.

mod declared;
mod graph;
#[cfg(test)]
mod tests;

pub use declared::{Reference, Target, Tie, references};
pub use graph::{Graph, Orphan, Resolved};
