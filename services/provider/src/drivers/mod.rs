//! The drivers: each is one way to create and delete real clusters. `driver.rs` has their interface.

pub(crate) mod docker;
mod driver;
mod exec;
mod found;
mod hung;
mod import;
mod local;
mod local_data;
mod manifest;
mod ports;
pub mod saved;
mod simulated;
pub mod snapshots;
mod template;

pub use berth_host::container::API_PORT as CONTAINER_PORT;
use berth_model::kinds::ProviderConfigSpec;
pub use docker::engine::use_docker_at;
pub use driver::FOOTPRINT;
pub(crate) use driver::{Driver, DriverInput, Operation, Progress, Provisioned, Refusal, Removal};
pub(crate) use found::record;
pub use found::{Found, host_id, recorded_footprint};

use crate::options::Options;

/// The name of the driver that a ProviderConfig configures.
pub fn name(config: &ProviderConfigSpec) -> &'static str {
    config.driver()
}

/// The driver that a ProviderConfig configures.
pub(crate) fn select<'a>(config: &'a ProviderConfigSpec, options: &'a Options) -> Option<Box<dyn Driver + 'a>> {
    Some(match config {
        ProviderConfigSpec { local: Some(_), .. } => Box::new(local::Local { options }),
        ProviderConfigSpec { docker: Some(config), .. } => Box::new(docker::Containers { config, options }),
        ProviderConfigSpec { import: Some(config), .. } => Box::new(import::Import { config, options }),
        ProviderConfigSpec { exec: Some(config), .. } => Box::new(exec::Exec { config, options }),
        ProviderConfigSpec { manifest: Some(config), .. } => Box::new(manifest::Management { config, options }),
        _ => return None,
    })
}
