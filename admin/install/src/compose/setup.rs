//! The containers `setup` and `renewer`, which generate the credentials and hand each container its own.

use std::{os::unix::fs::lchown, path::Path};

use anyhow::Context as _;
use berth_bus::Role;
use berth_host::files;
use berth_model::DnsLabel;
use berth_provider::drivers::CONTAINER_PORT;
use berth_runtime::stop_signal;

use super::{PLANE_HOST, export::Export, planes};
use crate::{Home, bus, plane, renewal, views};

/// The image's own user.
const SERVICE_USER: u32 = 65532;

#[derive(clap::Args)]
pub struct Setup {
    #[command(flatten)]
    export: Export,
    /// The bus' port on the host
    #[arg(long)]
    bus_port: u16,
    /// Stay, do that whenever a certificate is due, and keep BERTH_DIR up to date
    #[arg(long, env = "BERTH_RENEW")]
    renew: bool,
}

/// On Compose's network.
pub fn views_address() -> views::Address {
    views::Address { host: views::NAME.into(), port: views::PORT }
}

impl Setup {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        if !self.renew {
            // It saves the settings, which a command in the running container `plane` may be changing.
            let _lock = home.lock()?;
            return self.generate(home);
        }
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        tokio::select! {
            never = renewal::keep_renewing(home, |_| self.generate(home)) => match never {},
            never = self.export.serve(home) => match never {},
            _ = stop_signal()? => Ok(()),
        }
    }

    fn generate(&self, home: &Home) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.export.folder.join("settings.json").exists(),
            "BERTH_DIR holds an installation of `berth up`. Set BERTH_DIR to another folder, or run `berth down --purge`"
        );
        let (mut settings, platform) = (home.read_settings()?.unwrap_or_default(), DnsLabel::platform());
        bus::configure(home, &mut settings, &super::bus::addresses(self.bus_port))?;
        let inside = format!("https://{PLANE_HOST}:{CONTAINER_PORT}");
        plane::write_kubeconfigs(home, &platform, &format!("https://127.0.0.1:{}", self.export.api_port), &inside)?;
        let login = home.control_plane(&platform).login_at(inside, views::ROLE, None)?;
        views::write_credentials(home, &views_address(), &login)?;
        for name in settings.own_planes().filter(|name| !name.is_platform()) {
            if home.control_plane(name).version()?.is_some() {
                planes::write_kubeconfigs(home, name)?;
            }
        }
        give_to_services(&home.folder)?;
        // The workers run as root, for Docker's socket.
        give(&home.role_folder(&Role::Provider(DnsLabel::fixed("default"))), 0)?;
        self.export.write(home)?;
        berth_terminal::done("wrote kubeconfig and bus.json to BERTH_DIR");
        Ok(())
    }
}

pub(super) fn give_to_services(path: &Path) -> anyhow::Result<()> {
    give(path, SERVICE_USER)
}

/// Gives a file, or a folder with all in it, to a user and the group of the same number.
fn give(path: &Path, id: u32) -> anyhow::Result<()> {
    match lchown(path, Some(id), Some(id)) {
        // A running server may remove its files at any time.
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot change the owner of {}", path.display()))
        }
        _ if path.is_symlink() => Ok(()),
        _ => files::entries(path).iter().try_for_each(|entry| give(entry, id)),
    }
}
