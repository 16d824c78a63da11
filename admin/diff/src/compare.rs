//! Compares the simulated fleet before and after the manifests are applied, and lists each change as an [`Effect`] for
//! `berth diff` to show.

use std::collections::{BTreeMap, BTreeSet};

use berth_inspect::{
    Fleet, Health, ObjectStatus, is_listed,
    names::{kind_name, title},
};
use berth_model::{Any, Key, Kind, Spec, kinds::*, manifest::Manifest, well_known};
use berth_simulator::Simulator;

use crate::effect::{Effect, ObjectRef, Verb};

/// The length of the hash at the end of a generated name.
const HASH_LENGTH: usize = 8;
/// How many of a Delivery's objects are named in an effect.
const NAMED_OBJECTS: usize = 3;

pub(crate) struct Comparison<'a> {
    /// The real state.
    pub fleet: &'a Fleet,
    /// The simulated state before the manifests were applied.
    pub before: &'a BTreeMap<Key, Any>,
    pub after: &'a Simulator,
    /// The objects that the manifests themselves name. The preview lists those separately, so their plain creation or
    /// deletion is not repeated as an effect.
    pub proposed: BTreeSet<&'a Key>,
}

/// One object that differs between the two states.
struct Difference<'a> {
    old: Option<&'a Any>,
    new: Option<&'a Any>,
    /// The new state or, if the object is gone, the old one.
    latest: &'a Any,
    old_status: ObjectStatus,
    new_status: ObjectStatus,
}

