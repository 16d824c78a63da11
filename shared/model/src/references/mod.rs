//! Which objects refer to which. Each kind's references are declared once, in [`references`]. From that, the [`Graph`]
//! finds both directions, dangling references and orphans.

mod declared;
mod graph;
mod reference;
#[cfg(test)]
mod tests;

pub use declared::references;
pub use graph::{Graph, Orphan, Resolved};
pub use reference::{Reference, Target, Tie};
