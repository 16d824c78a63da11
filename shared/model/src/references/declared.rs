//! The fields by which each kind refers to other objects. The table of kinds names one of these functions for each.

use std::collections::BTreeSet;

use super::reference::{
    Dependency::{self, *},
    Reference, Target,
};
use crate::{Any, Key, Kind, Object, Spec, kinds::*, well_known};

macro_rules! define_references {
    ($($kind:ident $(as $alias:ident)? ($spec:ty, $detail:ty) {
        group: $group:expr, plural: $plural:literal, namespaced: $namespaced:literal, stored_in: $stored_in:ident,
        crd: $crd:expr, references: $references:ident,
    })*) => {
        /// All of an object's references, except those whose target is not a valid name.
        pub fn references(object: &Any) -> Vec<Reference> {
            let mut all = References(Vec::new());
            match object { $(Any::$kind(object) => $references(object, &mut all),)* }
            all.0
        }
    };
}

with_all_kinds!(define_references);

struct References(Vec<Reference>);

impl References {
    fn add(&mut self, field: &'static str, tie: Dependency, target: Option<Target>) {
        self.0.extend(target.map(|target| Reference { field, tie, target }));
    }
}

fn named(key: Option<Key>) -> Option<Target> {
    key.map(Target::Named)
}

fn with_uid(key: Option<Key>, uid: &str) -> Option<Target> {
    key.map(|key| Target::Exactly(key, uid.into()))
}

fn cluster_scoped(kind: Kind, name: &str) -> Option<Target> {
    named(Key::platform(kind, "", name).ok())
}

fn none<S: Spec>(_: &Object<S>, _: &mut References) {}

fn cluster_request(request: &ClusterRequest, all: &mut References) {
    all.add(well_known::FOR_ACCOUNT, Mentions, named(request.account().and_then(AccountSpec::key)));
    if request.assigned_cluster().is_none() {
        all.add(well_known::SNAPSHOT, Needs, named(request.snapshot_key().flatten()));
    }
    match request.assigned_cluster() {
        Some(cluster) => all.add("status.cluster", Needs, named(Some(cluster))),
        None => all.add("spec.purpose", Needs, named(Some(SchedulerConfigSpec::key()))),
    }
}

fn access_request(request: &AccessRequest, all: &mut References) {
    let AccessRequestSpec { request_ref, cluster_ref, .. } = &request.spec;
    let tie = if cluster_ref.is_some() { Mentions } else { Needs };
    all.add(
        "spec.requestRef",
        tie,
        request_ref
            .as_ref()
            .and_then(|to| named(Key::new(request.key.plane(), Kind::ClusterRequest, &to.namespace, &to.name).ok())),
    );
    all.add("spec.clusterRef", Needs, named(cluster_ref.as_ref().and_then(Ref::cluster)));
}

fn cluster(cluster: &Cluster, all: &mut References) {
    cluster.tenants().for_each(|tenant| all.add("metadata.finalizers", Owner, Some(Target::Tenant(tenant))));
    all.add("spec.profile", Needs, named(cluster.spec.profile_key()));
    all.add(
        well_known::WORKER,
        Needs,
        cluster.meta.annotation(well_known::WORKER).and_then(|id| cluster_scoped(Kind::Worker, id)),
    );
}

fn cluster_profile(profile: &ClusterProfile, all: &mut References) {
    if profile.is_ours() {
        all.add("spec.providerConfigRef", Needs, named(profile.config_key()));
    }
}

fn scheduler_config(config: &SchedulerConfig, all: &mut References) {
    let profiles: BTreeSet<_> =
        config.spec.purpose_mappings.values().map(|purpose| purpose.template.spec.profile_key()).collect();
    profiles.into_iter().for_each(|profile| all.add("spec.purposeMappings", Mentions, named(profile)));
}

fn access(access: &Access, all: &mut References) {
    let spec = &access.spec;
    // A grant whose request is missing is revoked, so it never becomes an orphan. An Access that only creates a
    // tenant's namespace is kept, so its request is its owner.
    let tie = if spec.is_namespace_only() { Owner } else { Mentions };
    all.add("spec.request", tie, with_uid(access.request_key(), &spec.request.uid));
    all.add("spec.cluster", Needs, with_uid(access.cluster_key(), &spec.cluster_uid));
    all.add("spec.policy", Needs, spec.policy.as_ref().and_then(|name| cluster_scoped(Kind::AccessPolicy, name)));
    all.add("spec.space", Needs, named(spec.space.as_deref().and_then(SpaceSpec::key)));
}

fn access_approval(approval: &AccessApproval, all: &mut References) {
    let request = &approval.spec.request;
    all.add("spec.request", Mentions, with_uid(request.key(Kind::AccessRequest), &request.uid));
}

fn account(account: &Account, all: &mut References) {
    let mandatory = account.spec.space.template_instances.iter();
    mandatory.for_each(|entry| all.add("spec.space.templateInstances", Needs, named(entry.spec.template_key())));
}

fn account_quota(quota: &AccountQuota, all: &mut References) {
    all.add("spec.account", Needs, named(AccountSpec::key(&quota.spec.account)));
}

fn template_instance(instance: &TemplateInstance, all: &mut References) {
    all.add("spec.template", Needs, named(instance.spec.template_key()));
    all.add("metadata.namespace", Mentions, named(SpaceSpec::key(instance.key.namespace())));
}

fn delivery(delivery: &Delivery, all: &mut References) {
    all.add("spec.source", Owner, named(delivery.source_key()));
    all.add("spec.cluster", Needs, with_uid(delivery.cluster_key(), &delivery.spec.cluster_uid));
    let space = delivery.spec.space.as_ref().and_then(|space| SpaceSpec::key(&space.name));
    all.add("spec.space", Mentions, named(space.filter(|space| Some(space) != delivery.source_key().as_ref())));
}

fn space(space: &Space, all: &mut References) {
    if space.is_space() {
        let account = AccountSpec::key(space.account());
        let uid = space.meta.annotation(well_known::ACCOUNT_UID);
        all.add(well_known::ACCOUNT, Owner, uid.map_or(named(account.clone()), |uid| with_uid(account, uid)));
        all.add(well_known::SPACE_CLUSTER, Needs, named(space.cluster_key()));
        all.add(well_known::FOR_REQUEST, Owner, space.request().and_then(|(key, uid)| with_uid(Some(key), uid)));
    }
}

fn cluster_snapshot(snapshot: &ClusterSnapshot, all: &mut References) {
    // A snapshot that is saved needs neither its request nor its cluster.
    match &snapshot.status.detail.source {
        None => all.add("spec.request", Needs, named(snapshot.request_key())),
        Some(source) if snapshot.is_being_saved() => {
            all.add("status.source", Needs, with_uid(source.cluster.cluster(), &source.cluster_uid))
        }
        Some(_) => {}
    }
}
