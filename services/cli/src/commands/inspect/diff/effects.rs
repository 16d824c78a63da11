//! What lies between two states of the fleet, in an operator's words.

use std::collections::BTreeSet;

use berth_inspect::{
    Health, ObjectStatus, is_listed,
    names::{ObjectRef, title},
};
use berth_model::{Any, Key, Kind, Spec, brake::BRAKED, kinds::*, well_known};
use serde::Serialize;
use serde_json::Value;

use super::{
    proposal::Proposal,
    world::{Objects, World},
};

/// In the order in which they are listed for each cluster.
const VERBS: [&str; 14] = [
    "created",
    "placed",
    "granted",
    "changed",
    "delivered",
    "denied",
    "revoked",
    "withdrawn",
    "released",
    "deleted",
    "destroyed",
    "detached",
    "waiting",
    "stuck",
];

const HASH_LENGTH: usize = 8;

#[derive(Serialize)]
pub struct Effect {
    /// As `NAMESPACE/NAME`. A name that cannot be known yet ends in `*`.
    pub cluster: Option<String>,
    pub verb: &'static str,
    object: Value,
    pub title: String,
    pub detail: String,
}

struct Comparison<'a> {
    before: &'a Objects,
    world: &'a World<'a>,
    proposed: BTreeSet<&'a Key>,
    effects: Vec<Effect>,
}

pub fn between(before: &Objects, world: &World, proposals: &[Proposal]) -> Vec<Effect> {
    let proposed: BTreeSet<&Key> = proposals.iter().filter_map(|proposal| proposal.key.as_ref()).collect();
    let mut comparison = Comparison { before, world, proposed, effects: vec![] };
    for key in before.keys().chain(world.objects.keys()).collect::<BTreeSet<_>>() {
        let (old, new) = (before.get(key), world.get(key));
        let version = |object: &Any| object.meta().version();
        if let Some(last) = new.or(old).filter(|last| is_listed(last) && old.map(version) != new.map(version)) {
            comparison.compare(old, new, last);
        }
    }
    let mut effects = comparison.effects;
    let rank = |verb| VERBS.iter().position(|listed| *listed == verb);
    effects.sort_by_cached_key(|effect| (effect.cluster.is_none(), effect.cluster.clone(), rank(effect.verb)));
    effects
}

