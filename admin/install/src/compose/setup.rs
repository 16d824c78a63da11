//! The containers `setup` and `renewer`, which generate the credentials and write each container's into its volume.

use berth_bus::Role;
use berth_model::DnsLabel;
use berth_provider::drivers::CONTAINER_PORT;
use berth_runtime::stop_signal;

use super::{
    export::Export,
    network::{PLANE_HOST, views_address},
    ownership::{ROOT, SERVICE_USER, chown_all},
    tenant_planes,
};
use crate::{
    bus,
    host::renewal,
    plane::{self, views},
    state::StateFolder,
};

/// The options of the containers `setup` and `renewer`.
pub struct Setup {
    /// Where the credentials are copied to on the host.
    pub export: Export,
    /// The port on which Compose publishes the bus on the host.
    pub bus_port: u16,
}

impl Setup {
    /// Generates the credentials that are missing or due for renewal, once.
    pub fn run_once(&self, state: &StateFolder) -> anyhow::Result<()> {
        // Take the lock, because this saves the settings, and a command in the container `plane` may be changing them
        // at the same time.
        let _lock = state.lock()?;
        self.generate(state)
    }

    /// Renews certificates and serves requests for an export, until the process is told to stop.
    pub async fn keep_renewing(&self, state: &StateFolder) -> anyhow::Result<()> {
        tokio::select! {
            never = renewal::keep_renewing(state, |_| self.generate(state)) => match never {},
            never = self.export.serve(state) => match never {},
            _ = stop_signal()? => Ok(()),
        }
    }

    fn generate(&self, state: &StateFolder) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.export.folder.join("settings.json").exists(),
            "BERTH_DIR holds an installation of `berth up`. Set BERTH_DIR to another folder, or run `berth down --purge`"
        );
        let (mut settings, platform) = (state.read_settings()?.unwrap_or_default(), DnsLabel::platform());
        bus::configure(state, &mut settings, &super::bus::addresses(self.bus_port))?;
        let inside = format!("https://{PLANE_HOST}:{CONTAINER_PORT}");
        plane::write_kubeconfigs(state, &platform, &format!("https://127.0.0.1:{}", self.export.api_port), &inside)?;
        let login = state.control_plane(&platform).login_at(inside, views::ROLE, None)?;
        views::write_credentials(state, &views_address(), &login)?;
        for name in settings.own_planes().filter(|name| !name.is_platform()) {
            if state.control_plane(name).version()?.is_some() {
                tenant_planes::write_kubeconfigs(state, name)?;
            }
        }
        plane::issuers::copy_from(&self.export.folder, &state.path)?;
        chown_all(&state.path, SERVICE_USER)?;
        // The workers run as root, in order to use Docker's socket.
        chown_all(&state.role_folder(&Role::Provider(DnsLabel::fixed("default"))), ROOT)?;
        self.export.write(state)?;
        berth_terminal::done("wrote kubeconfig and bus.json to BERTH_DIR");
        Ok(())
    }
}
