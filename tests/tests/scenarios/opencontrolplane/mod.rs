//! Compatibility with OpenControlPlane: its manifests, its configuration and its providers.

mod access_cases;
mod files;
mod foreign_provider;
mod scheduler_cases;
mod schemas;
mod takeover;
