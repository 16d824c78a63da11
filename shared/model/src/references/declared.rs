//! The fields by which each kind refers to other objects.

use std::collections::BTreeSet;

use crate::{Any, DnsLabel, Key, Kind, kinds::*, well_known};

/// How an object depends on the one that it refers to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tie {
    /// The other is its owner. If that is missing, it is kept and reported as an orphan.
    Owner,
    /// It does not work without the other.
    Needs,
    /// It keeps working without the other.
    Mentions,
}

/// What a reference points to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Whichever object has this name.
    Named(Key),
    /// The object with this name and uid, and no later one.
    Exactly(Key, String),
    /// A ClusterRequest, as a binding names it.
    Tenant(Tenant),
}

/// A reference from one object to another.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    /// The field, label or annotation that holds it.
    pub field: &'static str,
    /// How much it depends on it.
    pub tie: Tie,
    /// What it points to.
    pub target: Target,
}

/// All of an object's references, except those whose target is not a valid name.
pub fn references(object: &Any) -> Vec<Reference> {
    use Tie::*;
    let mut all = Vec::new();
    let mut add =
        |field, tie, target: Option<Target>| all.extend(target.map(|target| Reference { field, tie, target }));
    let named = |key: Option<Key>| key.map(Target::Named);
    let exactly = |key: Option<Key>, uid: &str| key.map(|key| Target::Exactly(key, uid.into()));
    let global = |kind, name: &str| named(Key::platform(kind, "", name).ok());
    let beside = |kind, to: &Ref| named(Key::new(object.key().plane(), kind, &to.namespace, &to.name).ok());
    match object {
        Any::ClusterRequest(request) => match request.committed() {
            Some(cluster) => add("status.cluster", Needs, named(Some(cluster))),
            None => add("spec.purpose", Needs, named(Some(SchedulerConfigSpec::key()))),
        },
        Any::AccessRequest(request) => {
            let AccessRequestSpec { request_ref, cluster_ref, .. } = &request.spec;
            let tie = if cluster_ref.is_some() { Mentions } else { Needs };
            add("spec.requestRef", tie, request_ref.as_ref().and_then(|to| beside(Kind::ClusterRequest, to)));
            add("spec.clusterRef", Needs, named(cluster_ref.as_ref().and_then(Ref::cluster)));
        }
        Any::Cluster(cluster) => {
            cluster.tenants().for_each(|tenant| add("metadata.finalizers", Owner, Some(Target::Tenant(tenant))));
            add("spec.profile", Needs, named(cluster.spec.profile_key()));
            add(
                well_known::WORKER,
                Needs,
                cluster.meta.annotation(well_known::WORKER).and_then(|id| global(Kind::Worker, id)),
            );
        }
        Any::ClusterProfile(profile) if profile.is_ours() => {
            add("spec.providerConfigRef", Needs, named(profile.config_key()));
        }
        Any::SchedulerConfig(config) => {
            let profiles: BTreeSet<_> =
                config.spec.purpose_mappings.values().map(|purpose| purpose.template.spec.profile_key()).collect();
            profiles.into_iter().for_each(|profile| add("spec.purposeMappings", Mentions, named(profile)));
        }
        Any::Access(access) => {
            let spec = &access.spec;
            // A grant whose request is missing is revoked. A tenant's namespace is kept.
            let tie = if spec.is_home() { Owner } else { Mentions };
            add("spec.request", tie, exactly(access.request_key(), &spec.request.uid));
            add("spec.cluster", Needs, exactly(access.cluster_key(), &spec.cluster_uid));
            add("spec.policy", Needs, spec.policy.as_ref().and_then(|name| global(Kind::AccessPolicy, name)));
            add("spec.space", Needs, named(spec.space.as_deref().and_then(SpaceSpec::key)));
        }
        Any::AccessApproval(approval) => {
            let request = &approval.spec.request;
            add("spec.request", Mentions, exactly(request.key(Kind::AccessRequest), &request.uid));
        }
        Any::Account(account) => {
            let mandatory = account.spec.space.template_instances.iter();
            mandatory.for_each(|entry| add("spec.space.templateInstances", Needs, named(entry.spec.template_key())));
        }
        Any::AccountQuota(quota) => add("spec.account", Needs, named(AccountSpec::key(&quota.spec.account))),
        Any::TemplateInstance(instance) => {
            add("spec.template", Needs, named(instance.spec.template_key()));
            add("metadata.namespace", Mentions, named(SpaceSpec::key(instance.key.namespace())));
        }
        Any::Delivery(delivery) => {
            add("spec.source", Owner, named(delivery.source_key()));
            add("spec.cluster", Needs, exactly(delivery.cluster_key(), &delivery.spec.cluster_uid));
            let space = delivery.spec.space.as_ref().and_then(|space| SpaceSpec::key(&space.name));
            add("spec.space", Mentions, named(space.filter(|space| Some(space) != delivery.source_key().as_ref())));
        }
        Any::Namespace(space) if space.is_space() => {
            let account = AccountSpec::key(space.account());
            let uid = space.meta.annotation(well_known::ACCOUNT_UID);
            add(well_known::ACCOUNT, Owner, uid.map_or(named(account.clone()), |uid| exactly(account, uid)));
            add(well_known::SPACE_CLUSTER, Needs, named(space.cluster_key()));
        }
        _ => {}
    }
    all
}

impl Target {
    /// The plane that would hold it.
    pub fn plane(&self) -> &DnsLabel {
        match self {
            Self::Named(key) | Self::Exactly(key, _) => key.plane(),
            Self::Tenant(tenant) => &tenant.plane,
        }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Named(key) | Self::Exactly(key, _) => write!(f, "{key}")?,
            Self::Tenant(tenant) => write!(f, "ClusterRequest with uid {}", tenant.uid)?,
        }
        if self.plane().is_platform() { Ok(()) } else { write!(f, " in plane {}", self.plane()) }
    }
}
