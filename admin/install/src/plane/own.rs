//! Starts the servers of a plane that Berth runs, and writes its kubeconfigs.

use anyhow::Context as _;
use berth_host::{Flavour, Kubernetes, Listen, files, lifetime};
use berth_kube::{Api, Login};
use berth_model::{DnsLabel, well_known};
use berth_watcher::rbac::WATCHER_ROLE;

use super::{issuers::Issuers, setup};
use crate::state::{Settings, StateFolder};

/// Starts the servers unless they are already running, installs the CRDs and policies, and returns an admin's
/// connection.
pub async fn start(
    state: &StateFolder,
    plane: &DnsLabel,
    settings: &Settings,
    release: &Kubernetes,
    listen: &Listen,
    port: Option<u16>,
) -> anyhow::Result<Api> {
    let servers = state.control_plane(plane);
    let issuers = Issuers::read(&state.path)?;
    issuers.configure(&servers).await?;
    let api = servers.start_api(release, listen, port).await.with_context(|| format!("plane {plane}"))?;
    // Install the CRDs before the controller manager starts. Its garbage collector would otherwise ignore Berth's kinds
    // until it next runs discovery.
    setup::install(&api, plane, settings).await?;
    issuers.publish(&api).await?;
    servers.start_controllers(&api, release, Flavour::Plane).await.with_context(|| format!("plane {plane}"))?;
    Ok(api)
}

/// Writes the admin's and the watcher's kubeconfigs. A file is kept if it has the right URL and certificate authority,
/// and its certificate is not due for renewal.
pub fn write_kubeconfigs(
    state: &StateFolder,
    plane: &DnsLabel,
    admin_url: &str,
    watcher_url: &str,
) -> anyhow::Result<()> {
    let servers = state.control_plane(plane);
    let admin = (well_known::ADMIN_USER, Some("system:masters"), admin_url);
    let files = [
        (state.kubeconfig(plane), admin),
        (state.plane_folder(plane).join("kubeconfig"), admin),
        (state.watcher_kubeconfig(plane), (WATCHER_ROLE, None, watcher_url)),
    ];
    for (file, (user, group, url)) in files {
        let login = servers.login_at(url.into(), user, group)?;
        let old = std::fs::read(&file).ok().and_then(|old| Login::parse(&old).ok());
        if old.is_none_or(|old| (&old.server, &old.ca) != (&login.server, &login.ca) || lifetime::is_login_due(&old)) {
            files::write(&file, login.to_yaml(&format!("berth-{plane}"), user))?;
        }
    }
    Ok(())
}
