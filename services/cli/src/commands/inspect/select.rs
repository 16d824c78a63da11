//! Which objects a command line means, by kubectl's habits.

use std::{collections::BTreeSet, sync::LazyLock};

use anyhow::{bail, ensure};
use berth_model::{DnsLabel, Key, Kind, Selector, crd};
use serde_json::Value;

use super::{
    fleet::{Fleet, address, is_listed, kind_name},
    source::SourceArgs,
};

/// Names that no CRD gives.
const NICKNAMES: [(&str, Kind); 5] = [
    ("space", Kind::Namespace),
    ("request", Kind::ClusterRequest),
    ("profile", Kind::ClusterProfile),
    ("grant", Kind::Access),
    ("quota", Kind::AccountQuota),
];

#[derive(clap::Args)]
pub struct Scope {
    /// Only this namespace [default: all]
    #[arg(short, long)]
    pub namespace: Option<DnsLabel>,
    /// Every namespace, as without --namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only this plane [default: all]
    #[arg(long)]
    pub plane: Option<DnsLabel>,
    #[command(flatten)]
    pub source: SourceArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sort {
    Of(Kind),
    /// Every kind that a plane stores.
    All,
    Orphans,
}

impl Sort {
    /// The word by which `berth get` is asked for it.
    pub fn plural(self) -> &'static str {
        match self {
            Self::Of(kind) => plural(kind),
            Self::All => "all",
            Self::Orphans => "orphans",
        }
    }
}

/// Objects of one sort: all, or those called `NAME` or `NAMESPACE/NAME`.
pub struct Wanted {
    pub sort: Sort,
    pub name: Option<String>,
}

/// A kind's CRD; `null` if it has none.
pub fn definition(kind: Kind) -> &'static Value {
    static ALL: LazyLock<Vec<Value>> = LazyLock::new(|| crd::for_plane(&DnsLabel::platform()));
    ALL.iter().find(|crd| crd["spec"]["names"]["kind"] == kind.name()).unwrap_or(&Value::Null)
}

fn plural(kind: Kind) -> &'static str {
    if kind == Kind::Namespace { "spaces" } else { kind.plural() }
}

impl Sort {
    pub fn parse(typed: &str) -> anyhow::Result<Self> {
        let word = typed.split('.').next().unwrap_or_default().to_ascii_lowercase();
        let singular = word.strip_suffix('s').unwrap_or(&word);
        let kinds = || Kind::ALL.iter().copied().filter(|kind| *kind != Kind::RoleBinding);
        let is_short = |kind: &Kind| {
            definition(*kind)["spec"]["names"]["shortNames"]
                .as_array()
                .is_some_and(|all| all.contains(&(&*word).into()))
        };
        let kind = kinds()
            .find(|kind| kind_name(*kind).eq_ignore_ascii_case(&word) || plural(*kind) == word)
            .or_else(|| NICKNAMES.iter().find(|(nickname, _)| *nickname == singular).map(|(_, kind)| *kind))
            .or_else(|| kinds().find(is_short));
        Ok(match (kind, singular) {
            (Some(kind), _) => Self::Of(kind),
            (_, "all" | "berth") => Self::All,
            (_, "orphan") => Self::Orphans,
            (_, "secret") => bail!("Berth shows no Secrets. `berth kubeconfig` prints a request's kubeconfig"),
            _ => bail!(
                "unknown kind {typed:?}. The kinds are {}, orphans and all",
                kinds().map(plural).collect::<Vec<_>>().join(", ")
            ),
        })
    }
}

/// Reads `KIND[,KIND…] [NAME…]` or `KIND/NAME…`.
pub fn parse(words: &[String]) -> anyhow::Result<Vec<Wanted>> {
    let Some((first, names)) = words.split_first() else { bail!("name a kind, such as clusters, or KIND/NAME") };
    if first.contains('/') {
        return words.iter().map(|word| one(word)).collect();
    }
    let mut all = Vec::new();
    for kind in first.split(',') {
        let sort = Sort::parse(kind)?;
        all.extend(names.iter().map(|name| Wanted { sort, name: Some(name.clone()) }));
        all.extend(names.is_empty().then_some(Wanted { sort, name: None }));
    }
    Ok(all)
}

fn one(word: &str) -> anyhow::Result<Wanted> {
    match word.split_once('/') {
        Some((kind, name)) if !name.is_empty() => Ok(Wanted { sort: Sort::parse(kind)?, name: Some(name.into()) }),
        _ => bail!("{word:?} is not of the form KIND/NAME, such as clusterrequest/mine"),
    }
}

