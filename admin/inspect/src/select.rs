//! Finds the objects that a command line names, with kubectl's syntax.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use berth_model::{DnsLabel, Key, Kind, Selector};

use crate::{
    crds,
    fleet::{Fleet, is_listed},
    names::{arguments, kind_name},
};

/// Names for kinds, beside those in their CRDs.
const ALIASES: [(&str, Kind); 5] = [
    ("space", Kind::Namespace),
    ("request", Kind::ClusterRequest),
    ("profile", Kind::ClusterProfile),
    ("grant", Kind::Access),
    ("quota", Kind::AccountQuota),
];

/// The resource type argument of a command such as `berth get`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResourceType {
    /// The objects of one kind.
    Kind(Kind),
    /// The objects of every kind that a plane stores.
    All,
    /// The objects, of any kind, whose owner is missing.
    Orphans,
}

impl ResourceType {
    /// Reads a kind's name, plural, short name or alias, in any case. An API group after a dot is ignored.
    pub fn parse(typed: &str) -> anyhow::Result<Self> {
        let word = typed.split('.').next().unwrap_or_default().to_ascii_lowercase();
        let singular = word.strip_suffix('s').unwrap_or(&word);
        let kinds = || Kind::ALL.iter().copied().filter(|kind| !matches!(kind, Kind::RoleBinding | Kind::WorkerLoad));
        let plural = |kind| Self::Kind(kind).plural();
        let kind = kinds()
            .find(|kind| kind_name(*kind).eq_ignore_ascii_case(&word) || plural(*kind) == word)
            .or_else(|| ALIASES.iter().find(|(alias, _)| *alias == singular).map(|(_, kind)| *kind))
            .or_else(|| kinds().find(|kind| crds::short_names(*kind).contains(&word)));
        Ok(match (kind, singular) {
            (Some(kind), _) => Self::Kind(kind),
            (_, "all" | "berth") => Self::All,
            (_, "orphan") => Self::Orphans,
            (_, "secret") => bail!("Berth shows no Secrets. `berth kubeconfig` prints a request's kubeconfig"),
            _ => bail!(
                "unknown kind {typed:?}. The kinds are {}, orphans and all",
                kinds().map(plural).collect::<Vec<_>>().join(", ")
            ),
        })
    }

    /// Its name in the plural.
    pub fn plural(self) -> &'static str {
        match self {
            Self::Kind(Kind::Namespace) => "spaces",
            Self::Kind(kind) => kind.plural(),
            Self::All => "all",
            Self::Orphans => "orphans",
        }
    }
}

/// One argument such as `clusters` or `cluster/prod`.
#[derive(Debug, PartialEq)]
pub struct ResourceArg {
    /// The part before the slash.
    pub resource_type: ResourceType,
    /// `NAME` or `NAMESPACE/NAME`; `None` for all objects of the type.
    pub name: Option<String>,
}

impl ResourceArg {
    /// Reads `KIND/NAME`.
    pub fn parse(word: &str) -> anyhow::Result<Self> {
        match word.split_once('/') {
            Some((kind, name)) if !name.is_empty() => {
                Ok(Self { resource_type: ResourceType::parse(kind)?, name: Some(name.into()) })
            }
            _ => bail!("{word:?} is not of the form KIND/NAME, such as clusterrequest/mine"),
        }
    }

    /// Reads `KIND[,KIND…] [NAME…]` or `KIND/NAME…`.
    pub fn parse_all(words: &[String]) -> anyhow::Result<Vec<Self>> {
        let Some((first, names)) = words.split_first() else { bail!("name a kind, such as clusters, or KIND/NAME") };
        if first.contains('/') {
            return words.iter().map(|word| Self::parse(word)).collect();
        }
        let mut all = Vec::new();
        for kind in first.split(',') {
            let resource_type = ResourceType::parse(kind)?;
            all.extend(names.iter().map(|name| Self { resource_type, name: Some(name.clone()) }));
            all.extend(names.is_empty().then_some(Self { resource_type, name: None }));
        }
        Ok(all)
    }

    /// The kind that must be read from the bus to find this argument's objects; `None` if all kinds are needed.
    pub fn kind_to_read(&self) -> Option<Kind> {
        match self.resource_type {
            // Workers are found through the Clusters that they have claimed.
            ResourceType::Kind(Kind::Worker) => Some(Kind::Cluster),
            ResourceType::Kind(kind) => Some(kind),
            ResourceType::All | ResourceType::Orphans => None,
        }
    }

