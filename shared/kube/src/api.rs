//! The HTTP verbs, each under a timeout.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use berth_model::{DnsLabel, Failure, json::to_value, manifest, well_known};
use http::{
    Method, Request, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, Preconditions, StatusDetails};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout_at};
use tower::{BoxError, ServiceBuilder};

use crate::{Login, Path, connector, own_kubeconfig};

pub(crate) const JSON: &str = "application/json";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";
/// The field manager of Berth's own writes.
pub(crate) const MANAGER: &str = "berth";
/// How many times a call that the server has throttled is retried. It is client-go's default.
const THROTTLED_RETRIES: u32 = 10;

/// The fields that are read from the body of an error response. `k8s-openapi`'s `Status` would refuse what some proxies
/// and aggregated APIs send, and the message would be lost.
#[derive(Default, Deserialize)]
pub(crate) struct ErrorBody {
    pub message: Option<String>,
    details: Option<Value>,
}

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

    /// What the error is about, such as the fields at fault. It is empty if the server did not say.
    pub fn details(&self) -> StatusDetails {
        let Self::Status { details, .. } = self else { return StatusDetails::default() };
        StatusDetails::deserialize(details).unwrap_or_default()
    }

    /// How long the server has asked the caller to wait before it tries again.
    pub fn retry_after(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.details().retry_after_seconds?.try_into().ok()?))
    }

    /// Whether a creation failed because its namespace is missing.
    pub fn lacks_namespace(&self) -> bool {
        self.code() == Some(404) && self.details().kind.is_some_and(|kind| kind == "namespaces")
    }

    pub(crate) fn invalid(message: String) -> Self {
        Self::Status { code: 400, message, details: Value::Null }
    }

    fn from_body(code: u16, body: &[u8], retry_after: Option<u32>) -> Self {
        let status: ErrorBody = serde_json::from_slice(body).unwrap_or_default();
        let message =
            status.message.unwrap_or_else(|| format!("HTTP {code}: {:.200}", String::from_utf8_lossy(body).trim()));
        let mut details = status.details.and_then(|details| StatusDetails::deserialize(details).ok());
        if let Some(seconds) = retry_after {
            details.get_or_insert_default().retry_after_seconds = seconds.try_into().ok();
        }
        let details = to_value(details);
        Self::Status { code, message, details }
    }

    pub(crate) fn transport(error: impl std::error::Error + Send + Sync + 'static) -> Self {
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

/// A connection to one API server.
#[derive(Clone)]
pub struct Api {
    client: Client,
    timeout: Duration,
    acting_as: Option<String>,
    /// The field manager for server-side apply; [`MANAGER`] if `None`.
    manager: Option<String>,
    endpoint: Arc<Login>,
}

impl Api {
    /// Connects with inline credentials.
    pub async fn new(login: &Login) -> anyhow::Result<Self> {
        // Check the token first, because the HTTP client panics on one that is not a valid header value.
        anyhow::ensure!(
            login.token.iter().flat_map(|token| token.bytes()).all(|byte| byte.is_ascii_graphic()),
            "the token holds a line break, a space or another character that no token has"
        );
        let kubeconfig = login.kubeconfig("cluster", "user");
        Self::from_kubeconfig(kubeconfig, login.proxy.clone()).await
    }

    pub(crate) async fn from_kubeconfig(kubeconfig: Kubeconfig, proxy: Option<String>) -> anyhow::Result<Self> {
        Self::from_config(Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?, proxy)
    }

    /// Connects with a trusted kubeconfig, such as the operator's own, which may refer to files and run exec plugins.
    /// The path may be a list, as in KUBECONFIG. For `None`, it uses the pod's in-cluster configuration.
    pub async fn trusting(kubeconfig: Option<&std::path::Path>) -> anyhow::Result<Self> {
        let Some(path) = kubeconfig else {
            return Self::from_config(
                Config::incluster().context("no kubeconfig was given, and this is not a pod")?,
                None,
            );
        };
        let about = || format!("cannot use the kubeconfig {}", path.display());
        let kubeconfig = own_kubeconfig::read(path).with_context(about)?;
        let proxy = own_kubeconfig::proxy(&kubeconfig);
        Self::from_kubeconfig(kubeconfig, proxy).await.with_context(about)
    }

    fn from_config(config: Config, proxy: Option<String>) -> anyhow::Result<Self> {
        let http = connector::client(&config, proxy.as_deref())?;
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
            endpoint: Login { proxy, ..Login::endpoint_of(&config) }.into(),
        })
    }

    /// The server's address and certificate authority, without credentials.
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

    /// Sends a GET, and returns the body as text. Use it for endpoints that do not answer with JSON.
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
        let deadline = self.deadline();
        let response = self.open(request, deadline).await?;
        Ok((
            response.status().as_u16(),
            self.with_deadline(deadline, response.into_body().collect_bytes()).await?.into(),
        ))
    }

    /// When a call that starts now times out.
    pub(crate) fn deadline(&self) -> Instant {
        // Cap the timeout, because adding a very long one to an `Instant` would overflow and panic.
        Instant::now() + self.timeout.min(Duration::from_secs(u32::MAX.into()))
    }

    /// Sends a request, and returns a successful response with its body unread.
    ///
    /// A server under load answers 429 without having run the request, so it is safe to retry any request. The retry
    /// waits for the time in `Retry-After`, if the deadline allows. kube's own retry layer is not used, because it
    /// ignores the deadline, and also retries a write that has timed out in the server and may have been stored.
    pub(crate) async fn open(&self, request: Request<Vec<u8>>, deadline: Instant) -> Result<Response<Body>, Error> {
        let ((head, body), mut retries) = (request.map(Body::from).into_parts(), 0);
        loop {
            let request = Request::from_parts(head.clone(), body.try_clone().expect("the body is in memory"));
            let response = self.with_deadline(deadline, self.client.send(request)).await?;
            let status = response.status();
            if status.is_success() {
                return Ok(response);
            }
            let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let answer = self.with_deadline(deadline, response.into_body().collect_bytes()).await?;
            let error = Error::from_body(status.as_u16(), &answer, seconds);
            let Some(seconds) =
                seconds.filter(|_| status == StatusCode::TOO_MANY_REQUESTS && retries < THROTTLED_RETRIES)
            else {
                return Err(error);
            };
            // Wait even if no time is left for a retry, or the caller's own retry would come at once.
            let retry_at = Instant::now() + Duration::from_secs(seconds.into());
            sleep_until(retry_at.min(deadline)).await;
            if Instant::now() >= deadline {
                return Err(error);
            }
            retries += 1;
        }
    }

    async fn with_deadline<T>(
        &self,
        deadline: Instant,
        step: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Error> {
        let timed_out =
            |_| Error::Transport(format!("the API server did not answer within {}s", self.timeout.as_secs()));
        timeout_at(deadline, step).await.map_err(timed_out)?.map_err(Error::transport)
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
        Ok(self.send(Method::PATCH, &path, MERGE_PATCH, Some(patch)).await?.1)
    }

    /// Server-side apply, forcing conflicts. Returns whether the object was created, and the object as stored.
    pub async fn apply(&self, path: &Path, object: &Value) -> Result<(bool, Value), Error> {
        let (code, stored) = self.apply_json(path, manifest::to_json(object).into()).await?;
        Ok((code == 201, crate::json::parse(&stored).unwrap_or_default()))
    }

    pub(crate) async fn apply_json(&self, path: &Path, object: Vec<u8>) -> Result<(u16, Vec<u8>), Error> {
        let manager = self.manager.as_deref().unwrap_or(MANAGER);
        let path = path.clone().with("fieldManager", manager).with("force", "true").with("fieldValidation", "Strict");
        self.execute(self.request(Method::PATCH, &path, "application/apply-patch+yaml", object)?).await
    }

    /// Like [`Self::delete_if`], with the preconditions (`uid`, `resourceVersion`) as JSON.
    pub async fn delete(&self, path: &Path, preconditions: Value) -> Result<bool, Error> {
        let preconditions: Option<Preconditions> = serde_json::from_value(preconditions)
            .map_err(|error| Error::invalid(format!("the preconditions do not parse: {error}")))?;
        self.delete_if(path, preconditions.unwrap_or_default()).await
    }

    /// Deletes an object if it meets the preconditions. Returns whether the object existed.
    pub async fn delete_if(&self, path: &Path, preconditions: Preconditions) -> Result<bool, Error> {
        let options = to_value(DeleteOptions {
            preconditions: Some(preconditions),
            propagation_policy: Some("Background".into()),
            ..DeleteOptions::default()
        });
        match self.send(Method::DELETE, path, JSON, Some(&options)).await {
            Err(error) if error.code() == Some(404) => Ok(false),
            result => result.map(|_| true),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::mock::{self, response};

    fn throttled(seconds: u32) -> String {
        response(&format!("429 Too Many Requests\r\nRetry-After: {seconds}"), "slow down")
    }

    #[tokio::test]
    async fn a_throttled_call_is_sent_again_but_not_before_the_server_asks() {
        let (api, requests) = mock::serve(vec![throttled(1), throttled(0), response("201 Created", "{}")]).await;
        let started = Instant::now();
        api.create(&Path::fixed("/things"), &json!({"a": 1})).await.unwrap();
        assert!(started.elapsed() >= Duration::from_secs(1));
        let requests: Vec<String> = requests.try_iter().collect();
        assert!(requests.len() == 3 && requests.iter().all(|request| request.ends_with(r#"{"a":1}"#)), "{requests:?}");
    }

    #[tokio::test]
    async fn throttling_that_does_not_end_is_reported_as_throttling() {
        let (api, _requests) = mock::serve(vec![throttled(0); THROTTLED_RETRIES as usize + 1]).await;
        assert_eq!(api.probe().await.unwrap_err().to_string(), "HTTP 429: slow down");

        let (api, _requests) = mock::serve(vec![throttled(3600)]).await;
        let error = api.with_timeout(Duration::from_secs(3)).probe().await.unwrap_err();
        assert_eq!((error.code(), error.retry_after()), (Some(429), Some(Duration::from_secs(3600))));
    }
}