impl Comparison<'_> {
    fn compare(&mut self, old: Option<&Any>, new: Option<&Any>, last: &Any) {
        let (key, world, is_proposed) = (last.key(), self.world, self.proposed.contains(last.key()));
        let cause = world.causes.get(key).cloned().unwrap_or_default();
        let cluster = self.cluster_of(last).or_else(|| self.cluster_of(old?));
        let (was, is) = (old.map(ObjectStatus::of).unwrap_or_default(), new.map(ObjectStatus::of).unwrap_or_default());
        let mut effects: Vec<(&'static str, Key, String)> = Vec::new();
        let mut add = |verb, detail: &str| effects.push((verb, key.clone(), detail.into()));
        match (last, old, new) {
            (Any::Cluster(cluster), None, _) => add("created", &format!("profile {}; {cause}", cluster.spec.profile)),
            (Any::Cluster(cluster), _, None) if self.is_imported(cluster) => add("detached", "it keeps running"),
            (Any::Cluster(_), _, None) => add("destroyed", &cause),
            (Any::ClusterRequest(_), _, None) => add("released", &cause),
            (Any::ClusterRequest(request), ..) => {
                let had = old.and_then(ClusterRequestSpec::of).and_then(|old| old.committed());
                if had.is_none() && request.committed().is_some() {
                    add("placed", &format!("purpose {}", request.spec.purpose));
                }
            }
            (Any::AccessRequest(_), ..) if is.phase == phase::GRANTED && was.phase != phase::GRANTED => {
                add("granted", &self.access_cause(last));
            }
            (Any::AccessRequest(_), ..) if is.phase == phase::DENIED && was.phase != phase::DENIED => {
                add("denied", &is.message)
            }
            (Any::Access(access), ..) if access.spec.is_home() => {
                return self.effects.extend(home(access, cluster, old.is_none(), new.is_none()));
            }
            (Any::Access(access), Some(Any::Access(old)), _) => {
                let verb = match new {
                    None if old.status.is_ready() => "revoked",
                    Some(_) if old.spec != access.spec => "changed",
                    _ => return,
                };
                effects.extend(access.request_key().map(|request| (verb, request, cause)));
            }
            (Any::Delivery(delivery), ..) => {
                let sent = old.and_then(DeliverySpec::of).map(|old| &old.spec.revision);
                let verb = match new {
                    None => "withdrawn",
                    Some(_) if sent != Some(&delivery.spec.revision) && delivery.is_applied() => "delivered",
                    Some(_) => return,
                };
                effects.extend(delivery.source_key().map(|source| (verb, source, contents(delivery))));
            }
            (Any::Namespace(space), None, _) => add("created", &format!("for the account {:?}", space.account())),
            (Any::Namespace(_), _, None) => add("destroyed", "with all that is in it"),
            (Any::AccessRequest(_) | Any::Access(_), ..) => {}
            (_, None, _) if !is_proposed => add("created", ""),
            (_, _, None) if !is_proposed => add("deleted", ""),
            _ => {}
        }
        // Grants and Deliveries speak through what they were made for.
        let is_own_word = ![Kind::Access, Kind::Delivery].contains(&key.kind()) && is.phase != phase::DENIED;
        if is.health != Health::Fine && is_own_word && (is.health, is.summary()) != (was.health, was.summary()) {
            let verb = if is.health == Health::Stuck { "stuck" } else { "waiting" };
            effects.push((verb, key.clone(), self.obstacle(last, &is)));
        }
        for (verb, key, detail) in effects {
            let (mut object, name) = (serde_json::json!(ObjectRef::from(&key)), self.name(&key));
            let title = title(&key).replace(&format!("/{}", key.name()), &format!("/{name}"));
            object["name"] = name.into();
            let detail = detail.trim_end_matches([';', ' ']).into();
            self.effects.push(Effect { cluster: cluster.clone(), verb, object, title, detail });
        }
    }

    fn cluster_of(&self, object: &Any) -> Option<String> {
        let key = match object {
            Any::Cluster(cluster) => cluster.key.clone(),
            Any::ClusterRequest(request) => request.committed()?,
            Any::AccessRequest(request) => match (&request.spec.cluster_ref, &request.spec.request_ref) {
                (Some(cluster), _) => cluster.cluster()?,
                (None, named) => {
                    let Ref { name, namespace } = named.as_ref()?;
                    let named = Key::new(request.key.plane(), Kind::ClusterRequest, namespace, name).ok();
                    self.world.follow::<ClusterRequestSpec>(named)?.committed()?
                }
            },
            Any::Access(access) => access.cluster_key()?,
            Any::Delivery(delivery) => delivery.cluster_key()?,
            Any::Namespace(space) => space.cluster_key()?,
            Any::TemplateInstance(instance) => {
                let space = SpaceSpec::key(instance.key.namespace())?;
                return self.cluster_of(self.world.get(&space).or(self.before.get(&space))?);
            }
            _ => return None,
        };
        Some(format!("{}/{}", key.namespace(), self.name(&key)))
    }

    /// With `*` in place of a hash that covers the time, or a uid that is not given yet.
    fn name(&self, key: &Key) -> String {
        let is_by_chance = match self.world.get(key).filter(|_| self.world.is_new(key)) {
            Some(Any::Cluster(cluster)) => cluster.meta.annotation(well_known::POOL).is_some(),
            Some(Any::TemplateInstance(_)) if !self.proposed.contains(key) => {
                let space = self.world.follow::<SpaceSpec>(SpaceSpec::key(key.namespace()));
                let space = space.filter(|space| self.world.is_new(&space.key));
                let account =
                    space.and_then(|space| self.world.follow::<AccountSpec>(AccountSpec::key(space.account())));
                account.is_some_and(|it| {
                    it.spec.space.template_instances.iter().all(|entry| entry.metadata.name != key.name())
                })
            }
            _ => false,
        };
        let name = key.name();
        if is_by_chance { format!("{}*", &name[..name.len().saturating_sub(HASH_LENGTH)]) } else { name.into() }
    }

    fn is_imported(&self, cluster: &Cluster) -> bool {
        let profile = cluster.spec.profile_key().and_then(|key| ClusterProfileSpec::of(self.before.get(&key)?));
        let config = profile.and_then(|profile| ProviderConfigSpec::of(self.before.get(&profile.config_key()?)?));
        config.is_some_and(|config| config.spec.import.is_some())
    }

    fn access_cause(&self, request: &Any) -> String {
        let access = self.world.all::<AccessSpec>().find(|access| access.spec.request.uid == request.meta().uid);
        access.and_then(|access| self.world.causes.get(&access.key)).cloned().unwrap_or_default()
    }

    /// The stand-in for the workers writes no status about what it leaves alone.
    fn obstacle(&self, object: &Any, status: &ObjectStatus) -> String {
        let meta = object.meta();
        match object {
            Any::Cluster(_) if meta.is_deleting() && meta.flag(well_known::PROTECTED) => "it is protected".into(),
            Any::Cluster(_) if meta.is_deleting() && status.reason != BRAKED => {
                format!("its deletion waits for {}", meta.finalizers.join(", "))
            }
            Any::Cluster(cluster) if self.world.follow::<ClusterProfileSpec>(cluster.spec.profile_key()).is_none() => {
                format!("its profile {} is not on offer", cluster.spec.profile)
            }
            _ if status.message.is_empty() => "no service would take it up".into(),
            _ => status.message.clone(),
        }
    }
}

fn contents(delivery: &Delivery) -> String {
    let name = |object: &serde_json::Map<String, Value>| {
        Some(format!("{} {}", object.get("kind")?.as_str()?, object.get("metadata")?["name"].as_str()?))
    };
    let objects = &delivery.spec.objects;
    let more = (objects.len() > 3).then(|| format!("and {} more", objects.len() - 3));
    objects.iter().take(3).filter_map(name).chain(more).collect::<Vec<_>>().join(", ")
}

/// A tenant's namespace on a Shared cluster. A new one's name ends in a hash of its request's uid.
fn home(access: &Access, cluster: Option<String>, is_new: bool, is_gone: bool) -> Option<Effect> {
    let (name, holder) = (access.spec.home_namespace.as_deref()?, title(&access.request_key()?));
    let (verb, name, detail) = match (is_new, is_gone) {
        (true, _) => ("created", format!("{}-*", name.rsplit_once('-')?.0), format!("for {holder}")),
        (_, true) => ("destroyed", name.into(), format!("with all that {holder} has in it")),
        _ => return None,
    };
    let object = serde_json::json!({"kind": "Namespace", "namespace": "", "name": name});
    Some(Effect { cluster, verb, object, title: format!("Namespace {name}"), detail })
}