    pub(crate) fn matches_name(&self, namespace: &str, name: &str) -> bool {
        self.name.as_ref().is_none_or(|typed| typed.split_once('/').map_or(typed == name, |to| to == (namespace, name)))
    }
}

/// Where to look: the flags `--namespace` and `--plane`.
#[derive(Default)]
pub struct Scope {
    /// `None` for all namespaces.
    pub namespace: Option<DnsLabel>,
    /// `None` for all planes.
    pub plane: Option<DnsLabel>,
}

impl Scope {
    /// Fails if the plane does not exist. Otherwise a misspelt name would look like an empty plane.
    pub fn check(&self, fleet: &Fleet) -> anyhow::Result<()> {
        let planes = fleet.planes();
        if let Some(plane) = self.plane.as_ref().filter(|plane| !plane.is_platform() && !planes.contains(plane)) {
            let known: Vec<&str> = planes.iter().map(|plane| &**plane).collect();
            bail!("there is no plane named {plane}, only {}", known.join(", "));
        }
        Ok(())
    }

    pub(crate) fn has_plane_of(&self, key: &Key) -> bool {
        self.plane.as_ref().is_none_or(|plane| plane == key.plane())
    }

    pub(crate) fn has_namespace_of(&self, key: &Key) -> bool {
        self.namespace.as_deref().is_none_or(|namespace| namespace == key.namespace())
    }

    /// The objects that match an argument and a label selector.
    pub(crate) fn find(&self, fleet: &Fleet, arg: &ResourceArg, selector: Option<&Selector>) -> BTreeSet<Key> {
        // As with kubectl, `-n` is ignored for a cluster-scoped kind.
        let ignores_namespace = matches!(arg.resource_type, ResourceType::Kind(kind) if !kind.is_namespaced());
        let is_in_scope = |key: &&Key| {
            self.has_plane_of(key)
                && (ignores_namespace || self.has_namespace_of(key))
                && arg.matches_name(key.namespace(), key.name())
        };
        let is_selected = |labels: &_| selector.is_none_or(|selector| selector.matches(labels));
        if arg.resource_type == ResourceType::Kind(Kind::Worker) {
            let workers = fleet.workers();
            return workers.keys().filter(is_in_scope).filter(|_| is_selected(&BTreeMap::new())).cloned().collect();
        }
        let objects = fleet.graph.objects().filter(|object| match arg.resource_type {
            ResourceType::Kind(kind) => object.key().kind() == kind,
            ResourceType::All => object.key().kind() != Kind::Plane,
            ResourceType::Orphans => fleet.graph.orphan(object).is_some(),
        });
        let objects = objects.filter(|object| is_listed(object) && is_selected(&object.meta().labels));
        objects.map(|object| object.key()).filter(is_in_scope).cloned().collect()
    }

    /// The one object that an argument names. If several have that name, the error lists them.
    pub fn find_one(&self, fleet: &Fleet, arg: &ResourceArg) -> anyhow::Result<Key> {
        self.check(fleet)?;
        let mut found = self.find(fleet, arg, None);
        let choices: Vec<String> = found.iter().take(10).map(|key| unambiguous_arguments(key, &found)).collect();
        ensure!(found.len() < 2, "{} objects have that name. Choose one:\n  {}", found.len(), choices.join("\n  "));
        found.pop_first().ok_or_else(|| self.not_found(fleet, arg))
    }

    /// The error for a name that matches nothing. If a plane is not synced, the error adds that the object could be in
    /// that plane.
    pub(crate) fn not_found(&self, fleet: &Fleet, arg: &ResourceArg) -> anyhow::Error {
        let kind = match arg.resource_type {
            ResourceType::Kind(kind) => kind_name(kind),
            ResourceType::All => "object",
            ResourceType::Orphans => "orphan",
        };
        let mut message = format!("there is no {kind} named {:?}", arg.name.as_deref().unwrap_or_default());
        message.extend(self.namespace.as_ref().map(|namespace| format!(" in the namespace {namespace}")));
        message.extend(self.plane.as_ref().map(|plane| format!(" in plane {plane}")));
        if !fleet.planes().iter().all(|plane| fleet.graph.is_synced(plane)) {
            message += ", unless a plane that is not synced has it";
        }
        anyhow::Error::msg(message)
    }
}

/// The arguments that select exactly this object. Without `--plane` all planes are searched, so even the platform plane
/// must be named if another plane has an object of the same name.
fn unambiguous_arguments(key: &Key, with_same_name: &BTreeSet<Key>) -> String {
    let needs_plane = key.plane().is_platform() && with_same_name.iter().any(|other| !other.plane().is_platform());
    arguments(key) + if needs_plane { " --plane platform" } else { "" }
}

