//! Clusters of the docker driver on which pods run.

mod failures;
mod host;
mod tenants;
mod workloads;
