//! Keeps an orphan, by giving it an owner or by making Berth forget it.

use std::collections::BTreeMap;

use anyhow::{Context as _, ensure};
use berth_kube::Path;
use berth_model::{DnsLabel, Key, Kind, kinds::*, names, well_known};
use berth_provider::drivers::{self, Found, host_id};
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::{Value, json};

use super::{
    admin::Admin,
    object_name::ObjectName,
    orphan::{Orphan, unbind_patch},
};
use crate::objects;

/// The flags of `berth adopt`.
pub struct AdoptOptions {
    /// For a cluster: the `NAME` or `NAMESPACE/NAME` of a ClusterRequest to make, which then holds it.
    pub request: Option<String>,
    /// That request's plane.
    pub plane: DnsLabel,
    /// That request's purpose. The default is the Cluster's first purpose.
    pub purpose: Option<String>,
    /// For a space: its new Account. The default is the Account that has the same name as its old one.
    pub account: Option<String>,
    /// For an unmanaged cluster: the `NAMESPACE/NAME` of its original Cluster, if the cluster has not recorded that.
    pub cluster: Option<String>,
    /// For an unmanaged cluster: its Cluster's profile. The default is the profile that it was created with.
    pub profile: Option<String>,
}

impl AdoptOptions {
    /// Fails if an option does not apply to this kind of orphan.
    fn check(&self, kind: Option<Kind>) -> anyhow::Result<()> {
        let is_cluster = matches!(kind, None | Some(Kind::Cluster));
        ensure!(self.request.is_none() || is_cluster, "--request is for a stray or a cluster");
        ensure!(self.account.is_none() || kind == Some(Kind::Namespace), "--account is for a space");
        ensure!(
            kind.is_none() || self.cluster.is_none() && self.profile.is_none(),
            "--as and --profile are for a stray"
        );
        Ok(())
    }
}

/// Adopts an orphan, and returns a sentence that says what has become of it.
pub async fn adopt(admin: &Admin<'_>, name: &ObjectName, options: &AdoptOptions) -> anyhow::Result<String> {
    options.check(name.kind)?;
    let outcome = keep(admin, name, options).await?;
    admin.audit_done().await?;
    Ok(outcome)
}

async fn keep(admin: &Admin<'_>, name: &ObjectName, options: &AdoptOptions) -> anyhow::Result<String> {
    match Orphan::find_adoptable(admin, name).await? {
        Orphan::Unmanaged(found) => {
            let request = NewRequest::check(admin, options, None).await?;
            let cluster = create_cluster(admin, &found, options).await?;
            keep_cluster(admin, &cluster, &[], request).await
        }
        Orphan::Cluster(cluster, missing) => {
            ensure!(!cluster.meta.is_deleting(), "{} is being deleted, which cannot be undone", cluster.key);
            let request = NewRequest::check(admin, options, cluster.spec.purposes.first()).await?;
            admin.audit("adopted", &cluster.key, "an admin keeps it, although its request is missing").await?;
            keep_cluster(admin, &cluster, &missing, request).await
        }
        Orphan::TenantNamespace(access) => {
            admin.audit("adopted", &access.key, "an admin keeps its namespace").await?;
            // With the finalizer in place, the worker would see the deletion and delete the namespace.
            admin.remove_finalizers(&access).await?;
            admin.delete(&access).await?;
            let namespace = access.spec.home_namespace.as_deref().unwrap_or_default();
            admin.decide(access.cluster_key(), namespace, StrayNamespace::KEEP).await?;
            Ok(format!("the namespace {namespace} stays in {}, and is yours now", access.spec.cluster))
        }
        Orphan::Delivery(delivery) => {
            admin.audit("adopted", &delivery.key, "an admin keeps its objects").await?;
            admin.patch(&delivery, |_| json!({"spec": {"keep": true}})).await?;
            admin.delete(&delivery).await?;
            for namespace in delivery.status.detail.objects.iter().filter(|placed| placed.kind == "Namespace") {
                admin.decide(delivery.cluster_key(), &namespace.name, StrayNamespace::KEEP).await?;
            }
            Ok(format!("its objects stay in {}, and are yours now", delivery.spec.cluster))
        }
        Orphan::Space(space) => {
            let account = options.account.as_deref().unwrap_or(space.account());
            check_account(admin, account).await?;
            admin.audit("adopted", &space.key, &format!("an admin gives it to Account {account}")).await?;
            let metadata =
                json!({"labels": {well_known::ACCOUNT: account}, "annotations": {well_known::ACCOUNT_UID: null}});
            admin.patch(&space, |_| json!({"metadata": metadata})).await?;
            Ok(format!("the space {} belongs to Account {account}", name.name))
        }
        Orphan::StrayNamespace(cluster, stray) => keep_namespace(admin, &cluster, stray, options).await,
    }
}

