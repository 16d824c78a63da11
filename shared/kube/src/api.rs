//! The HTTP verbs, each under a timeout.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use berth_model::{DnsLabel, Failure, manifest, well_known};
use futures::{AsyncBufReadExt, Stream, StreamExt};
use http::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE},
};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::ConfigExt,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tower::{BoxError, ServiceBuilder};

use crate::{Login, Path};

pub(crate) const JSON: &str = "application/json";
/// The field manager of Berth's own writes.
const MANAGER: &str = "berth";
/// A healthy watch gets a bookmark every minute, so one that is silent for this long has a dead connection.
const WATCH_SILENCE: Duration = Duration::from_secs(150);

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The server answered with an error.
    #[error("{message}")]
    Status {
        /// The HTTP status.
        code: u16,
        /// The server's message.
        message: String,
        /// What the error is about, as Kubernetes reports it.
        details: Value,
    },
    /// There was no usable answer.
    #[error("{0}")]
    Transport(String),
}

impl Error {
    /// The HTTP status, if there was an answer.
    pub fn code(&self) -> Option<u16> {
        if let Self::Status { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether the cause is the server, the network or our own credentials, and not the request. The same call may then
    /// work later.
    pub fn is_outage(&self) -> bool {
        matches!(self.code(), None | Some(401 | 408 | 429 | 500..))
    }

    /// Whether a creation failed because its namespace is missing.
    pub fn lacks_namespace(&self) -> bool {
        matches!(self, Self::Status { code: 404, details, .. } if details["kind"] == "namespaces")
    }

    pub(crate) fn invalid(message: String) -> Self {
        Self::Status { code: 400, message, details: Value::Null }
    }

    fn from_body(code: u16, body: &[u8]) -> Self {
        let mut status: Value = serde_json::from_slice(body).unwrap_or_default();
        let message = match status["message"].as_str() {
            Some(message) => message.into(),
            None => format!("HTTP {code}: {:.200}", String::from_utf8_lossy(body).trim()),
        };
        Self::Status { code, message, details: status.get_mut("details").map(Value::take).unwrap_or_default() }
    }

    fn transport(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Transport(format!("cannot reach the API server: {}", anyhow::Error::new(error).root_cause()))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.code() {
            Some(409) => Self::Conflict,
            _ if error.is_outage() => Self::Away(error.to_string()),
            _ => Self::Refused(error.to_string()),
        }
    }
}

/// One line of a watch.
#[derive(Debug, Deserialize)]
pub struct WatchEvent {
    /// `ADDED`, `MODIFIED`, `DELETED` or `BOOKMARK`.
    #[serde(rename = "type")]
    pub change: String,
    /// The object.
    pub object: Value,
}

impl WatchEvent {
    fn parse(line: &str) -> Result<Self, Error> {
        let event: Self = crate::json::parse(line.as_bytes()).map_err(Error::transport)?;
        match &*event.change {
            "ERROR" => Err(Error::Transport(format!("the watch failed: {}", event.object["message"]))),
            _ => Ok(event),
        }
    }
}

/// A connection to one API server.
#[derive(Clone)]
pub struct Api {
    client: Client,
    timeout: Duration,
    acting_as: Option<String>,
    /// The field manager of what it applies.
    manager: Option<String>,
    endpoint: Arc<Login>,
}

impl Api {
    /// Connects with inline credentials.
    pub async fn new(login: &Login) -> anyhow::Result<Self> {
        // The HTTP client panics on a token that cannot be a header.
        anyhow::ensure!(
            login.token.iter().flat_map(|token| token.bytes()).all(|byte| byte.is_ascii_graphic()),
            "the token holds a line break, a space or another character that no token has"
        );
        let kubeconfig = login.kubeconfig("cluster", "user");
        Self::from_config(Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?)
    }

    /// Connects with the operator's own kubeconfig, which may name files and programs; or, for `None`, as this pod.
    pub async fn trusting(kubeconfig: Option<&std::path::Path>) -> anyhow::Result<Self> {
        let Some(path) = kubeconfig else {
            return Self::from_config(Config::incluster().context("no kubeconfig was given, and this is not a pod")?);
        };
        let about = || format!("cannot use the kubeconfig {}", path.display());
        let kubeconfig = Kubeconfig::read_from(path).with_context(about)?;
        Self::from_config(
            Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.with_context(about)?,
        )
    }

    fn from_config(config: Config) -> anyhow::Result<Self> {
        let about = "the kubeconfig's certificates or key cannot be used";
        crate::tls::prefer_x25519();
        // kube's own connector leaves Nagle's algorithm on, which can add 40 ms to a call on a new connection.
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let tls = config.rustls_https_connector_with_connector(tcp).context(about)?;
        let http = legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(tls);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?);
        let client = Client::new(service.map_err(BoxError::from).service(http), &config.default_namespace);
        Ok(Self {
            client,
            timeout: Duration::from_secs(15),
            acting_as: None,
            manager: None,
            endpoint: Login::endpoint_of(&config).into(),
        })
    }

    /// The server's address and authority, without credentials.
    pub fn endpoint(&self) -> &Login {
        &self.endpoint
    }

    /// The namespace of the kubeconfig's context.
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// The same connection with another timeout for each call.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// The same connection, impersonating a bus user, who is also the field manager.
    pub fn as_bus_user(&self, user: &DnsLabel) -> Self {
        let user = format!("{}{user}", well_known::BUS_USER_PREFIX);
        Self { manager: Some(user.clone()), ..self.impersonating(user) }
    }

    /// The same connection and field manager, impersonating another user.
    pub fn impersonating(&self, user: String) -> Self {
        Self { acting_as: Some(user), ..self.clone() }
    }

    pub(crate) fn request(
        &self,
        method: Method,
        path: &Path,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<Request<Vec<u8>>, Error> {
        if let Some(segment) = &path.bad_segment {
            return Err(Error::invalid(format!(
                "{segment:?} is not a valid name: it may not be empty, '.' or '..', or hold '/' or '%'"
            )));
        }
        let mut request = Request::builder()
            .method(method)
            .uri(path.to_string())
            .header(CONTENT_TYPE, content_type)
            .header(ACCEPT, JSON);
        if let Some(user) = &self.acting_as {
            request = request.header("Impersonate-User", user);
        }
        request.body(body).map_err(|error| Error::invalid(format!("the name cannot be part of a URL: {error}")))
    }

    /// Reads something that is not JSON.
    pub async fn text(&self, path: &Path) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.exchange(Method::GET, path, JSON, None).await?.1).into())
    }

    /// Makes any call. Returns the HTTP status and the body, which is `null` if it is not JSON.
    pub async fn send(
        &self,
        method: Method,
        path: &Path,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<(u16, Value), Error> {
        let (status, body) = self.exchange(method, path, content_type, body).await?;
        Ok((status, crate::json::parse(&body).unwrap_or_default()))
    }

    pub(crate) async fn exchange(
        &self,
        method: Method,
        path: &Path,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<(u16, Vec<u8>), Error> {
        let body = body.map(|body| manifest::to_json(body).into()).unwrap_or_default();
        self.execute(self.request(method, path, content_type, body)?).await
    }

    pub(crate) async fn execute(&self, request: Request<Vec<u8>>) -> Result<(u16, Vec<u8>), Error> {
        let exchange = async {
            let response = self.client.send(request.map(Into::into)).await?;
            Ok::<_, kube::Error>((response.status(), response.into_body().collect_bytes().await?))
        };
        let silence = |_| Error::Transport(format!("the API server did not answer within {}s", self.timeout.as_secs()));
        let (status, body) =
            tokio::time::timeout(self.timeout, exchange).await.map_err(silence)?.map_err(Error::transport)?;
        if !status.is_success() {
            return Err(Error::from_body(status.as_u16(), &body));
        }
        Ok((status.as_u16(), body.into()))
    }

    /// Succeeds if the server says that it is ready.
    pub async fn probe(&self) -> Result<(), Error> {
        self.send(Method::GET, &Path::fixed("/readyz"), JSON, None).await.map(drop)
    }

    /// Reads an object; `None` if there is none.
    pub async fn get(&self, path: &Path) -> Result<Option<Value>, Error> {
        match self.send(Method::GET, path, JSON, None).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            // A proxy may answer 200 with an HTML page. That is an outage, and must not be read as an empty object.
            Ok((_, Value::Null)) => Err(Error::Transport("the API server's answer is not JSON".into())),
            result => Ok(Some(result?.1)),
        }
    }

    /// Creates an object in a collection.
    pub async fn create(&self, collection: &Path, object: &Value) -> Result<Value, Error> {
        Ok(self.send(Method::POST, &collection.clone().with("fieldManager", MANAGER), JSON, Some(object)).await?.1)
    }

    /// Applies a JSON merge patch.
    pub async fn merge(&self, path: &Path, patch: &Value) -> Result<Value, Error> {
        let path = path.clone().with("fieldManager", MANAGER);
        Ok(self.send(Method::PATCH, &path, "application/merge-patch+json", Some(patch)).await?.1)
    }

    /// Server-side apply, forcing conflicts. Returns whether the object was created, and the object as stored.
    pub async fn apply(&self, path: &Path, object: &Value) -> Result<(bool, Value), Error> {
        let manager = self.manager.as_deref().unwrap_or(MANAGER);
        let path = path.clone().with("fieldManager", manager).with("force", "true").with("fieldValidation", "Strict");
        let (code, object) = self.send(Method::PATCH, &path, "application/apply-patch+yaml", Some(object)).await?;
        Ok((code == 201, object))
    }

    /// Deletes an object if it meets the preconditions (`uid`, `resourceVersion`). Returns whether there was one.
    pub async fn delete(&self, path: &Path, preconditions: Value) -> Result<bool, Error> {
        let options = json!({"preconditions": preconditions, "propagationPolicy": "Background"});
        match self.send(Method::DELETE, path, JSON, Some(&options)).await {
            Err(error) if error.code() == Some(404) => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Watches a collection from a resourceVersion. From `""`, it starts with the objects that exist. The stream's last
    /// item is always an error, after which the caller must list again.
    pub async fn watch(
        &self,
        collection: &Path,
        from: &str,
    ) -> Result<impl Stream<Item = Result<WatchEvent, Error>> + use<>, Error> {
        let path =
            collection.clone().with("watch", "true").with("resourceVersion", from).with("allowWatchBookmarks", "true");
        let request = self.request(Method::GET, &path.with("timeoutSeconds", "86400"), JSON, vec![])?;
        let opened =
            tokio::time::timeout(self.timeout, self.client.request_stream(request)).await.map_err(Error::transport)?;
        let lines = Box::pin(opened.map_err(Error::transport)?.lines());
        Ok(futures::stream::unfold(Some(lines), async |lines| {
            let mut lines = lines?;
            let event = match tokio::time::timeout(WATCH_SILENCE, lines.next()).await {
                Ok(Some(line)) => line.map_err(Error::transport).and_then(|line| WatchEvent::parse(&line)),
                Ok(None) => Err(Error::Transport("the API server closed the watch".into())),
                Err(_) => Err(Error::Transport("a watch has gone silent".into())),
            };
            let rest = event.is_ok().then_some(lines);
            Some((event, rest))
        }))
    }
}
