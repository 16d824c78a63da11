//! Which objects name which. Each kind declares its references once, in [`references`]; the [`Graph`] finds both
//! directions from that, and with them what dangles and what is an orphan.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{Any, Change, Key, Kind, Label, Spec, kinds::*, marks};

/// What an object is to the one that it names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tie {
    /// It exists for the other, and is kept as an orphan if that is missing.
    Owner,
    /// It cannot serve without the other.
    Needs,
    /// It serves for now without the other.
    Mentions,
}

/// What a reference names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Whichever object has this name.
    Named(Key),
    /// The object with this name and uid, and no later one.
    Exactly(Key, String),
    /// A ClusterRequest, as a binding names it.
    Tenant(Tenant),
}

/// One object's mention of another.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    /// Where the object says it.
    pub field: &'static str,
    /// How much it depends on it.
    pub tie: Tie,
    /// What it names.
    pub target: Target,
}

/// All that an object names. A name that no object can have is left out.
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
            add(marks::WORKER, Needs, cluster.meta.annotation(marks::WORKER).and_then(|id| global(Kind::Worker, id)));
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
            let uid = space.meta.annotation(marks::ACCOUNT_UID);
            add(marks::ACCOUNT, Owner, uid.map_or(named(account.clone()), |uid| exactly(account, uid)));
            add(marks::SPACE_CLUSTER, Needs, named(space.cluster_key()));
        }
        _ => {}
    }
    all
}

impl Target {
    /// The plane that would hold it.
    pub fn plane(&self) -> &Label {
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

/// What is at the end of a reference.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resolved<'a> {
    /// The object, as it was last seen.
    Found(&'a Any),
    /// Nothing: the reference dangles.
    Missing,
    /// Its plane is not synced, its state does not parse, or no plane stores its kind.
    Unknown,
}

/// Why an object is an orphan.
#[derive(Clone, Debug, PartialEq)]
pub struct Orphan {
    /// The owners that their planes do not have. A Shared cluster may have others that they do.
    /// Empty for a warm cluster that has served a request which its plane has forgotten.
    pub missing: Vec<Target>,
    /// The same in words.
    pub cause: String,
}

/// The objects of all planes, with their references in both directions.
#[derive(Clone, Default)]
pub struct Graph {
    objects: BTreeMap<Key, Any>,
    garbled: BTreeSet<Key>,
    requests: HashMap<Tenant, Key>,
    referrers: HashMap<Target, BTreeSet<Key>>,
}

impl FromIterator<Change> for Graph {
    fn from_iter<I: IntoIterator<Item = Change>>(changes: I) -> Self {
        let mut graph = Self::default();
        changes.into_iter().for_each(|change| graph.apply(change));
        graph
    }
}

impl Graph {
    /// Takes in one change. A plane counts once [`Change::synced`], or its watcher's marker, says so.
    pub fn apply(&mut self, change: Change) {
        let (key, new) = match change {
            Change::Present(object) => (object.key().clone(), Some(object)),
            Change::Deleted(key, _) => (key, None),
            Change::Garbled(key) => {
                self.garbled.insert(key);
                return;
            }
        };
        self.garbled.remove(&key);
        if let Some(old) = self.objects.remove(&key) {
            for Reference { target, .. } in references(&old) {
                if self.referrers.get_mut(&target).is_some_and(|keys| keys.remove(&key) && keys.is_empty()) {
                    self.referrers.remove(&target);
                }
            }
            if let Any::ClusterRequest(request) = old {
                self.requests.remove(&request.tenant());
            }
        }
        let Some(new) = new else { return };
        for Reference { target, .. } in references(&new) {
            self.referrers.entry(target).or_default().insert(key.clone());
        }
        if let Any::ClusterRequest(request) = &new {
            self.requests.insert(request.tenant(), key.clone());
        }
        self.objects.insert(key, new);
    }

    /// One object, as it was last seen.
    pub fn get(&self, key: &Key) -> Option<&Any> {
        self.objects.get(key)
    }

    /// Every object, by plane, kind, namespace and name.
    pub fn objects(&self) -> impl Iterator<Item = &Any> {
        self.objects.values()
    }

    /// The objects whose latest state does not parse.
    pub fn garbled(&self) -> &BTreeSet<Key> {
        &self.garbled
    }

    /// Whether the graph holds all of a plane's objects.
    pub fn is_synced(&self, plane: &Label) -> bool {
        let marker = Key::marker(plane);
        !self.garbled.contains(&marker) && matches!(self.get(&marker), Some(Any::Plane(plane)) if plane.spec.synced)
    }

    /// Follows a reference.
    pub fn resolve(&self, target: &Target) -> Resolved<'_> {
        let found = match target {
            Target::Named(key) => self.get(key),
            Target::Exactly(key, uid) => self.get(key).filter(|object| object.meta().uid == *uid),
            Target::Tenant(tenant) => self.requests.get(tenant).and_then(|key| self.get(key)),
        };
        let may_hide = |key: &Key| key.kind() == Kind::ClusterRequest && key.plane() == target.plane();
        match (found, target) {
            (Some(object), _) => Resolved::Found(object),
            _ if !self.is_synced(target.plane()) => Resolved::Unknown,
            (_, Target::Tenant(_)) if self.garbled.iter().any(may_hide) => Resolved::Unknown,
            (_, Target::Named(key) | Target::Exactly(key, _))
                if key.kind() == Kind::Worker || self.garbled.contains(key) =>
            {
                Resolved::Unknown
            }
            _ => Resolved::Missing,
        }
    }

    /// The objects that name this one, in order.
    pub fn referrers(&self, key: &Key) -> Vec<&Any> {
        let mut targets = vec![Target::Named(key.clone())];
        if let Some(object) = self.get(key) {
            targets.push(Target::Exactly(key.clone(), object.meta().uid.clone()));
            targets.extend(ClusterRequestSpec::of(object).map(|request| Target::Tenant(request.tenant())));
        }
        let keys: BTreeSet<&Key> = targets.iter().filter_map(|target| self.referrers.get(target)).flatten().collect();
        keys.into_iter().filter_map(|key| self.get(key)).collect()
    }

    /// An object's references that lead nowhere.
    pub fn dangling(&self, object: &Any) -> Vec<Reference> {
        references(object).into_iter().filter(|to| self.resolve(&to.target) == Resolved::Missing).collect()
    }

    /// Whether an object has lost its owner, and why. An owner in a plane that is not synced is unknown, not lost.
    pub fn orphan(&self, object: &Any) -> Option<Orphan> {
        // What is being deleted is on its way out, except a Cluster: a lost request's binding holds it for ever.
        if !self.is_synced(object.key().plane()) || object.meta().is_deleting() && object.key().kind() != Kind::Cluster
        {
            return None;
        }
        let lost = self.dangling(object).into_iter().filter(|reference| reference.tie == Tie::Owner);
        let missing: Vec<Target> = lost.map(|reference| reference.target).collect();
        let cause = match (object, &missing[..]) {
            (Any::Cluster(cluster), []) if cluster.is_already_used() && !cluster.meta.is_deleting() => {
                "it has served a request that its plane no longer knows of".into()
            }
            (_, []) => return None,
            (_, [owner]) => format!("its owner, the {owner}, is missing"),
            (_, [owner, others @ ..]) => format!("its owner, the {owner}, and {} more are missing", others.len()),
        };
        Some(Orphan { missing, cause })
    }
}

#[cfg(test)]
mod tests;
