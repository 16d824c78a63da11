//! A ClusterRequest and an AccessRequest of one name, which `request`, `run`, `extend` and `release` handle as one.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use berth_bus::{
    events::Action,
    fetch::{Fetched, Miss},
};
use berth_model::{DnsLabel, Key, Kind, Object, Spec, duration, kinds::*, names, well_known};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    client::{Client, ClientArgs},
    ui,
};
use berth_install::Home;

/// A request may stall for a moment, as when its purpose was published just before it.
const STALL_PATIENCE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct LeaseArgs {
    /// The requests' namespace [default: the context's, or default]
    #[arg(short, long)]
    namespace: Option<DnsLabel>,
    /// How long to wait
    #[arg(long, default_value = "10m", value_parser = ui::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    client: ClientArgs,
}

/// What sort of cluster is wanted.
#[derive(clap::Args)]
pub struct RequestArgs {
    /// The purpose, such as dev or shared
    #[arg(long)]
    purpose: String,
    /// Release it this long after its creation, such as 30m or 8h
    #[arg(long, value_parser = ui::parse_duration)]
    pub ttl: Option<Duration>,
    /// The Kubernetes version, such as 1.34
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<String>,
    /// Labels that the cluster must have, such as region=eu,gpu
    #[arg(long, value_name = "SELECTOR")]
    cluster_labels: Option<String>,
}

pub struct Lease {
    pub client: Client,
    key: Key,
    timeout: Duration,
    deadline: Instant,
    /// The last thing that was said about the wait.
    news: String,
}

/// A duration as an annotation has it, rounded up to seconds.
pub fn ttl_text(ttl: Duration) -> String {
    duration::format(chrono::TimeDelta::seconds(ttl.as_secs_f64().ceil() as i64))
}

impl Lease {
    pub async fn open(home: &Home, args: &LeaseArgs, name: &str) -> anyhow::Result<Self> {
        let client = Client::open(home, &args.client).await?;
        let key = Key::platform(Kind::ClusterRequest, args.namespace.as_deref().unwrap_or(&client.namespace), name)?;
        Ok(Self { client, key, timeout: args.timeout, deadline: Instant::now() + args.timeout, news: String::new() })
    }

    /// Asks for the account's rights in a space. Each user has one AccessRequest there, which serves every call.
    pub async fn enter(home: &Home, args: &LeaseArgs, space: &str) -> anyhow::Result<Self> {
        let mut lease = Self::open(home, args, space).await?;
        ensure!(
            lease.client.turn_to_platform().is_platform(),
            "spaces live in the platform plane, and this is another's context"
        );
        let user = lease.client.user().await?;
        lease.key = Key::platform(
            Kind::AccessRequest,
            space,
            &format!("{}-{}", names::slug(&user, 40), names::hash(&[&user])),
        )?;
        let found = lease.client.fetch(Kind::Namespace, "", space, false).await;
        ensure!(found.reason != Some(Miss::Unavailable), "{}", found.message);
        let is_space =
            found.object.is_some_and(|namespace| namespace["metadata"]["labels"][well_known::ACCOUNT].is_string());
        ensure!(is_space, "{user} has no space named {space}, or no role in it. `kubectl get spaces` lists them");
        let mut access = lease.manifest(Kind::AccessRequest);
        (access["metadata"]["annotations"], access["spec"]) =
            (json!({well_known::REQUESTER: user}), json!({"token": {}}));
        lease.submit(Action::Apply, &[access]).await?;
        Ok(lease)
    }

    /// Whether a request of this name is known to exist.
    pub async fn exists(&self) -> bool {
        self.client.fetch(Kind::ClusterRequest, self.key.namespace(), self.key.name(), false).await.ok
    }

    pub fn namespace(&self) -> &str {
        self.key.namespace()
    }