impl Comparison<'_> {
    /// Sorted by cluster, with the effects that concern no cluster last, and then by verb.
    pub fn effects(&self) -> Vec<Effect> {
        let (after, mut effects) = (self.after.planes.objects(), Vec::new());
        for key in self.before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            let (old, new) = (self.before.get(key), after.get(key));
            let version = |object: &Any| object.meta().version();
            let Some(latest) = new.or(old).filter(|latest| is_listed(latest) && old.map(version) != new.map(version))
            else {
                continue;
            };
            let [old_status, new_status] = [old, new].map(|object| object.map(ObjectStatus::of).unwrap_or_default());
            let difference = Difference { old, new, latest, old_status, new_status };
            let cluster = self.cluster_of(latest).or_else(|| self.cluster_of(old?));
            let found = [self.outcome(&difference), self.obstacle(&difference)].into_iter().flatten();
            effects.extend(found.map(|effect| Effect { cluster: cluster.clone(), ..effect }));
        }
        effects.sort_by_cached_key(|effect| (effect.cluster.is_none(), effect.cluster.clone(), effect.verb));
        effects
    }

    /// What has been done to the object. An Access or a Delivery is reported under the object that it was made for.
    fn outcome(&self, difference: &Difference) -> Option<Effect> {
        let Difference { old, new, latest, old_status, new_status } = difference;
        let (key, cause) = (latest.key(), self.after.cause(latest.key()).unwrap_or_default());
        let effect_on_object = |verb, detail: &str| Some(self.effect(verb, key, detail));
        let has_become = |phase| new_status.phase == phase && old_status.phase != phase;
        match (latest, old, new) {
            (Any::Cluster(cluster), None, _) => {
                effect_on_object(Verb::Created, &format!("profile {}; {cause}", cluster.spec.profile))
            }
            (Any::Cluster(cluster), _, None) if self.is_imported(cluster) => {
                effect_on_object(Verb::Detached, "it keeps running")
            }
            (Any::Cluster(_), _, None) => effect_on_object(Verb::Destroyed, cause),
            (Any::ClusterRequest(_), _, None) => effect_on_object(Verb::Released, cause),
            (Any::ClusterRequest(request), ..) => {
                let had_cluster =
                    old.and_then(ClusterRequestSpec::of).is_some_and(|old| old.assigned_cluster().is_some());
                let is_placed = !had_cluster && request.assigned_cluster().is_some();
                effect_on_object(Verb::Placed, &format!("purpose {}", request.spec.purpose)).filter(|_| is_placed)
            }
            (Any::AccessRequest(_), ..) if has_become(phase::GRANTED) => {
                effect_on_object(Verb::Granted, self.cause_of_grant(latest))
            }
            (Any::AccessRequest(_), ..) if has_become(phase::DENIED) => {
                effect_on_object(Verb::Denied, &new_status.message)
            }
            (Any::Access(access), ..) if access.spec.is_namespace_only() => tenant_namespace(access, difference),
            (Any::Access(access), Some(Any::Access(old)), _) => {
                let verb = match new {
                    None if old.status.is_ready() => Verb::Revoked,
                    Some(_) if old.spec != access.spec => Verb::Changed,
                    _ => return None,
                };
                Some(self.effect(verb, &access.request_key()?, cause))
            }
            (Any::AccessRequest(_) | Any::Access(_), ..) => None,
            (Any::Delivery(delivery), ..) => {
                let old_revision = old.and_then(DeliverySpec::of).map(|old| &old.spec.revision);
                let verb = match new {
                    None => Verb::Withdrawn,
                    Some(_) if old_revision != Some(&delivery.spec.revision) && delivery.is_applied() => {
                        Verb::Delivered
                    }
                    Some(_) => return None,
                };
                Some(self.effect(
                    verb,
                    &delivery.source_key()?,
                    &(self.stage_of(delivery).unwrap_or_default() + &contents(delivery)),
                ))
            }
            (Any::Namespace(space), None, _) => {
                effect_on_object(Verb::Created, &format!("for the account {:?}", space.account()))
            }
            (Any::Namespace(_), _, None) => effect_on_object(Verb::Destroyed, "with all that is in it"),
            _ if self.proposed.contains(key) => None,
            (_, None, _) => effect_on_object(Verb::Created, ""),
            (_, _, None) => effect_on_object(Verb::Deleted, ""),
            _ => None,
        }
    }

    /// Why the object would be stuck or waiting after the change; `None` if it would be healthy, or has this problem
    /// already.
    fn obstacle(&self, Difference { latest, old_status: old, new_status: new, .. }: &Difference) -> Option<Effect> {
        // Avoid reporting a problem twice. An Access's or a Delivery's problem shows in the status of the object that
        // it was made for, and `outcome` reports a denial.
        let is_shown_elsewhere =
            [Kind::Access, Kind::Delivery].contains(&latest.key().kind()) || new.phase == phase::DENIED;
        if new.health == Health::Fine
            || is_shown_elsewhere
            || (new.health, new.summary()) == (old.health, old.summary())
        {
            return None;
        }
        let detail = match latest {
            // In the next two cases no worker has updated the Cluster's status, so it has no message to show and the
            // explanation is worked out here.
            Any::Cluster(cluster)
                if cluster.meta.is_deleting() && cluster.status.phase != cluster_phase::TERMINATING =>
            {
                match cluster.meta.flag(well_known::PROTECTED) {
                    true => "it is protected".into(),
                    false => format!("its deletion waits for {}", cluster.meta.finalizers.join(", ")),
                }
            }
            Any::Cluster(cluster)
                if self.after.planes.follow::<ClusterProfileSpec>(cluster.spec.profile_key()).is_none() =>
            {
                format!("its profile {} is not on offer", cluster.spec.profile)
            }
            _ if new.message.is_empty() => "no service would take it up".into(),
            _ => new.message.clone(),
        };
        Some(self.effect(if new.health == Health::Stuck { Verb::Stuck } else { Verb::Waiting }, latest.key(), &detail))
    }

    /// An effect whose cluster is still to be filled in.
    fn effect(&self, verb: Verb, key: &Key, detail: &str) -> Effect {
        let name = self.shown_name(key);
        Effect {
            cluster: None,
            verb,
            title: title(key).replace(&format!("/{}", key.name()), &format!("/{name}")),
            object: ObjectRef {
                plane: Some(key.plane().clone()),
                kind: kind_name(key.kind()),
                namespace: key.namespace().into(),
                name,
            },
            detail: detail.trim_end_matches([';', ' ']).into(),
        }
    }

    /// The cluster that an object is on, or is about, as `NAMESPACE/NAME`.
    fn cluster_of(&self, object: &Any) -> Option<String> {
        let planes = &self.after.planes;
        let key = match object {
            Any::Cluster(cluster) => cluster.key.clone(),
            Any::ClusterRequest(request) => request.assigned_cluster()?,
            Any::AccessRequest(request) => match (&request.spec.cluster_ref, &request.spec.request_ref) {
                (Some(cluster), _) => cluster.cluster()?,
                (None, request_ref) => {
                    let Ref { name, namespace } = request_ref.as_ref()?;
                    let cluster_request = Key::new(request.key.plane(), Kind::ClusterRequest, namespace, name).ok()?;
                    planes.get::<ClusterRequestSpec>(&cluster_request)?.assigned_cluster()?
                }
            },
            Any::Access(access) => access.cluster_key()?,
            Any::Delivery(delivery) => delivery.cluster_key()?,
            Any::Namespace(space) => space.cluster_key()?,
            Any::TemplateInstance(instance) => {
                let space = SpaceSpec::key(instance.key.namespace())?;
                return self.cluster_of(planes.objects().get(&space).or(self.before.get(&space))?);
            }
            _ => return None,
        };
        Some(format!("{}/{}", key.namespace(), self.shown_name(&key)))
    }

    /// An object's name, with `*` in place of a hash that would be different in the real plane.
    fn shown_name(&self, key: &Key) -> String {
        let name = key.name();
        match self.has_unpredictable_name(key) {
            true => format!("{}*", &name[..name.len().saturating_sub(HASH_LENGTH)]),
            false => name.into(),
        }
    }

    fn has_unpredictable_name(&self, key: &Key) -> bool {
        let (planes, is_new) = (&self.after.planes, |key: &Key| self.fleet.graph.get(key).is_none());
        match planes.objects().get(key).filter(|_| is_new(key)) {
            // A warm cluster's name depends on the time.
            Some(Any::Cluster(cluster)) => cluster.meta.annotation(well_known::POOL).is_some(),
            // A TemplateInstance that an Account requires in its spaces is named after the space's uid, unless the
            // Account gives it a name.
            Some(Any::TemplateInstance(_)) if !self.proposed.contains(key) => {
                let space =
                    planes.follow::<SpaceSpec>(SpaceSpec::key(key.namespace())).filter(|space| is_new(&space.key));
                let account = space.and_then(|space| planes.follow::<AccountSpec>(AccountSpec::key(space.account())));
                account.is_some_and(|account| {
                    account.spec.space.template_instances.iter().all(|entry| entry.metadata.name != key.name())
                })
            }
            _ => false,
        }
    }

    /// For a Bundle with a roll-out: in which stage a Delivery's cluster gets the change.
    fn stage_of(&self, delivery: &Delivery) -> Option<String> {
        let (planes, cluster) = (&self.after.planes, delivery.cluster_key()?);
        let bundle =
            planes.follow::<BundleSpec>(delivery.source_key()).filter(|bundle| bundle.spec.rollout.is_some())?;
        let stages = bundle.stages(planes.all::<ClusterSpec>().map(|cluster| -> &Cluster { cluster }));
        let index =
            stages.iter().position(|stage| stage.iter().any(|cluster_in_stage| cluster_in_stage.key == cluster))?;
        Some(format!("stage {} of {}: ", index + 1, stages.len()))
    }

    /// Whether a cluster uses the import driver. This reads the earlier state, because the manifests may delete the
    /// ProviderConfig too.
    fn is_imported(&self, cluster: &Cluster) -> bool {
        let profile = cluster.spec.profile_key().and_then(|key| ClusterProfileSpec::of(self.before.get(&key)?));
        let config = profile.and_then(|profile| ProviderConfigSpec::of(self.before.get(&profile.config_key()?)?));
        config.is_some_and(|config| config.spec.import.is_some())
    }

    fn cause_of_grant(&self, request: &Any) -> &str {
        let access = self.after.planes.all::<AccessSpec>().find(|access| access.spec.request.uid == request.meta().uid);
        access.and_then(|access| self.after.cause(&access.key)).unwrap_or_default()
    }
}

