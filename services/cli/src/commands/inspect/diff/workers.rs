//! Stands in for what reaches beyond the planes: the provider workers, and Kubernetes' namespace controller.
//!
//! It assumes that drivers and clusters do as they are told. What has failed already is left as it is.

use std::collections::HashSet;

use berth_model::{
    Amounts, Any, Key, Kind, Quantity, Readiness, Write,
    brake::{self, BRAKED, Ruling},
    kinds::*,
    well_known,
};
use serde_json::{Value, json};

use super::world::World;

const ASSUMED: &str = "drivers and clusters are assumed to do as they are told";

/// Takes one step for each object, and returns whether anything has changed.
pub fn round(world: &mut World) -> bool {
    // A worker puts its finalizer on every ProviderConfig of its group.
    let attended =
        world.all::<ProviderConfigSpec>().filter(|config| config.meta.has_finalizer(well_known::PROVIDER_FINALIZER));
    let groups: HashSet<String> = attended.map(|config| config.spec.provider.clone()).collect();
    let (logged, objects): (usize, Vec<Any>) = (world.log.len(), world.objects.values().cloned().collect());
    for object in objects.iter().filter(|object| !object.meta().is_ignored()) {
        let writes = match object {
            Any::ProviderConfig(config) if !groups.contains(&config.spec.provider) => {
                if world.is_new(&config.key) {
                    let group = &config.spec.provider;
                    world
                        .notes
                        .insert(format!("no worker of the provider group {group} has been seen, so none is assumed"));
                }
                continue;
            }
            Any::ProviderConfig(config) => offer(world, config),
            Any::Cluster(cluster) => reconcile_cluster(world, cluster).into_iter().collect(),
            Any::Access(access) => grant(world, access).into_iter().collect(),
            Any::Delivery(delivery) => deliver(world, delivery).into_iter().collect(),
            Any::Namespace(namespace) if namespace.meta.is_deleting() => {
                empty(world, namespace);
                continue;
            }
            _ => continue,
        };
        for write in &writes {
            if world.write(write)
                && write.key.kind() != Kind::ClusterProfile
                && write.key.kind() != Kind::ProviderConfig
            {
                world.notes.insert(ASSUMED.into());
            }
        }
    }
    world.log.len() > logged
}

fn offer(world: &World, config: &ProviderConfig) -> Vec<Write> {
    let is_deleting = config.meta.is_deleting();
    if let Some(hold) = config.add_finalizer(well_known::PROVIDER_FINALIZER).filter(|_| !is_deleting) {
        return vec![hold];
    }
    let wanted = if is_deleting { &[] } else { &config.spec.profiles[..] };
    let is_own = |profile: &ClusterProfile| profile.is_ours() && profile.config_key().as_ref() == Some(&config.key);
    let (mut writes, mut errors) = (Vec::new(), Vec::new());
    for profile in wanted {
        let Ok(key) = Key::platform(Kind::ClusterProfile, "", &profile.name) else { continue };
        let versions = versions(world, config, profile);
        match world.follow::<ClusterProfileSpec>(Some(key.clone())) {
            Some(old) if !is_own(old) => errors.push(format!("the profile {} belongs to another", profile.name)),
            Some(old) if profile.versions.is_empty() || old.spec.supported_versions == versions => {}
            Some(old) => writes.push(old.patch(json!({"spec": {"supportedVersions": versions}}))),
            None => writes.push(Write::create(&key, json!({
                "metadata": {"annotations": {well_known::PARAMETERS: json!(profile.parameters).to_string()}},
                "spec": {"providerRef": {"name": config.spec.provider}, "providerConfigRef": {"name": config.key.name()}, "supportedVersions": versions},
            }))),
        }
    }
    let is_dropped = |old: &&ClusterProfile| is_own(old) && wanted.iter().all(|profile| profile.name != old.key.name());
    for old in world.all::<ClusterProfileSpec>().filter(is_dropped) {
        let uses = |cluster: &Cluster| {
            cluster.spec.profile == old.key.name() && cluster.meta.has_finalizer(well_known::PROVIDER_FINALIZER)
        };
        match world.all::<ClusterSpec>().any(uses) {
            true => errors.push(format!("the profile {} stays until its clusters are deleted", old.key.name())),
            false => writes.push(old.delete()),
        }
    }
    writes.extend(match (errors.is_empty(), is_deleting) {
        (false, _) => {
            config.set_conditions(&Readiness::stalled("Stalled", "ProfileInUse", errors.join("; ")), world.now)
        }
        (true, true) => config.remove_finalizer(well_known::PROVIDER_FINALIZER),
        (true, false) => {
            config.set_conditions(&Readiness::ready("Ready", "Offered", "its profiles are on offer"), world.now)
        }
    });
    writes
}

/// The local and docker drivers offer what their workers have, which another profile of theirs shows.
fn versions(world: &World, config: &ProviderConfig, profile: &Profile) -> Vec<SupportedVersion> {
    let finds_own = |config: &ProviderConfig| config.spec.local.is_some() || config.spec.docker.is_some();
    let is_alike = |other: &&ClusterProfile| {
        let theirs = world.follow::<ProviderConfigSpec>(other.config_key());
        theirs.is_some_and(|theirs| finds_own(theirs) && theirs.spec.provider == config.spec.provider)
    };
    match world.all::<ClusterProfileSpec>().find(is_alike).filter(|_| finds_own(config) && profile.versions.is_empty())
    {
        Some(other) => other.spec.supported_versions.clone(),
        None => profile
            .versions
            .iter()
            .map(|version| SupportedVersion { version: version.clone(), deprecated: false })
            .collect(),
    }
}

