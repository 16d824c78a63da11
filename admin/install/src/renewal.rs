//! Keeps the state folder's certificates in date.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
};

use anyhow::Context as _;
use berth_host::lifetime;
use berth_kube::Login;

use super::{Home, Settings, bus, plane, processes, views};

/// The certificates that are renewed, and the kubeconfigs that hold one.
pub fn files(home: &Home, settings: &Settings) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for plane in settings.own_planes() {
        files.extend(
            ["kubeconfig", "server/server.crt", "server/proxy.crt"].map(|name| home.plane_folder(plane).join(name)),
        );
        files.push(home.watcher_kubeconfig(plane));
        if plane.is_platform() {
            files.extend([
                home.kubeconfig(plane),
                views::folder(home).join("kubeconfig"),
                views::folder(home).join("tls.crt"),
            ]);
        }
    }
    files.extend(bus::has_certificate(settings).then(|| home.folder.join("bus/server.crt")));
    files
}

/// The certificate in such a file, as PEM. A kubeconfig with a token has none.
pub fn certificate_in(file: &Path) -> anyhow::Result<Option<String>> {
    let text = std::fs::read_to_string(file).context("it cannot be read")?;
    if file.extension().is_some_and(|extension| extension == "crt") {
        return Ok(Some(text));
    }
    Ok(Login::parse(text.as_bytes())?.certificate.map(|(certificate, _)| certificate))
}

fn is_due(file: &Path) -> bool {
    certificate_in(file).is_ok_and(|certificate| certificate.is_some_and(|pem| lifetime::is_due(&pem)))
}

/// Calls `renew`, under the folder's lock, whenever something is due. A failure is tried again.
pub async fn keep_renewing(home: &Home, renew: impl Fn(&Settings) -> anyhow::Result<()>) -> Infallible {
    let look = || {
        let is_any_due = |settings: Settings| files(home, &settings).iter().any(|file| is_due(file));
        // Whoever holds the lock is starting or stopping Berth, and a start renews too.
        let Some(_lock) = home.read_settings()?.is_some_and(is_any_due).then(|| home.try_lock()).flatten() else {
            return Ok(());
        };
        home.read_settings()?.map_or(Ok(()), |settings| renew(&settings))
    };
    loop {
        tokio::time::sleep(lifetime::check_interval()).await;
        if let Err(error) = look() {
            tracing::error!("cannot renew the certificates: {error:#}");
        }
    }
}

/// Replaces what is due in an installation of `berth up`. Nothing restarts.
pub fn renew(home: &Home, settings: &Settings) -> anyhow::Result<()> {
    for name in settings.own_planes() {
        let servers = home.control_plane(name);
        servers.renew()?;
        let login = servers.login(views::ROLE, None)?;
        plane::write_kubeconfigs(home, name, &login.server, &login.server)?;
        let is_views_due = ["kubeconfig", "tls.crt"].iter().any(|file| is_due(&views::folder(home).join(file)));
        if let Some(port) = settings.ports.get(views::PORT_NAME).filter(|_| name.is_platform() && is_views_due) {
            views::write_credentials(home, &views::Address { host: "127.0.0.1".into(), port: *port }, &login)?;
        }
    }
    if bus::has_certificate(settings) && bus::renew(home, settings)? {
        processes::daemon(home, bus::SERVER).reload();
    }
    tracing::info!("renewed the certificates that were due");
    Ok(())
}
