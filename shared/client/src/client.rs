//! Connecting, and the two calls that all others are made of: publish and fetch.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context as _, bail, ensure};
use berth_bus::{
    Bus, Context,
    events::{Action, ObjectReport, Report},
    fetch::{Fetch, FetchError, Fetched},
};
use berth_kube::{Api, Discovery, Login, Resource, Submission};
use berth_model::{DnsLabel, Key, Kind, manifest};
use serde_json::Value;

use crate::progress::{Callback, Progress};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(crate) enum Transport {
    /// Through the plane's watcher, which impersonates this bus user.
    Bus { bus: Arc<Bus>, user: DnsLabel },
    /// Straight to the plane's API server.
    Direct(Api),
}

/// One user's connection to one plane. Clones share the connection.
#[derive(Clone)]
pub struct Client {
    pub(crate) transport: Transport,
    plane: DnsLabel,
    namespace: String,
    pub(crate) timeout: Duration,
    progress: Callback,
    /// This user's name and groups according to the plane, cached after the first lookup.
    pub(crate) identity: Arc<tokio::sync::OnceCell<berth_kube::User>>,
}

impl Client {
    /// Connects through the bus, so that what is published during a plane's outage is applied afterwards.
    ///
    /// `plane` defaults to the context's, or else `platform`. A team's context works for its own plane only.
    pub async fn connect_bus(context: &Context, plane: Option<DnsLabel>) -> anyhow::Result<Self> {
        let or = |text: &str, default: &str| if text.is_empty() { default.to_owned() } else { text.to_owned() };
        let plane: DnsLabel = plane.map_or_else(|| or(&context.plane, "platform").parse(), Ok)?;
        ensure!(
            context.plane.is_empty() || context.plane == *plane,
            "{} belongs to plane {}, not to {plane}",
            context.user,
            context.plane
        );
        let user = context.user.parse().context("the context's user is not a bus user")?;
        let bus = Bus::connect(context).await.context("is Berth running? `berth up` starts it")?;
        Ok(Self::new(Transport::Bus { bus: bus.into(), user }, plane, or(&context.namespace, "default")))
    }

    /// Connects to a plane's API server, without the bus. The kubeconfig is trusted: it may name files and programs.
    pub async fn connect_plane(kubeconfig: &Path) -> anyhow::Result<Self> {
        let (api, kind) = (Api::trusting(Some(kubeconfig)).await?, Kind::ClusterRequest);
        let served = Discovery::default().resource(&api, &kind.api_version(), kind.name()).await;
        if served.as_ref().is_err_and(|error| error.code() == Some(401)) {
            let login =
                std::fs::read(kubeconfig).ok().and_then(|text| Login::parse_with_proxy(&text).ok()).unwrap_or_default();
            let cause = login.why_refused().await.unwrap_or("it is unknown there, or has ended".into());
            bail!("the plane refuses the credential in {}: {cause}", kubeconfig.display());
        }
        served.with_context(|| format!("{} does not lead to a running plane of Berth", kubeconfig.display()))?;
        let namespace = api.namespace().into();
        Ok(Self::new(Transport::Direct(api), DnsLabel::platform(), namespace))
    }

    fn new(transport: Transport, plane: DnsLabel, namespace: String) -> Self {
        Self {
            transport,
            plane,
            namespace,
            timeout: DEFAULT_TIMEOUT,
            progress: Arc::new(|_| {}),
            identity: Arc::default(),
        }
    }