    fn manifest(&self, kind: Kind) -> Value {
        json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"name": self.key.name(), "namespace": self.key.namespace()}})
    }

    pub async fn submit(&self, action: Action, objects: &[Value]) -> anyhow::Result<()> {
        self.client.submit(action, objects, self.deadline.saturating_duration_since(Instant::now())).await
    }

    /// Waits a little, and says why if that is news. It polls fast at first, for a warm cluster.
    pub async fn pause(&mut self, news: &str) -> anyhow::Result<()> {
        if !news.is_empty() && news != self.news {
            ui::waiting(news);
            self.news = news.into();
        }
        let left = self.deadline.saturating_duration_since(Instant::now());
        ensure!(
            !left.is_zero(),
            "gave up after {}: {}",
            ttl_text(self.timeout),
            if self.news.is_empty() { "no service has answered; see `berth status`" } else { &self.news }
        );
        sleep(((self.timeout - left) / 20).clamp(Duration::from_millis(10), Duration::from_millis(250))).await;
        Ok(())
    }

    /// Reads one of the two, waiting out an outage.
    pub async fn read<S: Spec>(&mut self) -> anyhow::Result<Option<(Object<S>, Fetched)>> {
        self.fetch(false).await
    }

    async fn fetch<S: Spec>(&mut self, kubeconfig: bool) -> anyhow::Result<Option<(Object<S>, Fetched)>> {
        loop {
            let fetched = self.client.fetch(S::KIND, self.key.namespace(), self.key.name(), kubeconfig).await;
            match (&fetched.object, fetched.reason) {
                (_, Some(Miss::Unavailable)) => self.pause(&fetched.message).await?,
                (_, Some(Miss::NotFound)) => return Ok(None),
                (Some(object), _) => {
                    return Ok(Some((Object::parse(self.key.clone(), object.to_string().as_bytes())?, fetched)));
                }
                (None, _) => bail!("{}", fetched.message),
            }
        }
    }

    fn is_partner(&self, access: &AccessRequest) -> bool {
        access.spec.request_ref == Some((&self.key).into())
    }

    /// Makes the requests, or finds them, and returns the kubeconfig once it works.
    pub async fn acquire(&mut self, desired: &RequestArgs) -> anyhow::Result<String> {
        let (name, old) = (self.key.name().to_owned(), self.read::<ClusterRequestSpec>().await?);
        let old_access = self.read::<AccessRequestSpec>().await?.map(|(access, _)| access);
        ensure!(
            old_access.as_ref().is_none_or(|access| self.is_partner(access)),
            "an AccessRequest named {name} exists for another cluster. Choose another name"
        );
        let old = old.filter(|(request, _)| !request.meta.is_deleting());
        let mut request = self.manifest(Kind::ClusterRequest);
        if let Some((old, fetched)) = &old {
            ensure!(
                old.spec.purpose == desired.purpose,
                "{name} exists with the purpose {:?}. Release it, or choose another name",
                old.spec.purpose
            );
            for (annotation, asked) in [
                (well_known::WANTED_VERSION, &desired.kubernetes_version),
                (well_known::WANTED_LABELS, &desired.cluster_labels),
            ] {
                let is_new = asked.is_some() && asked.as_deref() != old.meta.annotation(annotation);
                ensure!(
                    !is_new || old.status.detail.cluster.is_none(),
                    "{name} has its cluster, which was not chosen by this {annotation}. Release it, or choose another name"
                );
            }
            // What it had stays, such as its time to live.
            request = fetched.object.clone().unwrap_or_default();
        } else {
            self.clear().await?;
            request["spec"] = json!({"purpose": desired.purpose});
        }
        // Asking again is how a fresh kubeconfig is got, so it must never bring a request's end forward.
        let lengthens = |ttl: &Duration| {
            old.as_ref().is_none_or(|(old, _)| {
                old.status.detail.expires_at.is_some_and(|end| old.meta.creation_timestamp + *ttl >= end)
            })
        };
        let ttl = desired.ttl.filter(lengthens);
        if ttl != desired.ttl {
            ui::waiting(format!("{name} exists, and keeps its longer time to live; `berth extend --ttl` changes that"));
        }
        let asked = [
            (well_known::TTL, ttl.map(ttl_text)),
            (well_known::WANTED_VERSION, desired.kubernetes_version.clone()),
            (well_known::WANTED_LABELS, desired.cluster_labels.clone()),
        ];
        for (annotation, value) in asked.into_iter().filter(|(_, value)| value.is_some()) {
            request["metadata"]["annotations"][annotation] = json!(value);
        }
        let mut access = self.manifest(Kind::AccessRequest);
        access["metadata"]["annotations"] =
            json!({well_known::PAIRED: "true", well_known::REQUESTER: self.client.user().await?});
        access["spec"] = json!({"requestRef": Ref::from(&self.key), "token": {"roleRefs": [{"kind": "ClusterRole", "name": "cluster-admin"}]}});
        // An AccessRequest that someone wrote keeps the rights that they chose.
        let access = (old.is_none() || old_access.is_none()).then_some(access);
        ui::acting(format!("requesting {name} for the purpose {}", desired.purpose));
        self.submit(Action::Apply, &[request].into_iter().chain(access).collect::<Vec<_>>()).await?;

        if let Err(refusal) = self.await_assignment().await? {
            if old.is_none() {
                self.clear().await?;
            }
            bail!("{refusal}");
        }
        let (access, kubeconfig) = self.await_grant().await?;
        // Read after the grant, which waits until the request shows its cluster's published ports.
        let request = self.read::<ClusterRequestSpec>().await?;
        let assignment = request.map(|(request, _)| request.status.detail).unwrap_or_default();
        ui::done(format!("granted {}", access.status.message()));
        for Endpoint { name, url } in assignment.endpoints.iter().flatten() {
            ui::done(format!("its port {name} is published at {url}"));
        }
        if let Some(ends) = access.status.detail.token_expires_at.into_iter().chain(assignment.expires_at).min() {
            ui::done(format!("this kubeconfig works until {}", ends.format("%F %H:%M UTC")));
        }
        Ok(kubeconfig)
    }

    async fn await_assignment(&mut self) -> anyhow::Result<Result<(), String>> {
        let mut stalled_since = None;
        loop {
            let (request, _) =
                self.read::<ClusterRequestSpec>().await?.context("the request was deleted while it waited")?;
            if request.status.detail.cluster.is_some() {
                return Ok(Ok(()));
            }
            stalled_since = request.status.is_stalled().then(|| stalled_since.unwrap_or_else(Instant::now));
            match stalled_since {
                Some(since) if since.elapsed() > STALL_PATIENCE => return Ok(Err(request.status.message().into())),
                Some(_) => self.pause("").await?,
                None => self.pause(request.status.message()).await?,
            }
        }
    }

    /// Waits until the AccessRequest is granted, and returns it with its kubeconfig.
    pub async fn await_grant(&mut self) -> anyhow::Result<(AccessRequest, String)> {
        loop {
            let found = self.fetch::<AccessRequestSpec>(true).await?;
            let (access, fetched) = found
                .with_context(|| format!("there is no AccessRequest named {}, or it has ended", self.key.name()))?;
            if let Some(kubeconfig) = fetched.kubeconfig {
                return Ok((access, kubeconfig));
            }
            ensure!(
                access.status.phase != phase::DENIED || !access.is_observed(),
                "access is denied: {}",
                access.status.message()
            );
            self.pause(access.status.message()).await?;
        }
    }

    /// Deletes both, and waits for them to go if asked. Returns whether there was anything.
    pub async fn release(&mut self, wait: bool) -> anyhow::Result<bool> {
        self.deadline = Instant::now() + self.timeout;
        let existed = self.delete().await?;
        if wait {
            self.await_removal().await?;
        }
        Ok(existed)
    }

    async fn clear(&mut self) -> anyhow::Result<()> {
        if self.delete().await? {
            self.await_removal().await?;
        }
        Ok(())
    }

    async fn delete(&mut self) -> anyhow::Result<bool> {
        let access = self
            .read::<AccessRequestSpec>()
            .await?
            .filter(|(access, _)| self.is_partner(access))
            .and_then(|(_, fetched)| fetched.object);
        let request = self.read::<ClusterRequestSpec>().await?.and_then(|(_, fetched)| fetched.object);
        // With their uids, so that a late event cannot delete their successors.
        let objects: Vec<Value> = access.into_iter().chain(request).collect();
        if !objects.is_empty() {
            self.submit(Action::Delete, &objects).await?;
        }
        Ok(!objects.is_empty())
    }

    /// Deletes both by name, behind any event of this user that is still queued.
    pub async fn abandon(&mut self) -> anyhow::Result<()> {
        self.deadline = Instant::now() + self.timeout;
        self.submit(Action::Delete, &[self.manifest(Kind::AccessRequest), self.manifest(Kind::ClusterRequest)]).await?;
        self.await_removal().await
    }

    async fn await_removal(&mut self) -> anyhow::Result<()> {
        self.await_removal_of::<AccessRequestSpec>().await?;
        self.await_removal_of::<ClusterRequestSpec>().await
    }

    async fn await_removal_of<S: Spec>(&mut self) -> anyhow::Result<()> {
        while let Some((object, _)) = self.read::<S>().await?.filter(|(object, _)| object.meta.is_deleting()) {
            self.pause(if object.is_observed() { object.status.message() } else { "" }).await?;
        }
        Ok(())
    }
}
