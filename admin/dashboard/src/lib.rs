//! Serves a live, read-only page about the fleet on loopback.
//!
//! `security.rs` decides who may see it, `routes.rs` serves the files in `page/` and the two API calls that the page
//! makes, and `overview.rs` computes what the page shows.

mod card;
mod overview;
mod routes;
mod security;

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::Context as _;
use axum::Router;
use berth_inspect::{Fleet, Source};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use routes::LiveFleet;
use security::Session;
use tokio::net::TcpListener;

/// A dashboard that has bound its port, but is not serving yet.
pub struct Dashboard {
    listener: TcpListener,
    session: Session,
}

impl Dashboard {
    /// Listens on this port of 127.0.0.1 or, for 0, on a free one.
    pub async fn bind(port: u16) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
        Ok(Self { session: Session::new(listener.local_addr()?.port()), listener })
    }

    /// The URL to open. It holds a one-time login token, so it works for only one browser.
    pub fn url(&self) -> String {
        self.session.login_url()
    }

    /// Serves the fleet, and keeps it up to date from its source, until the process ends.
    pub async fn serve(self, mut source: Source, fleet: Fleet) -> ! {
        let fleet = Arc::new(LiveFleet::new(fleet));
        tokio::spawn(accept(self.listener, security::protect(routes::router(fleet.clone()), self.session)));
        loop {
            fleet.apply(source.next().await);
        }
    }
}

/// Serves connections with hyper directly, in order to give it a timer. With a timer, hyper drops a client that does
/// not send its headers within 30 seconds. `axum::serve` sets no timer, so idle clients could use up the file
/// descriptors.
async fn accept(listener: TcpListener, router: Router) {
    loop {
        let stream = TokioIo::new(berth_runtime::accept(&listener).await);
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(stream, service));
    }
}