async fn check_account(admin: &Admin<'_>, account: &str) -> anyhow::Result<()> {
    let exists = admin.list::<AccountSpec>("").await?.iter().any(|existing| existing.key.name() == account);
    ensure!(exists, "there is no Account named {account:?}. Name one with --account");
    Ok(())
}

/// Adopts a stray namespace. If it records a space's id, the space is recreated with that id, and so owns the namespace
/// again. Otherwise Berth stops managing the namespace, and leaves it in the cluster.
async fn keep_namespace(
    admin: &Admin<'_>,
    cluster: &Cluster,
    stray: StrayNamespace,
    options: &AdoptOptions,
) -> anyhow::Result<String> {
    let (name, place) = (&stray.name, &cluster.key);
    let Some(ForgottenSpace { account, id: Some(id), .. }) = stray.space else {
        ensure!(options.account.is_none(), "the namespace {name} has no space's id, so it cannot become a space");
        admin.audit("adopted", place, &format!("an admin keeps the namespace {name}")).await?;
        admin.decide(Some(place.clone()), name, StrayNamespace::KEEP).await?;
        return Ok(format!("the namespace {name} stays in {place}, and is yours now"));
    };
    let (account, key) = (options.account.clone().unwrap_or(account), Key::platform(Kind::Namespace, "", name)?);
    check_account(admin, &account).await?;
    ensure!(
        admin.get::<SpaceSpec>(&key).await?.is_none(),
        "the platform plane has another namespace named {name}. Delete that first"
    );
    admin.audit("adopted", &key, &format!("an admin makes it for its namespace in {place}")).await?;
    let annotations = [(well_known::SPACE_ID, id), (well_known::SPACE_CLUSTER, Ref::from(place).to_string())];
    let metadata = ObjectMeta {
        name: Some(name.clone()),
        labels: Some([(well_known::ACCOUNT.into(), account.clone())].into()),
        annotations: Some(annotations.map(|(key, value)| (key.into(), value)).into()),
        ..ObjectMeta::default()
    };
    admin.platform.create_as(&Namespace { metadata, ..Namespace::default() }).await?;
    Ok(format!("the space {name} is back, and belongs to Account {account}"))
}

/// Fails unless a profile's driver could have created this real cluster. A different driver would not find the cluster,
/// and so would leave it running when its Cluster is deleted.
async fn check_profile(admin: &Admin<'_>, name: &str, found: &Found) -> anyhow::Result<()> {
    let profiles = admin.list::<ClusterProfileSpec>("").await?;
    let profile = profiles.iter().find(|profile| profile.key.name() == name).with_context(|| {
        format!("there is no ClusterProfile named {name}. Publish its ProviderConfig, or name another with --profile")
    })?;
    let config = match profile.config_key().filter(|_| profile.is_ours()) {
        Some(key) => admin.get::<ProviderConfigSpec>(&key).await?,
        None => None,
    };
    let driver = config.map_or("unknown", |config| drivers::name(&config.spec));
    ensure!(
        driver == found.driver || found.driver == "other" && ["exec", "manifest"].contains(&driver),
        "the profile {name} has the driver {driver}, which did not make {}. Name another with --profile",
        found.identity
    );
    Ok(())
}

/// Creates a Cluster with an unmanaged cluster's identity, so that a worker takes over the existing cluster and does
/// not create a new one.
async fn create_cluster(admin: &Admin<'_>, found: &Found, options: &AdoptOptions) -> anyhow::Result<Cluster> {
    let object = options.cluster.as_ref().or(found.object.as_ref());
    let object = object.context("it has not kept its Cluster's name. Give that with --as")?;
    let (namespace, name) = object.split_once('/').context("--as takes NAMESPACE/NAME")?;
    let key = Key::platform(Kind::Cluster, namespace, name)?;
    ensure!(
        found.identity.contains(&format!("-{}-", names::hash(&[namespace, name]))),
        "{} was not made for {key}, and a worker adopts it under no other name",
        found.identity
    );
    ensure!(
        admin.get::<ClusterSpec>(&key).await?.is_none(),
        "{key} exists, with another real cluster. Release or delete that first"
    );
    let profile = options.profile.as_deref().or(found.profile.as_deref()).unwrap_or(found.driver);
    check_profile(admin, profile, found).await?;
    admin.audit("adopted", &key, &format!("an admin makes it for {}", found.place)).await?;

    if admin.platform.get_as::<Namespace>("", namespace).await?.is_none() {
        let metadata = ObjectMeta { name: Some(namespace.into()), ..ObjectMeta::default() };
        admin.platform.apply_as(&Namespace { metadata, ..Namespace::default() }).await?;
    }
    let mut annotations = BTreeMap::from([(well_known::IDENTITY.to_owned(), found.identity.clone())]);
    let footprint = drivers::recorded_footprint(&admin.state.path, &found.identity);
    annotations.extend(footprint.map(|footprint| (drivers::FOOTPRINT.into(), footprint)));
    // A local cluster's data is on this host, so no worker elsewhere may claim it.
    if let Some(host) = host_id(&admin.state.path).filter(|_| found.driver == "local") {
        annotations.insert(well_known::HOST.into(), host);
    }
    let metadata = ObjectMeta {
        annotations: Some(annotations),
        // Without the finalizer, deleting the Cluster before a worker has claimed it would leave the real cluster
        // running.
        finalizers: Some(vec![well_known::PROVIDER_FINALIZER.into()]),
        ..ObjectMeta::default()
    };
    let spec = ClusterSpec { profile: profile.into(), tenancy: Tenancy::Exclusive, ..ClusterSpec::default() };
    objects::create(&admin.platform, &key, metadata, spec).await
}