/// The kinds to read for these; `None` for all.
pub fn kinds_for(wanted: &[Wanted]) -> Option<Vec<Kind>> {
    let kind = |wanted: &Wanted| match wanted.sort {
        Sort::Of(Kind::Worker) => Some(Kind::Cluster),
        Sort::Of(kind) => Some(kind),
        Sort::All | Sort::Orphans => None,
    };
    wanted.iter().map(kind).collect()
}

impl Wanted {
    pub fn is_called(&self, namespace: &str, name: &str) -> bool {
        self.name.as_ref().is_none_or(|typed| typed.split_once('/').map_or(typed == name, |to| to == (namespace, name)))
    }
}

impl Scope {
    pub fn check(&self, fleet: &Fleet) -> anyhow::Result<()> {
        let planes = fleet.planes();
        if let Some(plane) = self.plane.as_ref().filter(|plane| !plane.is_platform() && !planes.contains(plane)) {
            let known: Vec<&str> = planes.iter().map(|plane| &**plane).collect();
            bail!("there is no plane named {plane}, only {}", known.join(", "));
        }
        Ok(())
    }

    /// Fails if a namespace is given that would not narrow a change.
    pub fn check_narrows(&self, wanted: &Wanted) -> anyhow::Result<()> {
        match wanted.sort {
            Sort::Of(kind) if !kind.is_namespaced() && self.namespace.is_some() && wanted.name.is_none() => {
                bail!("a {} is in no namespace, so -n would not narrow this. Use names or -l", kind_name(kind))
            }
            _ => Ok(()),
        }
    }

    /// The objects that are meant, in order.
    pub fn find(&self, fleet: &Fleet, wanted: &Wanted, selector: Option<&Selector>) -> BTreeSet<Key> {
        let is_within = |key: &&Key| {
            // As with kubectl, a namespace does not narrow a cluster-scoped kind that is asked for by name.
            let is_exempt = matches!(wanted.sort, Sort::Of(kind) if !kind.is_namespaced());
            self.plane.as_ref().is_none_or(|plane| plane == key.plane())
                && (is_exempt || self.namespace.as_deref().is_none_or(|namespace| namespace == key.namespace()))
                && wanted.is_called(key.namespace(), key.name())
        };
        let is_selected = |labels: &_| selector.is_none_or(|selector| selector.matches(labels));
        if wanted.sort == Sort::Of(Kind::Worker) {
            let workers = fleet.workers();
            return workers.keys().filter(is_within).filter(|_| is_selected(&Default::default())).cloned().collect();
        }
        let objects = fleet.graph.objects().filter(|object| match wanted.sort {
            Sort::Of(kind) => object.key().kind() == kind,
            Sort::All => object.key().kind() != Kind::Plane,
            Sort::Orphans => fleet.graph.orphan(object).is_some(),
        });
        let objects = objects.filter(|object| is_listed(object) && is_selected(&object.meta().labels));
        objects.map(|object| object.key()).filter(is_within).cloned().collect()
    }

    /// Says that nothing has a name, without claiming more than is known.
    pub fn not_found(&self, fleet: &Fleet, wanted: &Wanted) -> anyhow::Error {
        let kind = match wanted.sort {
            Sort::Of(kind) => kind_name(kind),
            Sort::All => "object",
            Sort::Orphans => "orphan",
        };
        let namespace = self.namespace.as_ref().map(|namespace| format!(" in the namespace {namespace}"));
        let plane = self.plane.as_ref().map(|plane| format!(" in plane {plane}"));
        let is_certain = fleet.planes().iter().all(|plane| fleet.graph.is_synced(plane));
        anyhow::anyhow!(
            "there is no {kind} named {:?}{}{}{}",
            wanted.name.as_deref().unwrap_or_default(),
            namespace.unwrap_or_default(),
            plane.unwrap_or_default(),
            if is_certain { "" } else { ", unless a plane that is not synced has it" }
        )
    }

    /// The one object that has a name.
    pub fn find_one(&self, fleet: &Fleet, wanted: &Wanted) -> anyhow::Result<Key> {
        self.check(fleet)?;
        let mut found = self.find(fleet, wanted, None);
        let choices: Vec<String> = found.iter().take(10).map(|key| choice(key, &found)).collect();
        ensure!(found.len() < 2, "{} objects have that name. Choose one:\n  {}", found.len(), choices.join("\n  "));
        found.pop_first().ok_or_else(|| self.not_found(fleet, wanted))
    }
}

fn choice(key: &Key, among: &BTreeSet<Key>) -> String {
    let needs_plane = key.plane().is_platform() && among.iter().any(|other| !other.plane().is_platform());
    address(key) + if needs_plane { " --plane platform" } else { "" }
}

/// Reads `KIND/NAME` or `KIND NAME`.
pub fn parse_one(words: &[String]) -> anyhow::Result<Wanted> {
    one(&words.join("/"))
}