    /// Sets the namespace in which requests are created and looked up. The default is the context's, or `default`.
    pub fn with_namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// Sets how long each call may wait. The default is ten minutes.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets a callback for progress messages.
    pub fn with_progress(self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(callback), ..self }
    }

    /// The namespace in which requests are created and looked up.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The plane. A kubeconfig does not say which plane it leads to, so a client that was connected with a kubeconfig
    /// reports `platform`.
    pub fn plane(&self) -> &DnsLabel {
        &self.plane
    }

    /// Lists what this user may see of a kind, in one namespace or, for `""`, in all. `None` if RBAC forbids that.
    pub async fn list(&self, api_version: &str, kind: &str, namespace: &str) -> anyhow::Result<Option<Vec<Value>>> {
        match &self.transport {
            Transport::Bus { bus, user } => {
                let namespace = Some(if namespace.is_empty() { "*" } else { namespace }.into());
                let answer = bus
                    .list(
                        &self.plane,
                        user,
                        &Fetch {
                            api_version: Some(api_version.into()),
                            kind: kind.into(),
                            namespace,
                            ..Fetch::default()
                        },
                    )
                    .await;
                ensure!(answer.fetched.reason != Some(FetchError::Unavailable), "{}", answer.fetched.message);
                Ok(answer.items)
            }
            Transport::Direct(api) => match async {
                api.list(&Discovery::default().resource(api, api_version, kind).await?.within(namespace)).await
            }
            .await
            {
                Err(error) if !error.is_outage() => Ok(None),
                items => Ok(Some(items?)),
            },
        }
    }

    /// Lists a kind in all namespaces or, if RBAC forbids that, in this client's namespace.
    pub async fn list_visible(&self, kind: Kind) -> anyhow::Result<Option<Vec<Value>>> {
        match self.list(&kind.api_version(), kind.name(), "").await? {
            None if kind.is_namespaced() => self.list(&kind.api_version(), kind.name(), &self.namespace).await,
            all => Ok(all),
        }
    }

    /// Applies or deletes the objects in a YAML or JSON text. A refusal is not an error: the report has each object's
    /// result. After a timeout on the bus, the event stays queued.
    pub async fn publish(&self, action: Action, manifests: Vec<u8>) -> anyhow::Result<Report> {
        self.publish_within(action, manifests, self.timeout).await
    }

    pub(crate) async fn publish_within(
        &self,
        action: Action,
        manifests: Vec<u8>,
        timeout: Duration,
    ) -> anyhow::Result<Report> {
        match &self.transport {
            Transport::Bus { bus, user } => bus.publish(&self.plane, user, action, manifests, timeout).await,
            Transport::Direct(api) => Ok(publish_directly(api, action, &manifests).await),
        }
    }

    /// Reads one object as JSON, without retrying. [`Self::get`] is typed, and retries while the plane is unavailable.
    pub async fn fetch(&self, kind: Kind, namespace: &str, name: &str) -> Fetched {
        self.fetch_with(kind, namespace, name, false).await
    }

    /// Like [`Self::fetch`]. If `kubeconfig` is true, it also reads the kubeconfig of a granted AccessRequest.
    pub(crate) async fn fetch_with(&self, kind: Kind, namespace: &str, name: &str, kubeconfig: bool) -> Fetched {
        match &self.transport {
            Transport::Bus { bus, user } => {
                let (kind, namespace) = (kind.name().into(), Some(namespace.into()));
                let fetch = Fetch { api_version: None, kind, namespace, name: name.into(), kubeconfig };
                bus.fetch(&self.plane, user, &fetch).await
            }
            Transport::Direct(api) => {
                let fetched = self.fetch_directly(api, &Resource::from(kind).object(namespace, name), kubeconfig).await;
                fetched.unwrap_or_else(|error| {
                    Fetched::miss(
                        if error.is_outage() { FetchError::Unavailable } else { FetchError::Refused },
                        error.to_string(),
                    )
                })
            }
        }
    }

    /// The key of an object in this client's plane and namespace.
    pub(crate) fn key(&self, kind: Kind, name: &str) -> anyhow::Result<Key> {
        Ok(Key::new(&self.plane, kind, &self.namespace, name)?)
    }

    /// A client for the same user that addresses the platform plane.
    pub(crate) fn in_platform(&self) -> Self {
        Self { plane: DnsLabel::platform(), ..self.clone() }
    }

    pub(crate) fn report(&self, progress: Progress) {
        (self.progress)(progress);
    }
}

/// Applies or deletes manifests directly, in the same way as the plane's watcher does for an event from the bus.
async fn publish_directly(api: &Api, action: Action, text: &[u8]) -> Report {
    let manifests = match manifest::parse(text) {
        Ok(manifests) => manifests,
        Err(refusal) => return Report::refused(refusal),
    };
    let (discovery, mut reports) = (Discovery::default(), Vec::new());
    for manifest in manifests {
        let mut namespace = String::new();
        let result = discovery
            .send_with_own_namespace(
                api,
                (api, api.namespace()),
                &Submission::new(&manifest, action == Action::Delete),
                &mut namespace,
            )
            .await;
        let (ok, message) = (result.is_ok(), result.map_or_else(|error| error.to_string(), String::from));
        reports.push(ObjectReport {
            kind: manifest.kind().into(),
            name: manifest.name().into(),
            namespace,
            ok,
            message,
        });
    }
    Report::of(reports)
}