/// A ClusterRequest that is yet to be created.
struct NewRequest {
    key: Key,
    purpose: String,
}

impl NewRequest {
    /// The request that the options ask for, if any. Fails if the request could not be created. Call this before
    /// changing anything.
    async fn check(
        admin: &Admin<'_>,
        options: &AdoptOptions,
        default_purpose: Option<&String>,
    ) -> anyhow::Result<Option<Self>> {
        let (Some(name), plane) = (options.request.as_deref(), &options.plane) else { return Ok(None) };
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        let key = Key::new(plane, Kind::ClusterRequest, namespace, name)?;
        let api = admin.plane(plane).await?;
        ensure!(api.get(&Path::from(&key)).await?.is_none(), "{key} exists, and a request never gets a second cluster");
        ensure!(api.get_as::<Namespace>("", namespace).await?.is_some(), "plane {plane} has no namespace {namespace}");
        let purpose = options.purpose.as_ref().or(default_purpose).context("the request needs a --purpose")?;
        Ok(Some(Self { key, purpose: purpose.clone() }))
    }
}

/// Takes a Cluster out of its warm pool, unbinds its missing tenants, and binds it to a new request if there is one.
async fn keep_cluster(
    admin: &Admin<'_>,
    cluster: &Cluster,
    missing: &[Tenant],
    request: Option<NewRequest>,
) -> anyhow::Result<String> {
    let Some(NewRequest { key, purpose }) = request else {
        admin.patch(cluster, |latest| keep_patch(latest, missing, None)).await?;
        return Ok(format!("{} stays until it is deleted. An AccessPolicy gives access to it", cluster.key));
    };
    // The request is suspended until its status names this cluster. Otherwise the scheduler would assign it another
    // cluster.
    let (api, path) = (admin.plane(key.plane()).await?, Path::from(&key));
    let suspended = BTreeMap::from([(well_known::OPERATION.to_owned(), "ignore".to_owned())]);
    let metadata = ObjectMeta { annotations: Some(suspended), ..ObjectMeta::default() };
    let spec = ClusterRequestSpec { purpose: purpose.clone(), ..ClusterRequestSpec::default() };
    let tenant = objects::create(&api, &key, metadata, spec).await?.tenant();
    admin.patch(cluster, |latest| keep_patch(latest, missing, Some(&tenant))).await?;
    let status = json!({"observedGeneration": 0, "phase": phase::GRANTED, "cluster": Ref::from(&cluster.key)});
    api.merge(&path.clone().join("status"), &json!({"status": status})).await?;
    api.merge(&path, &json!({"metadata": {"annotations": {well_known::OPERATION: null}}})).await?;
    Ok(format!("{key} holds {}. `berth request {} --purpose {purpose}` gives access", cluster.key, key.name()))
}

/// The merge patch for [`keep_cluster`]. It binds a new tenant in the same way as the scheduler does.
fn keep_patch(cluster: &Cluster, missing: &[Tenant], new_tenant: Option<&Tenant>) -> Value {
    let mut patch = unbind_patch(cluster, missing);
    let metadata = &mut patch["metadata"];
    metadata["labels"] = json!({well_known::WARM: null});
    for annotation in [well_known::POOL, well_known::USED] {
        metadata["annotations"][annotation] = Value::Null;
    }
    if let Some(tenant) = new_tenant {
        if let Some(finalizers) = metadata["finalizers"].as_array_mut() {
            finalizers.push(tenant.finalizer().into());
        }
        metadata["annotations"][tenant.plane_annotation()] =
            json!((!tenant.plane.is_platform()).then_some(&tenant.plane));
        if cluster.spec.tenancy == Tenancy::Exclusive {
            metadata["annotations"][well_known::HOLDER] = tenant.to_string().into();
            metadata["labels"][well_known::DELETE_WITHOUT_REQUESTS] = "true".into();
        }
    }
    patch
}