/// The first few of a Delivery's objects.
fn contents(delivery: &Delivery) -> String {
    let (spec, objects) = (&delivery.spec, Vec::from_iter(delivery.spec.inline_objects()));
    let stored = spec.content.as_ref().map(|content| format!("{} stored objects", content.objects));
    let chart =
        spec.helm.as_ref().map(|helm| format!("the chart {}, which is not rendered here", helm.chart.repository.name));
    let manifests = objects.iter().take(NAMED_OBJECTS).map(|object| Manifest::new((*object).clone().into()));
    let more = (objects.len() > NAMED_OBJECTS).then(|| format!("and {} more", objects.len() - NAMED_OBJECTS));
    let names = manifests.map(|manifest| format!("{} {}", manifest.kind(), manifest.name()));
    names.chain(more).chain(stored).chain(chart).collect::<Vec<_>>().join(", ")
}

/// The creation or deletion of a tenant's namespace on a Shared cluster, which is represented by an Access.
fn tenant_namespace(access: &Access, difference: &Difference) -> Option<Effect> {
    let (name, cluster_request) = (access.spec.home_namespace.as_deref()?, title(&access.request_key()?));
    let (verb, name, detail) = match (difference.old, difference.new) {
        // The name ends in a hash of the request's uid, which the real plane has yet to choose.
        (None, _) => (Verb::Created, format!("{}-*", name.rsplit_once('-')?.0), format!("for {cluster_request}")),
        (_, None) => (Verb::Destroyed, name.into(), format!("with all that {cluster_request} has in it")),
        _ => return None,
    };
    let title = format!("Namespace {name}");
    let object = ObjectRef { plane: None, kind: Kind::Namespace.name(), namespace: String::new(), name };
    Some(Effect { cluster: None, verb, object, title, detail })
}