fn reconcile_cluster(world: &World, cluster: &Cluster) -> Option<Write> {
    let profile = world.follow::<ClusterProfileSpec>(cluster.spec.profile_key()).filter(|profile| profile.is_ours())?;
    let (meta, status) = (&cluster.meta, &cluster.status);
    if meta.is_deleting() {
        let is_borrowed = world.follow::<ProviderConfigSpec>(profile.config_key())?.spec.import.is_some();
        let fails = status.phase == cluster_phase::TERMINATING && status.reason() == "DriverFailed"
            || is_borrowed && cluster.is_broken();
        let is_doomed = meta.finalizers == [well_known::PROVIDER_FINALIZER] && !meta.flag(well_known::PROTECTED);
        if !is_doomed || fails || status.reason() == BRAKED && !brake::is_confirmed(meta) {
            return None;
        }
        let fleet = || {
            let all = world.all::<ClusterSpec>().map(|cluster| &cluster.meta).chain(world.departed(Kind::Cluster));
            all.filter(|other| other.label(well_known::PROVIDER) == meta.label(well_known::PROVIDER))
        };
        return match brake::rule(meta, fleet, world.now) {
            Ruling::Hold { deleted, of } => {
                let message =
                    format!("the brake holds it: {deleted} of {of} protected or long-lived clusters go at once");
                cluster.set_conditions(
                    &Readiness::stalled(cluster_phase::TERMINATING, BRAKED, message).still_ready(),
                    world.now,
                )
            }
            Ruling::Destroy | Ruling::Wait(_) => cluster.remove_finalizer(well_known::PROVIDER_FINALIZER),
        };
    }
    if status.is_stalled() || cluster.is_broken() || cluster.is_ready() && cluster.is_observed() {
        return None;
    }
    if !meta.has_finalizer(well_known::PROVIDER_FINALIZER) {
        let labels = json!({well_known::PROVIDER: profile.spec.provider_ref.name, well_known::RUNNING_VERSION: cluster.spec.version()});
        let finalizers = cluster.finalizers_with(well_known::PROVIDER_FINALIZER);
        let metadata =
            json!({"finalizers": finalizers, "labels": labels, "annotations": {well_known::WORKER: "preview"}});
        return Some(cluster.patch(json!({"metadata": metadata})));
    }
    cluster.set_conditions(&Readiness::ready(cluster_phase::READY, "Serving", "the API server is ready"), world.now)
}

fn grant(world: &World, access: &Access) -> Option<Write> {
    let cluster = world.follow::<ClusterSpec>(access.cluster_key())?;
    if access.meta.is_deleting() {
        let can_confirm = cluster.status.is_ready() || cluster.status.detail.endpoints.is_empty();
        return access.remove_finalizer(well_known::ACCESS_FINALIZER).filter(|_| can_confirm);
    }
    let is_due = !access.is_observed() || !access.status.is_ready() && !access.status.is_stalled();
    access
        .set_conditions(&Readiness::ready(phase::GRANTED, "Granted", "it is in force"), world.now)
        .filter(|_| is_due && cluster.status.is_ready())
}

fn deliver(world: &World, delivery: &Delivery) -> Option<Write> {
    world.follow::<ClusterSpec>(delivery.cluster_key()).filter(|cluster| cluster.takes_deliveries())?;
    if delivery.meta.is_deleting() {
        return delivery.remove_finalizer(well_known::DELIVERY_FINALIZER);
    }
    let quota = share(delivery);
    let serial = |report: &Option<QuotaReport>| report.as_ref().map(|report| report.serial);
    if delivery.is_refused() || delivery.is_applied() && serial(&quota) == serial(&delivery.status.detail.quota) {
        return None;
    }
    let receipt = DeliveryStatus { quota, ..delivery.status.detail.clone() };
    delivery.update_status(&Readiness::ready("Applied", "Applied", "its cluster holds it"), receipt, world.now)
}

/// The cluster enforces the share that it was sent, and its use stays as it is.
fn share(delivery: &Delivery) -> Option<QuotaReport> {
    let (object, serial) = delivery.spec.objects.iter().find_map(|object| {
        Some((object, object.get("metadata")?["annotations"][well_known::SHARE_SERIAL].as_str()?.parse().ok()?))
    })?;
    let spec: &Value = object.get("spec")?;
    let hard: Amounts =
        serde_json::from_value(spec.get("hard").unwrap_or(&spec["quota"]["hard"]).clone()).unwrap_or_default();
    let old = delivery.status.detail.quota.clone().unwrap_or_default().status;
    let in_use = |resource: &String| old.used.get(resource).copied().unwrap_or(Quantity(0));
    let used = hard.keys().map(|resource| (resource.clone(), in_use(resource))).collect();
    Some(QuotaReport { serial, status: Usage { hard, used, ..Usage::default() } })
}

fn empty(world: &mut World, namespace: &Space) {
    let is_within = |key: &&Key| key.plane().is_platform() && key.namespace() == namespace.key.name();
    let within: Vec<Key> = world.objects.keys().filter(is_within).cloned().collect();
    if within.is_empty() && namespace.meta.finalizers.is_empty() {
        world.remove(&namespace.key);
    }
    within.iter().for_each(|key| world.delete(key));
}
