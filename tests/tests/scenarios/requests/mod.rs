//! From a ClusterRequest to its cluster, and back.

mod lifecycle;
mod limits;
mod pools;
mod scheduling;
