//! Checks this host: programs, processes, ports and credential files.

use std::{
    net::Ipv4Addr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context as _, ensure};
use berth_host::{Daemon, check_free, find_program, lifetime};
use berth_install::{Settings, StateFolder, bus, processes, renewal};
use berth_model::DnsLabel;
use chrono::Utc;

use super::{report::Report, version::at_least};

/// A certificate is reported once it has less than this left, or less than a twelfth of its lifetime if that is
/// shorter. It should have been renewed well before.
const EXPIRY_WARNING: chrono::TimeDelta = chrono::TimeDelta::days(30);

/// Checks that the servers' programs are installed and new enough. Without settings, all of them are needed.
pub fn programs(report: &mut Report, settings: Option<&Settings>) {
    let runs_bus = settings.is_none_or(|settings| settings.external_bus.is_none());
    let runs_planes = settings.is_none_or(|settings| settings.own_planes().next().is_some());
    let needed = [
        ("nats-server", [2, 10], runs_bus),
        ("etcd", [3, 5], runs_planes),
        ("kube-apiserver", [1, 33], runs_planes),
        ("kube-controller-manager", [1, 33], runs_planes),
    ];
    for (name, oldest, _) in needed.into_iter().filter(|(_, _, is_needed)| *is_needed) {
        let check = || {
            let program = find_program(name).ok().context("it is neither in BERTH_TOOLS nor on PATH")?;
            let output = Command::new(&program).arg("--version").output().context("it cannot be run")?;
            let found = at_least(&String::from_utf8_lossy(&output.stdout), oldest);
            Ok(format!("{}, at {}", found.with_context(|| program.display().to_string())?, program.display()))
        };
        report.add(format!("program {name}"), check(), "Run `berth install-tools`, or put a newer one in BERTH_TOOLS");
    }
}

/// Checks that each server runs and has its port, and that each service is ready.
pub async fn processes(report: &mut Report, state: &StateFolder, settings: &Settings) {
    let mut servers: Vec<(Daemon, _)> = Vec::new();
    if settings.external_bus.is_none() {
        let address = settings.ports.get(bus::SERVER).map(|port| (settings.listen.address, *port));
        servers.push((processes::daemon(state, bus::SERVER), address));
    }
    for plane in settings.own_planes() {
        let control_plane = state.control_plane(plane);
        let address = control_plane.address().ok().flatten();
        servers.extend([
            (control_plane.etcd, None),
            (control_plane.api_server, address),
            (control_plane.controllers, None),
        ]);
    }
    let remedy = |daemon: &Daemon| format!("Run `berth up`. `berth logs {}` shows why it stopped", daemon.name);
    let runs = |daemon: &Daemon| daemon.pid().map(|pid| format!("runs as {pid}")).context("it is not running");
    for (daemon, address) in servers {
        let is_running = report.add(format!("process {}", daemon.name), runs(&daemon), &remedy(&daemon));
        let Some((address, port)) = address else { continue };
        let state = match (is_running, check_free(address, port).is_ok()) {
            (true, false) => Ok(format!("{} listens", daemon.name)),
            (false, true) => Ok(format!("it is free for {}", daemon.name)),
            (true, true) => Err(anyhow::anyhow!("{} runs and does not listen", daemon.name)),
            (false, false) => Err(anyhow::anyhow!("another program has taken it from {}", daemon.name)),
        };
        let remedy = format!("Stop what `ss -ltnp 'sport = :{port}'` shows, if anything, and run `berth up`");
        report.add(format!("port {port}"), state, &remedy);
    }
    for process in processes::wanted(state, settings) {
        let daemon = &process.daemon;
        let check = async {
            let (runs, port) = (runs(daemon)?, settings.ports.get(&daemon.name).context("it has no port")?);
            processes::ask_ready((Ipv4Addr::LOCALHOST, *port).into()).await.context("it is not ready")?;
            Ok(format!("{runs}, and is ready"))
        };
        report.add(format!("process {}", daemon.name), check.await, &remedy(daemon));
    }
}

/// Checks that no certificate is about to expire, and that other users cannot read the credentials.
pub fn credentials(report: &mut Report, state: &StateFolder, settings: Option<&Settings>) {
    let mut all =
        settings.map_or(vec![state.kubeconfig(&DnsLabel::platform())], |settings| renewal::files(state, settings));
    let name = |file: &Path| file.strip_prefix(&state.path).unwrap_or(file).display().to_string();

    let (mut expiries, start) = (Vec::new(), report.start_remedy);
    for file in &all {
        match expiry_of(file) {
            Ok(end) => expiries.extend(end.map(|end| (end, name(file)))),
            Err(error) => _ = report.add(format!("credential {}", name(file)), Err(error), start),
        }
    }
    if let Some((end, first)) = expiries.iter().min() {
        let message =
            format!("{} are in date; the first to end is {first}, at {}", expiries.len(), end.format("%FT%TZ"));
        report.add("certificates", Ok(message), start);
    }

    all.extend([state.bus_context(), state.path.join("settings.json")]);
    let is_exposed = |file: &&PathBuf| file.metadata().is_ok_and(|meta| meta.permissions().mode() & 0o077 != 0);
    let exposed: Vec<String> = all.iter().filter(is_exposed).map(|file| name(file)).collect();
    let private = match exposed.is_empty() {
        true => Ok("only their owner can read the credentials".into()),
        false => Err(anyhow::anyhow!("others may read {}", exposed.join(", "))),
    };
    report.add("file modes", private, &format!("Run `chmod -R go= '{}'`", state.path.display()));
}

/// When the certificate in a file expires; `None` if there is none. Fails if it has expired, or soon will.
fn expiry_of(file: &Path) -> anyhow::Result<Option<berth_model::Time>> {
    let Some(pem) = renewal::certificate_in(file)? else { return Ok(None) };
    let (issued, end) = lifetime::span(&pem).context("it holds no certificate")?;
    let (left, when) = (end - Utc::now(), end.format("%FT%TZ"));
    ensure!(left > chrono::TimeDelta::zero(), "its certificate ended at {when}");
    ensure!(
        left > ((end - issued) / 12).min(EXPIRY_WARNING),
        "its certificate ends at {when}, and has not been renewed"
    );
    Ok(Some(end))
}
