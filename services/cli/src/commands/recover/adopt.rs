//! `berth adopt`.

use anyhow::{Context as _, ensure};
use berth_kube::{Discovery, Path, Resource};
use berth_model::{DnsLabel, Key, Kind, kinds::*, names, well_known};
use berth_provider::drivers::{Found, host_id};
use serde_json::{Value, json};

use super::{
    operator::{Named, Operator, OperatorArgs},
    orphan::{Orphan, unbound},
};
use crate::ui;
use berth_install::{Home, plane};

/// Keep something that `berth get orphans` lists
///
/// A stray cluster gets its Cluster back. A Cluster forgets its missing requests and stays until it is deleted, or
/// goes to a new request. A space goes to an Account. A tenant's namespace or a Delivery's objects stay in their
/// cluster, and Berth forgets them.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth adopt stray/dev-x1y2-4fq7zkna-m2c8wd5e --request mine --purpose dev
  berth adopt cluster/dev-x1y2
  berth adopt space/payments --account finance")]
pub struct Adopt {
    /// KIND/NAME, where KIND is stray, cluster, access, delivery or space
    orphan: Named,
    /// For a cluster: make a ClusterRequest, NAME or NAMESPACE/NAME, that holds it
    #[arg(long, value_name = "NAME")]
    request: Option<String>,
    /// That request's plane
    #[arg(long, default_value = "platform", requires = "request")]
    plane: DnsLabel,
    /// That request's purpose [default: the Cluster's first]
    #[arg(long, requires = "request")]
    purpose: Option<String>,
    /// For a space: its new Account [default: the one of its old Account's name]
    #[arg(long, value_name = "NAME", conflicts_with = "request")]
    account: Option<String>,
    /// For a stray that has not kept it: the Cluster that it was made for
    #[arg(long = "as", value_name = "NAMESPACE/NAME")]
    object: Option<String>,
    /// For a stray: its Cluster's profile [default: the one that it was made with]
    #[arg(long)]
    profile: Option<String>,
    #[command(flatten)]
    operator: OperatorArgs,
}

impl Adopt {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let Self { orphan, request, plane, purpose, account, object, profile, operator } = self;
        let is_cluster = matches!(orphan.kind, None | Some(Kind::Cluster));
        ensure!(request.is_none() || is_cluster, "--request is for a stray or a cluster");
        ensure!(account.is_none() || orphan.kind == Some(Kind::Namespace), "--account is for a space");
        ensure!(orphan.kind.is_none() || object.is_none() && profile.is_none(), "--as and --profile are for a stray");
        let operator = &Operator::new(home, operator).await?;
        let holder = async |cluster: Option<&Cluster>| match &request {
            Some(name) => {
                let purpose = purpose.clone().or_else(|| cluster?.spec.purposes.first().cloned());
                Holder::check(operator, &plane, name, purpose).await.map(Some)
            }
            None => Ok(None),
        };
        match Orphan::find(operator, &orphan).await? {
            Orphan::Stray(stray) => {
                let holder = holder(None).await?;
                let cluster = register(operator, &stray, object, profile).await?;
                keep(operator, &cluster, &[], holder).await?;
            }
            Orphan::Cluster(cluster, missing) => {
                ensure!(!cluster.meta.is_deleting(), "{} is being deleted, which cannot be undone", cluster.key);
                let holder = holder(Some(&cluster)).await?;
                operator
                    .audit("adopted", &cluster.key, "an operator keeps it, although its request is missing")
                    .await?;
                keep(operator, &cluster, &missing, holder).await?;
            }
            Orphan::Home(access) => {
                ensure!(!access.meta.is_deleting(), "{} is being deleted, which cannot be undone", access.key);
                operator.audit("adopted", &access.key, "an operator keeps its namespace").await?;
                // The finalizer first, so that no worker sees a deletion to carry out.
                operator.let_go(&access).await?;
                operator.delete(&access).await?;
                let namespace = access.spec.home_namespace.as_deref().unwrap_or_default();
                ui::done(format!("the namespace {namespace} stays in {}, and is yours now", access.spec.cluster));
            }
            Orphan::Delivery(delivery) => {
                operator.audit("adopted", &delivery.key, "an operator keeps its objects").await?;
                operator.change(&delivery, |_| json!({"spec": {"keep": true}})).await?;
                operator.delete(&delivery).await?;
                ui::done(format!("its objects stay in {}, and are yours now", delivery.spec.cluster));
            }
            Orphan::Space(space) => {
                let account = account.unwrap_or_else(|| space.account().into());
                let accounts = operator.list::<AccountSpec>("").await?;
                ensure!(
                    accounts.iter().any(|own| own.key.name() == account),
                    "there is no Account named {account:?}. Name one with --account"
                );
                operator.audit("adopted", &space.key, &format!("an operator gives it to Account {account}")).await?;
                let marks =
                    json!({"labels": {well_known::ACCOUNT: account}, "annotations": {well_known::ACCOUNT_UID: null}});
                operator.change(&space, |_| json!({"metadata": marks})).await?;
                ui::done(format!("the space {} belongs to Account {account}", orphan.name));
            }
        }
        Ok(())
    }
}

