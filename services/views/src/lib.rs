//! Serves the aggregated API `tenancy.kiosk.sh`, in which each user sees only their own spaces, accounts and clusters.
//!
//! ```text
//!  kubectl ─► platform plane's API server ─► this service ─► the same API server, with this service's own rights
//!             authenticates the user, and             Space        is a view of  Namespace
//!             checks RBAC on the view                 Account      is a view of  Account (config.kiosk.sh)
//!                                                     ClusterView  is a view of  Cluster
//!                                                     QuotaView    is a view of  AccountQuota
//!                                                     PurposeView  is a view of  SchedulerConfig
//! ```
//!
//! RBAC cannot filter a list by membership, which is why this service exists. It also enforces an account's limits when
//! a space is created. It stores nothing and never uses the bus.
//!
//! A request passes through `front_proxy.rs` (who is calling), `request.rs` (parsing), the routes below, and
//! `response.rs`. `visibility.rs` decides what a user may see.

mod accounts;
mod columns;
mod discovery;
mod error;
mod front_proxy;
mod kind;
mod memberships;
mod objects;
mod options;
mod read;
pub mod registration;
mod request;
mod response;
mod spaces;
mod views;
mod visibility;

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Context as _;
use berth_kube::Api;
use berth_runtime::{Counter, Health};
use error::ApiError;
use front_proxy::FrontProxy;
use http::{Method, Request};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kind::ViewKind;
pub use options::Options;
use request::{ApiRequest, Route};
use response::Response;
pub use spaces::preview;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    time::sleep,
};
use views::Views;

/// How often the kubeconfig, the serving certificate and the front proxy's settings are read again.
const RELOAD: Duration = Duration::from_secs(60);

/// Serves until the future is dropped.
pub async fn run(options: Options, health: Health) -> anyhow::Result<()> {
    let listener =
        TcpListener::bind(options.listen).await.with_context(|| format!("cannot listen on {}", options.listen))?;
    let memberships = Arc::<memberships::Memberships>::default();
    let (placement_locks, calls) =
        (Arc::default(), health.metric::<Counter>("views_calls", "Calls that views has answered"));
    let (current, views) = watch::channel(None::<Views>);
    let reload = async {
        loop {
            let loaded = async {
                let api = Api::trusting(options.kubeconfig.as_deref()).await?;
                let front_proxy = FrontProxy::load(&api, &options).await?.into();
                anyhow::Ok(Views {
                    api,
                    front_proxy,
                    placement_locks: Arc::clone(&placement_locks),
                    memberships: memberships.clone(),
                    calls: calls.clone(),
                })
            };
            let loaded = loaded.await.map(|views| drop(current.send_replace(Some(views))));
            let pause = if loaded.is_ok() { RELOAD } else { Duration::from_millis(500) };
            let readiness = loaded.or_else(|error| current.borrow().as_ref().map(drop).ok_or(format!("{error:#}")));
            health.set_ready(Health::STATE, readiness);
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
        never = memberships.follow(api) => match never {},
        never = registration::keep_available(api, options.awaits_plane.then_some(&health)) => match never {},
    }
}

impl Views {
    /// Serves one connection. This uses hyper directly: the client's certificate is checked for each connection, before
    /// any HTTP, and every request goes to one handler, which authenticates it before it looks at the path.
    async fn serve(self, stream: TcpStream) {
        let stream = match self.front_proxy.accept(stream).await {
            Ok(stream) => stream,
            Err(error) => return tracing::debug!("refused a connection: {error:#}"),
        };
        let service = service_fn(|request| {
            // Run the handler in a task of its own. hyper drops this future when the caller hangs up, which would leave
            // a space half created.
            let answer = tokio::spawn(self.clone().answer(request));
            async {
                Ok::<_, Infallible>(answer.await.unwrap_or_else(|error| ApiError::new(500, error.to_string()).into()))
            }
        });
        let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(self, request: Request<Incoming>) -> Response {
        self.calls.inc();
        let routed = async { self.route(&ApiRequest::read(request, &self.front_proxy).await?).await };
        routed.await.unwrap_or_else(Into::into)
    }

    async fn route(&self, request: &ApiRequest) -> Result<Response, ApiError> {
        let (kind, name) = match &request.route {
            Route::Document(document) => return Ok(response::json(200, document)),
            Route::Objects(kind, name) => (*kind, name.as_deref()),
        };
        let (code, object) = match (kind, &request.method, name) {
            (_, &Method::GET, _) if request.flag("watch") => return self.watch(request, kind, name).await,
            (_, &Method::GET, None) => return self.list(request, kind).await,
            (_, &Method::GET, Some(name)) => (200, self.get(&request.caller, kind, name).await?.1),
            (ViewKind::Accounts, &Method::POST, None)
            | (ViewKind::Accounts, &(Method::PUT | Method::PATCH | Method::DELETE), Some(_)) => {
                self.forward_account_write(request, name).await?
            }
            (ViewKind::Spaces, &Method::POST, None) => (201, self.create_space(request, &request.body).await?),
            (ViewKind::Spaces, &(Method::PUT | Method::PATCH), Some(name)) => self.change_space(request, name).await?,
            (ViewKind::Spaces, &Method::DELETE, Some(name)) => (200, self.delete_space(request, name).await?),
            _ => {
                return Err(ApiError::new(405, format!("{} cannot be used on {} here", request.method, kind.plural())));
            }
        };
        Ok(response::json(code, &request.format.one(kind, object)))
    }
}