/// The objects that a command line selects.
pub struct Selection {
    /// The kinds and names.
    pub args: Vec<ResourceArg>,
    /// The namespace and the plane.
    pub scope: Scope,
    /// The label selector.
    pub selector: Option<Selector>,
}

impl Selection {
    /// The kinds to read from the bus; `None` for all.
    pub fn kinds_to_read(&self) -> Option<Vec<Kind>> {
        self.args.iter().map(ResourceArg::kind_to_read).collect()
    }

    /// Whether any argument is of this type.
    pub fn includes(&self, resource_type: ResourceType) -> bool {
        self.args.iter().any(|arg| arg.resource_type == resource_type)
    }

    /// Whether it may match objects of more than one type.
    pub fn has_several_types(&self) -> bool {
        self.includes(ResourceType::All) || self.args.windows(2).any(|two| two[0].resource_type != two[1].resource_type)
    }

    pub(crate) fn find(&self, fleet: &Fleet, arg: &ResourceArg) -> BTreeSet<Key> {
        self.scope.find(fleet, arg, self.selector.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{fleet, key};

    fn two_planes() -> Fleet {
        let labelled = |team| json!({"metadata": {"labels": {"team": team}}});
        fleet([
            (key("platform", Kind::ClusterRequest, "a"), labelled("red")),
            (key("team", Kind::ClusterRequest, "a"), labelled("blue")),
            (key("platform", Kind::Account, "shop"), json!({})),
            (key("platform", Kind::Namespace, "kube-system"), json!({})),
        ])
    }

    #[test]
    fn a_kind_is_known_by_all_its_names() {
        for word in ["ClusterRequest", "clusterrequests", "cr", "requests", "clusterrequest.clusters.openmcp.cloud"] {
            assert_eq!(ResourceType::parse(word).unwrap(), ResourceType::Kind(Kind::ClusterRequest), "{word}");
        }
        assert_eq!(ResourceType::parse("spaces").unwrap(), ResourceType::Kind(Kind::Namespace));
        for word in ["secrets", "rolebindings", "pods", ""] {
            assert!(ResourceType::parse(word).is_err(), "{word}");
        }
    }

    #[test]
    fn both_of_kubectls_forms_mean_the_same() {
        let parse = |line: &str| ResourceArg::parse_all(&line.split(' ').map(String::from).collect::<Vec<_>>());
        assert_eq!(parse("cr,ar a b").unwrap(), parse("cr/a cr/b ar/a ar/b").unwrap());
        assert!(parse("cr/a b").is_err() && parse("cr/").is_err());
    }

    #[test]
    fn the_scope_and_the_selector_narrow_a_search() {
        let (fleet, all) = (two_planes(), ResourceArg { resource_type: ResourceType::All, name: None });
        assert_eq!(Scope::default().find(&fleet, &all, None).len(), 3, "a plain namespace is not listed");
        let in_team = BTreeSet::from([key("team", Kind::ClusterRequest, "a")]);
        assert_eq!(Scope::default().find(&fleet, &all, Some(&"team=blue".parse().unwrap())), in_team);
        assert_eq!(Scope { plane: Some(DnsLabel::fixed("team")), namespace: None }.find(&fleet, &all, None), in_team);

        let elsewhere = Scope { namespace: Some(DnsLabel::fixed("other")), plane: None };
        assert!(elsewhere.find(&fleet, &all, None).is_empty());
        assert!(elsewhere.find_one(&fleet, &ResourceArg::parse("account/shop").unwrap()).is_ok());
    }

    #[test]
    fn an_error_offers_each_namesake_and_admits_an_outage() {
        let mut fleet = two_planes();
        let error = |fleet: &Fleet, word| {
            Scope::default().find_one(fleet, &ResourceArg::parse(word).unwrap()).unwrap_err().to_string()
        };
        let choices = "clusterrequest/a -n default --plane platform\n  clusterrequest/a -n default --plane team";
        assert!(error(&fleet, "cr/a").ends_with(choices));
        assert_eq!(error(&fleet, "cr/b"), "there is no ClusterRequest named \"b\"");
        fleet.set_unreachable(&DnsLabel::fixed("team"), Some("down".into()));
        assert!(error(&fleet, "cr/b").ends_with("unless a plane that is not synced has it"));
    }
}
