//! `berth dashboard`: a live page on loopback. It only reads.

mod gate;
mod overview;
mod server;

use std::{
    net::Ipv4Addr,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::Context as _;
use tokio::{net::TcpListener, sync::watch};

use super::{fleet::Fleet, source::SourceArgs};
use crate::ui;
use berth_install::Home;

/// Serve a live page about the fleet on this host, and print its one-time address
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth dashboard\n  berth dashboard --port 8484")]
pub struct Dashboard {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    source: SourceArgs,
}

struct Shared {
    fleet: Mutex<Fleet>,
    /// Rises with each change to the fleet.
    version: watch::Sender<u64>,
    gate: gate::Gate,
}

impl Shared {
    fn fleet(&self) -> std::sync::MutexGuard<'_, Fleet> {
        self.fleet.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Dashboard {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let address = (Ipv4Addr::LOCALHOST, self.port.unwrap_or(0));
        let socket =
            TcpListener::bind(address).await.with_context(|| format!("cannot listen on port {}", address.1))?;
        let (mut source, mut fleet) = self.source.open(home, None).await?;
        let listener = self.source.listen(home).await;
        listener.call(&mut fleet).await;

        let (gate, url) = gate::Gate::new(socket.local_addr()?.port());
        let shared = Arc::new(Shared { fleet: Mutex::new(fleet), version: watch::Sender::new(1), gate });
        tokio::spawn(server::serve(socket, shared.clone()));
        ui::done("the dashboard is served until you press Ctrl-C. Its address lets one browser in, once");
        ui::data(url)?;
        loop {
            let (news, roll) = (source.next().await, listener.roll());
            let mut fleet = shared.fleet();
            if news.tell(&mut fleet) | (std::mem::replace(&mut fleet.roll, roll) != fleet.roll) {
                shared.version.send_modify(|version| *version += 1);
            }
        }
    }
}
