//! What the commands that mend by hand share: naming an object, changing it safely, and the audit log.

use std::{path::PathBuf, str::FromStr};

use anyhow::{Context as _, bail};
use berth_bus::Bus;
use berth_kube::{Api, Path, Resource};
use berth_model::{Audit, DnsLabel, Key, Kind, Object, Spec, audit::Entry, kinds::Ref};
use serde_json::{Value, json};

use berth_install::{Home, compose::bus::read_context};

/// `KIND/NAME` or `KIND/NAMESPACE/NAME`.
#[derive(Clone)]
pub struct Named {
    /// `None` for a stray cluster, which no plane holds.
    pub kind: Option<Kind>,
    namespace: Option<String>,
    pub name: String,
}

impl FromStr for Named {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, rest) = text.split_once('/').ok_or("expected KIND/NAME, such as cluster/dev-x1y2")?;
        let kind = match &*kind.to_ascii_lowercase() {
            "stray" | "strays" | "straycluster" | "strayclusters" => None,
            "cluster" | "clusters" => Some(Kind::Cluster),
            "access" | "accesses" => Some(Kind::Access),
            "delivery" | "deliveries" => Some(Kind::Delivery),
            "space" | "spaces" | "namespace" | "namespaces" => Some(Kind::Namespace),
            _ => return Err(format!("the kind must be stray, cluster, access, delivery or space, not {kind}")),
        };
        let (namespace, name) = rest.split_once('/').map_or((None, rest), |(first, name)| (Some(first.into()), name));
        Ok(Self { kind, namespace, name: name.into() })
    }
}

#[derive(clap::Args)]
pub struct OperatorArgs {
    /// The object's namespace [default: the one that has an object of this name]
    #[arg(short, long)]
    namespace: Option<DnsLabel>,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// The platform plane's admin kubeconfig [default: the one in the state folder]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The admin's bus context [default: bus.json in the state folder]
    #[arg(long, env = "BERTH_BUS", value_name = "FILE")]
    bus: Option<PathBuf>,
}

/// An admin at the platform plane.
pub struct Operator<'a> {
    pub home: &'a Home,
    pub api: Api,
    args: OperatorArgs,
}

impl<'a> Operator<'a> {
    pub async fn new(home: &'a Home, args: OperatorArgs) -> anyhow::Result<Self> {
        Ok(Self { api: home.admin(&DnsLabel::platform(), args.kubeconfig.as_deref()).await?, home, args })
    }

    /// The namespace that was asked for; empty for all.
    pub fn namespace(&self) -> &str {
        self.args.namespace.as_deref().unwrap_or_default()
    }

    pub async fn plane(&self, plane: &DnsLabel) -> anyhow::Result<Api> {
        if plane.is_platform() { Ok(self.api.clone()) } else { self.home.admin(plane, None).await }
    }

    pub async fn list<S: Spec>(&self, namespace: &str) -> anyhow::Result<Vec<Object<S>>> {
        let objects = self.api.list(&Resource::from(S::KIND).within(namespace)).await?;
        Ok(objects.iter().map(Object::from_platform).collect::<Result<_, _>>()?)
    }

    pub async fn get<S: Spec>(&self, key: &Key) -> anyhow::Result<Option<Object<S>>> {
        Ok(self.api.get(&key.into()).await?.as_ref().map(Object::from_platform).transpose()?)
    }

    /// The one object that a user means.
    pub async fn find<S: Spec>(&self, named: &Named) -> anyhow::Result<Object<S>> {
        let (kind, name) = (S::KIND.name(), &named.name);
        anyhow::ensure!(named.kind == Some(S::KIND), "this command takes {}/NAME", kind.to_ascii_lowercase());
        let namespace = named.namespace.as_deref().unwrap_or(self.namespace());
        let mut all = self.list::<S>(namespace).await?;
        all.retain(|object| object.key.name() == name);
        if all.len() > 1 {
            let namespaces: Vec<&str> = all.iter().map(|object| object.key.namespace()).collect();
            bail!("a {kind} named {name} is in each of {}. Choose one with --namespace", namespaces.join(", "));
        }
        all.pop().with_context(|| format!("there is no {kind} named {name}"))
    }

    /// Logs a deed before it is done, and fails if the log does not take it.
    pub async fn audit(&self, action: &'static str, key: &Key, cause: &str) -> anyhow::Result<()> {
        let reason = self.args.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        let cluster = (key.kind() == Kind::Cluster).then(|| Ref::from(key));
        let audit = Audit { action, cause: format!("{cause}{reason}"), cluster };
        let entry = Entry::new(chrono::Utc::now(), self.api.user().await?, key, &audit, None);
        let context = self.args.bus.clone().unwrap_or_else(|| self.home.bus_context());
        let record = async { Bus::connect(&read_context(&context)?).await?.audit_as_admin(&entry).await };
        record.await.context("nothing was changed, because the audit log cannot be written. `berth doctor` says why")
    }

    /// Merges into an object what `change` makes of its latest state, unless it is gone or is another by now.
    pub async fn change<S: Spec>(
        &self,
        object: &Object<S>,
        change: impl Fn(&Object<S>) -> Value,
    ) -> anyhow::Result<()> {
        let mut attempts = 0;
        loop {
            let latest = self.get::<S>(&object.key).await?.filter(|latest| latest.meta.uid == object.meta.uid);
            let Some(latest) = latest else { return Ok(()) };
            let mut patch = change(&latest);
            patch["metadata"]["resourceVersion"] = json!(latest.meta.resource_version);
            match self.api.merge(&Path::from(&object.key), &patch).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) && attempts < 20 => attempts += 1,
                result => return result.map(drop).with_context(|| format!("cannot change {}", object.key)),
            }
        }
    }

    /// Asks for an object's deletion, unless that is under way.
    pub async fn delete<S: Spec>(&self, object: &Object<S>) -> anyhow::Result<()> {
        match self.api.delete(&Path::from(&object.key), json!({"uid": object.meta.uid})).await {
            Err(error) if error.code() != Some(409) => Err(error).context(format!("cannot delete {}", object.key)),
            _ => Ok(()),
        }
    }

    /// Takes Berth's finalizers off an object, so that its deletion waits for no service and no target.
    pub async fn let_go<S: Spec>(&self, object: &Object<S>) -> anyhow::Result<()> {
        self.change(object, |latest| {
            let others = latest.meta.finalizers.iter().filter(|name| !berth_model::well_known::is_own_finalizer(name));
            json!({"metadata": {"finalizers": others.collect::<Vec<_>>()}})
        })
        .await
    }

    /// A plane's requests. It fails if the plane cannot be asked, since unknown is not absent.
    pub async fn requests(&self, plane: &DnsLabel) -> anyhow::Result<Vec<Value>> {
        Ok(self.plane(plane).await?.list(&Resource::from(Kind::ClusterRequest).within("")).await?)
    }
}