/// Makes the Cluster under which a worker finds a stray.
async fn register(
    operator: &Operator<'_>,
    stray: &Found,
    object: Option<String>,
    profile: Option<String>,
) -> anyhow::Result<Cluster> {
    let object = object.or(stray.object.clone()).context("it has not kept its Cluster's name. Give that with --as")?;
    let (namespace, name) = object.split_once('/').context("--as takes NAMESPACE/NAME")?;
    let key = Key::platform(Kind::Cluster, namespace, name)?;
    ensure!(
        stray.identity.contains(&format!("-{}-", names::hash(&[namespace, name]))),
        "{} was not made for {key}, and a worker adopts it under no other name",
        stray.identity
    );
    ensure!(
        operator.get::<ClusterSpec>(&key).await?.is_none(),
        "{key} exists, with another real cluster. Release or delete that first"
    );
    let profile = profile.or(stray.profile.clone()).unwrap_or(stray.driver.into());
    ensure!(
        operator.list::<ClusterProfileSpec>("").await?.iter().any(|own| own.key.name() == profile),
        "there is no ClusterProfile named {profile}. Publish its ProviderConfig, or name another with --profile"
    );
    operator.audit("adopted", &key, &format!("an operator makes it for {}", stray.place)).await?;
    let mut annotations = json!({well_known::IDENTITY: stray.identity});
    // From the start, so that a deletion waits for a worker, and only one on the folder's host claims a local cluster.
    let finalizers = [well_known::PROVIDER_FINALIZER];
    if let Some(host) = host_id(&operator.home.folder).filter(|_| stray.driver == "local") {
        annotations[well_known::HOST] = host.into();
    }
    let cluster = json!({
        "apiVersion": Kind::Cluster.api_version(),
        "kind": Kind::Cluster.name(),
        "metadata": {"name": name, "annotations": annotations, "finalizers": finalizers},
        "spec": {"profile": profile, "tenancy": Tenancy::Exclusive},
    });
    if operator.api.get(&Resource::NAMESPACES.object("", namespace)).await?.is_none() {
        Discovery::default().apply(&operator.api, plane::namespace(namespace)).await?;
    }
    Ok(Cluster::from_platform(&operator.api.create(&Resource::from(Kind::Cluster).within(namespace), &cluster).await?)?)
}

/// A request that does not exist yet.
struct Holder {
    key: Key,
    purpose: String,
}

impl Holder {
    async fn check(
        operator: &Operator<'_>,
        plane: &DnsLabel,
        name: &str,
        purpose: Option<String>,
    ) -> anyhow::Result<Self> {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        let key = Key::new(plane, Kind::ClusterRequest, namespace, name)?;
        let api = operator.plane(plane).await?;
        ensure!(api.get(&Path::from(&key)).await?.is_none(), "{key} exists, and a request never gets a second cluster");
        let has_namespace = api.get(&Resource::NAMESPACES.object("", namespace)).await?.is_some();
        ensure!(has_namespace, "plane {plane} has no namespace {namespace}");
        Ok(Self { key, purpose: purpose.context("the request needs a --purpose")? })
    }
}

/// Takes a cluster out of its pool and off its missing tenants, and binds it to a new request if there is one.
async fn keep(
    operator: &Operator<'_>,
    cluster: &Cluster,
    missing: &[Tenant],
    holder: Option<Holder>,
) -> anyhow::Result<()> {
    let freed = |latest: &Cluster| {
        let mut patch = unbound(latest, missing);
        patch["metadata"]["labels"] = json!({well_known::WARM: null});
        for mark in [well_known::POOL, well_known::USED] {
            patch["metadata"]["annotations"][mark] = Value::Null;
        }
        patch
    };
    let Some(Holder { key, purpose }) = holder else {
        operator.change(cluster, freed).await?;
        ui::done(format!("{} stays until it is deleted. An AccessPolicy gives access to it", cluster.key));
        return Ok(());
    };
    // The scheduler ignores the request until it names this cluster, and so cannot give it another.
    let (api, path) = (operator.plane(key.plane()).await?, Path::from(&key));
    let metadata = json!({"name": key.name(), "annotations": {well_known::OPERATION: "ignore"}});
    let request = json!({"apiVersion": key.kind().api_version(), "kind": key.kind().name(), "metadata": metadata, "spec": {"purpose": purpose}});
    let request = api.create(&Resource::from(key.kind()).within(key.namespace()), &request).await?;
    let uid = request["metadata"]["uid"].as_str().unwrap_or_default();
    let tenant = Tenant { plane: key.plane().clone(), uid: uid.into() };
    let bound = |latest: &Cluster| {
        let mut patch = freed(latest);
        let metadata = &mut patch["metadata"];
        metadata["finalizers"].as_array_mut().into_iter().for_each(|all| all.push(tenant.finalizer().into()));
        metadata["annotations"][tenant.plane_annotation()] =
            json!((!tenant.plane.is_platform()).then_some(&tenant.plane));
        if latest.spec.tenancy == Tenancy::Exclusive {
            metadata["annotations"][well_known::HOLDER] = tenant.to_string().into();
            metadata["labels"][well_known::DELETE_WITHOUT_REQUESTS] = "true".into();
        }
        patch
    };
    operator.change(cluster, bound).await?;
    let status = json!({"observedGeneration": 0, "phase": phase::GRANTED, "cluster": Ref::from(&cluster.key)});
    api.merge(&path.clone().join("status"), &json!({"status": status})).await?;
    api.merge(&path, &json!({"metadata": {"annotations": {well_known::OPERATION: null}}})).await?;
    ui::done(format!("{key} holds {}. `berth request {} --purpose {purpose}` gives access", cluster.key, key.name()));
    Ok(())
}
