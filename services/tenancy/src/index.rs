//! The indexes of the cache, which let a plan find related objects without scanning the fleet.

use berth_model::{Any, Key, Kind, well_known};

/// The cache as a plan reads it.
pub(crate) type View<'a> = berth_model::View<'a, Term>;

/// An index key: it names a set of cached objects.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Term {
    /// Every Account or every Cluster. The other kinds are not indexed this way.
    All(Kind),
    /// The Clusters with this label.
    Labelled(String, String),
    /// The Bundles that may select a Cluster with this label or, for `None`, any Cluster.
    Selecting(Option<(String, String)>),
    /// The Clusters that are child planes.
    ChildPlanes,
    /// The spaces that are labelled with this account.
    SpacesOf(String),
    /// The spaces on this Cluster, except those that were created for a ClusterRequest.
    SpacesOn(Key),
    /// The RoleBinding that `berth user add` has made for the team of this name.
    Team(String),
    /// The AccountQuotas of this account.
    QuotasOf(String),
    /// The Deliveries whose source is this object.
    DeliveriesFor(Key),
    /// The Deliveries to this Cluster whose source is of this kind.
    DeliveriesTo(Key, Kind),
    /// The Deliveries into the space with this id.
    InSpace(String),
}

/// The index keys under which an object is found.
pub(crate) fn terms(object: &Any) -> Vec<Term> {
    let all = Some(Term::All(object.key().kind()));
    let terms = match object {
        Any::Account(_) => vec![all],
        Any::Bundle(bundle) => match &bundle.spec.clusters.index_labels()[..] {
            [] => vec![Some(Term::Selecting(None))],
            index_labels => index_labels
                .iter()
                .map(|&(key, value)| Some(Term::Selecting(Some((key.into(), value.into())))))
                .collect(),
        },
        Any::Cluster(cluster) => {
            let labels =
                cluster.meta.labels.iter().map(|(key, value)| Some(Term::Labelled(key.clone(), value.clone())));
            labels.chain([all, cluster.is_child_plane().then_some(Term::ChildPlanes)]).collect()
        }
        Any::AccountQuota(quota) => vec![Some(Term::QuotasOf(quota.spec.account.clone()))],
        Any::Namespace(space) if space.is_space() => {
            vec![
                Some(Term::SpacesOf(space.account().into())),
                space.cluster_key().filter(|_| space.request().is_none()).map(Term::SpacesOn),
            ]
        }
        Any::RoleBinding(binding) => {
            vec![binding.key.name().strip_prefix(well_known::TEAM_ACCOUNT_PREFIX).map(|team| Term::Team(team.into()))]
        }
        Any::Delivery(delivery) => {
            let (source, space) = (delivery.source_key(), delivery.spec.space.as_ref());
            let destination = delivery.cluster_key().zip(source.as_ref().map(Key::kind));
            vec![
                source.map(Term::DeliveriesFor),
                destination.map(|(cluster, kind)| Term::DeliveriesTo(cluster, kind)),
                space.map(|space| Term::InSpace(space.id.clone())),
            ]
        }
        _ => vec![],
    };
    terms.into_iter().flatten().collect()
}
