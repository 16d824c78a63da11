//! Liveness probes. Each checks only its own process, so it still passes while a dependency is down.
//!
//! The probes wait a long time for an answer, since a late answer still shows that a process is alive.

use std::{net::Ipv4Addr, time::Duration};

use futures::{FutureExt, future::LocalBoxFuture};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::sleep,
};

use super::{
    control,
    inventory::{Entry, Part},
};
use crate::{bus, state::StateFolder};

/// A probe in progress. It fails if the process gave no answer, gives `Some(reason)` if the process is alive but
/// refuses writes, and gives `None` if it is healthy.
pub type Probe = LocalBoxFuture<'static, anyhow::Result<Option<String>>>;

/// The liveness probe for a process; `None` if it has no endpoint to probe.
pub fn of(state: &StateFolder, entry: &Entry) -> Option<Probe> {
    Some(match &entry.part {
        Part::Bus(address) => probe_bus(state.clone(), address.clone()).boxed_local(),
        Part::Etcd(servers) => {
            let servers = servers.clone();
            async move { Ok(servers.has_space_alarm().await?.then(|| "it has raised the alarm NOSPACE".into())) }
                .boxed_local()
        }
        Part::ApiServer(servers) => {
            let servers = servers.clone();
            async move { servers.probe_liveness().await.map(|()| None) }.boxed_local()
        }
        Part::Service(_, port) => probe_service(*port).boxed_local(),
        Part::Peer => await_round(state.clone(), entry.name.clone()).boxed_local(),
        Part::Controllers(_) | Part::Other => return None,
    })
}

async fn probe_bus(state: StateFolder, address: String) -> anyhow::Result<Option<String>> {
    if let Ok(bus) = bus::as_health_user(&state).await {
        return bus.storage_error().await;
    }
    // The login may have failed because of a lost password or an expired certificate, which a restart would not fix. So
    // count the server as alive if it sends its greeting on a plain TCP connection.
    TcpStream::connect(address).await?.read_u8().await?;
    Ok(None)
}

async fn probe_service(port: u16) -> anyhow::Result<Option<String>> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await?;
    // A service runs on one thread, so any answer shows that its loop is not stuck.
    stream.read_u8().await?;
    Ok(None)
}

async fn await_round(state: StateFolder, name: String) -> anyhow::Result<Option<String>> {
    let before = control::last_round(&state, &name);
    while control::last_round(&state, &name) == before {
        sleep(Duration::from_millis(250)).await;
    }
    Ok(None)
}

/// Makes a server accept writes again, now that its disk has free space. NATS needs a restart, so it is killed. etcd
/// needs its NOSPACE alarm disarmed, and the returned future, which does that, serves as its next probe.
pub fn mend(entry: &Entry) -> Option<Probe> {
    let Part::Etcd(servers) = &entry.part else {
        entry.daemon.kill();
        return None;
    };
    let (servers, name) = (servers.clone(), entry.name.clone());
    let clear = async move {
        servers.clear_space_alarm().await.inspect_err(|error| tracing::error!("cannot mend {name}: {error:#}"))?;
        Ok(None)
    };
    Some(clear.boxed_local())
}
