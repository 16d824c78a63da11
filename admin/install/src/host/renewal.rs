//! Renews the state folder's certificates before they expire.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
};

use anyhow::Context as _;
use berth_host::lifetime;
use berth_kube::{Api, Login};
use berth_runtime::Gauge;
use tokio::sync::watch;

use super::daemons::daemon;
use crate::{
    bus,
    plane::{self, views},
    state::{Settings, StateFolder},
};

/// The certificates that are renewed, and the kubeconfigs that hold one.
pub fn files(state: &StateFolder, settings: &Settings) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for plane in settings.own_planes() {
        files.extend(
            ["kubeconfig", "server/server.crt", "server/proxy.crt"].map(|name| state.plane_folder(plane).join(name)),
        );
        files.push(state.watcher_kubeconfig(plane));
        if plane.is_platform() {
            files.extend([
                state.kubeconfig(plane),
                views::folder(state).join("kubeconfig"),
                views::folder(state).join("tls.crt"),
            ]);
        }
    }
    files.extend(bus::has_certificate(settings).then(|| state.path.join("bus/server.crt")));
    files
}

/// The certificate in a `.crt` file or a kubeconfig, as PEM. A kubeconfig with a token has none.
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

/// Calls `renew`, holding the folder's lock, whenever a certificate is due for renewal. After a failure, the next check
/// tries again.
pub async fn keep_renewing(state: &StateFolder, renew: impl Fn(&Settings) -> anyhow::Result<()>) -> Infallible {
    let check = || {
        let is_any_due = |settings: Settings| files(state, &settings).iter().any(|file| is_due(file));
        // Skip this round if a command holds the lock. The command may be stopping Berth, or it may be `berth up`,
        // which renews the certificates itself.
        let Some(_lock) = state.read_settings()?.is_some_and(is_any_due).then(|| state.try_lock()).flatten() else {
            return Ok(());
        };
        state.read_settings()?.map_or(Ok(()), |settings| renew(&settings))
    };
    loop {
        tokio::time::sleep(lifetime::check_interval()).await;
        if let Err(error) = check() {
            tracing::error!("cannot renew the certificates: {error:#}");
        }
    }
}

/// Replaces the certificates that are due in an installation of `berth up`. The processes load them without a restart.
pub fn renew(state: &StateFolder, settings: &Settings) -> anyhow::Result<()> {
    for name in settings.own_planes() {
        let servers = state.control_plane(name);
        servers.renew()?;
        let login = servers.login(views::ROLE, None)?;
        plane::write_kubeconfigs(state, name, &login.server, &login.server)?;
        let is_views_due = ["kubeconfig", "tls.crt"].iter().any(|file| is_due(&views::folder(state).join(file)));
        if let Some(port) = settings.ports.get(views::PORT_NAME).filter(|_| name.is_platform() && is_views_due) {
            views::write_credentials(state, &views::Address { host: "127.0.0.1".into(), port: *port }, &login)?;
        }
    }
    if bus::has_certificate(settings) && bus::renew(state, settings)? {
        daemon(state, bus::SERVER).reload();
    }
    tracing::info!("renewed the certificates that were due");
    Ok(())
}

/// Sends a new API client through `connect` whenever a kubeconfig's client certificate has been replaced, so that a
/// long-running service never keeps using an expired one. `expiry` is set to the time at which the certificate in use
/// expires.
pub async fn follow_kubeconfig(kubeconfig: Option<&Path>, connect: &watch::Sender<Api>, expiry: Gauge) -> Infallible {
    let mut used = None;
    loop {
        let certificate = kubeconfig.and_then(|file| certificate_in(file).ok().flatten());
        if certificate.is_some() && certificate != used {
            match Api::trusting(kubeconfig).await {
                Ok(api) => (_, used) = (connect.send_replace(api), certificate),
                Err(error) => tracing::warn!("{error:#}"),
            }
            expiry.set(used.as_deref().and_then(lifetime::expiry).map_or(0, |end| end.timestamp()));
        }
        tokio::time::sleep(lifetime::check_interval()).await;
    }
}
