//! The aggregated API `tenancy.kiosk.sh`: each user's own spaces, accounts and clusters.
//!
//! It keeps no state and never uses the bus. The plane's API server has checked the caller's RBAC on these resources;
//! membership and limits are checked here, on top of that.

mod accounts;
mod call;
mod gate;
mod read;
pub mod registration;
mod sight;
mod spaces;
mod wire;

use std::{convert::Infallible, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context as _;
use berth_kube::Api;
use berth_runtime::{Counter, Health};
use call::{Call, Route};
use gate::Gate;
use http::{Method, Request};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use sight::Sort;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    time::sleep,
};
use wire::{Answer, Refusal};

/// How often the certificates are read again.
const RELOAD: Duration = Duration::from_secs(60);

/// How the service is set up.
pub struct Options {
    /// Where it takes the API server's calls.
    pub listen: SocketAddr,
    /// Its certificate, as PEM.
    pub certificate: PathBuf,
    /// The certificate's key.
    pub key: PathBuf,
    /// Its way to the platform plane; without one, the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    /// Whether it is ready only once the plane reaches it. Not for a pod, which is reached only once it is ready.
    pub awaits_plane: bool,
}

#[derive(Clone)]
struct Views {
    api: Api,
    gate: Arc<Gate>,
    /// Spares one replica's creations from conflicting with one another.
    seating: Arc<tokio::sync::Mutex<()>>,
    calls: Counter,
}

/// Serves until the future is dropped.
pub async fn run(options: Options, health: Health) -> anyhow::Result<()> {
    let listener =
        TcpListener::bind(options.listen).await.with_context(|| format!("cannot listen on {}", options.listen))?;
    let (seating, calls) = (Arc::default(), health.metric::<Counter>("views_calls", "Calls that views has answered"));
    let (current, views) = watch::channel(None::<Views>);
    let reload = async {
        loop {
            let opened = async {
                let api = Api::trusting(options.kubeconfig.as_deref()).await?;
                let gate = Gate::open(&api, &options).await?.into();
                anyhow::Ok(Views { api, gate, seating: Arc::clone(&seating), calls: calls.clone() })
            };
            let opened = opened.await.map(|views| drop(current.send_replace(Some(views))));
            let pause = if opened.is_ok() { RELOAD } else { Duration::from_millis(500) };
            let serves = opened.or_else(|fault| current.borrow().as_ref().map(drop).ok_or(format!("{fault:#}")));
            health.set_ready(Health::STATE, serves);
            sleep(pause).await;
        }
    };
    let accept = async {
        loop {
            let stream = berth_runtime::accept(&listener).await;
            if let Some(views) = views.borrow().clone() {
                tokio::spawn(views.serve(stream));
            }
        }
    };
    let api = || views.borrow().as_ref().map(|views| views.api.clone());
    tokio::select! {
        never = reload => never,
        never = accept => never,
        never = registration::keep(api, options.awaits_plane.then_some(&health)) => match never {},
    }
}

impl Views {
    async fn serve(self, stream: TcpStream) {
        let stream = match self.gate.admit(stream).await {
            Ok(stream) => stream,
            Err(fault) => return tracing::debug!("refused a connection: {fault:#}"),
        };
        let service = service_fn(|request| {
            // A task of its own, so that a change is finished or undone even if the caller hangs up.
            let answer = tokio::spawn(self.clone().answer(request));
            async {
                Ok::<_, Infallible>(answer.await.unwrap_or_else(|fault| Refusal::new(500, fault.to_string()).into()))
            }
        });
        let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(self, request: Request<Incoming>) -> Answer {
        self.calls.inc();
        let routed = async { self.route(&Call::read(request, &self.gate).await?).await };
        routed.await.unwrap_or_else(Into::into)
    }

    async fn route(&self, call: &Call) -> Result<Answer, Refusal> {
        let (sort, name) = match &call.route {
            Route::Document(document) => return Ok(wire::json(200, document)),
            Route::Objects(sort, name) => (*sort, name.as_deref()),
        };
        let (code, object) = match (sort, &call.method, name) {
            (_, &Method::GET, _) if call.flag("watch") => return self.watch(call, sort, name).await,
            (_, &Method::GET, None) => return self.list(call, sort).await,
            (_, &Method::GET, Some(name)) => (200, self.get(&call.caller, sort, name).await?.1),
            (Sort::Accounts, &Method::POST, None)
            | (Sort::Accounts, &(Method::PUT | Method::PATCH | Method::DELETE), Some(_)) => {
                self.pass_on(call, name).await?
            }
            (Sort::Spaces, &Method::POST, None) => (201, self.create_space(call, &call.body).await?),
            (Sort::Spaces, &(Method::PUT | Method::PATCH), Some(name)) => self.change_space(call, name).await?,
            (Sort::Spaces, &Method::DELETE, Some(name)) => (200, self.delete_space(call, name).await?),
            _ => return Err(Refusal::new(405, format!("{} cannot be used on {} here", call.method, sort.plural()))),
        };
        Ok(wire::json(code, &call.form.one(sort, object)))
    }
}
