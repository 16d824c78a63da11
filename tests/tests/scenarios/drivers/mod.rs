//! The provider's drivers. Clusters with real nodes are in `nodes`.

mod conformance;
mod errors;
mod scripts;
mod simulated_nodes;
