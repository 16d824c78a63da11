//! Chooses the cluster for a new space. The views service and the tenancy service both use this, so that they agree.

use crate::{
    kinds::{AccountSpec, Cluster, Ref, SpaceReservation},
    well_known,
};

/// Why a space cannot be placed.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    /// The account's settings forbid it.
    #[error("{0}")]
    Forbidden(String),
    /// No cluster can take it now.
    #[error("{0}")]
    Unavailable(String),
}

/// Why a cluster cannot take new spaces; `None` if it can.
pub fn obstacle(cluster: &Cluster) -> Option<&'static str> {
    let obstacles = [
        (cluster.is_child_plane(), "is a child plane; create the space there"),
        (cluster.meta.is_deleting(), "is being deleted"),
        (cluster.meta.flag(well_known::CORDONED) || cluster.meta.is_ignored(), "is cordoned"),
        (!cluster.has_worker(), "has no worker of Berth's"),
        (cluster.is_broken(), "is not ready"),
    ];
    obstacles.into_iter().find(|(holds, _)| *holds).map(|(_, obstacle)| obstacle)
}

/// Picks the `wanted` cluster if one is given. Otherwise it prefers ready clusters, then the lowest `load`, then the
/// fewest spaces of this account. `placed` are the account's other spaces.
pub fn choose<'a>(
    (name, account): (&str, &AccountSpec),
    placed: &[SpaceReservation],
    clusters: impl IntoIterator<Item = &'a Cluster>,
    wanted: Option<&Ref>,
    load: impl Fn(&Ref) -> usize,
) -> Result<&'a Cluster, Refusal> {
    account.check().map_err(|error| Refusal::Forbidden(format!("the account {name} is invalid: {error}")))?;
    if let Some(limit) = account.space.limit.filter(|limit| placed.len() >= *limit as usize) {
        let message = format!("space limit of {limit} reached for account {name}. Delete a space or raise the limit");
        return Err(Refusal::Forbidden(message));
    }
    let is_wanted = |cluster: &Cluster| {
        wanted.is_none_or(|Ref { name, namespace }| {
            name == cluster.key.name() && (namespace.is_empty() || namespace == cluster.key.namespace())
        })
    };
    let account_spaces_on = |cluster: &Ref| placed.iter().filter(|space| space.cluster == *cluster).count();
    // The error says whether the cause is the account's space limit on the cluster, and gives the message.
    let check_room = |cluster: &'a Cluster| {
        let full =
            account.limit_on(cluster).filter(|limit| account_spaces_on(&(&cluster.key).into()) >= *limit as usize);
        match (full, obstacle(cluster)) {
            (Some(limit), _) => {
                Err((true, format!("space limit of {limit} reached for account {name} on {}", cluster.key)))
            }
            (_, Some(obstacle)) => Err((false, format!("{} {obstacle}", cluster.key))),
            _ => Ok(cluster),
        }
    };
    let usable = clusters.into_iter().filter(|cluster| is_wanted(cluster) && account.may_use(cluster));
    let (with_room, rejected): (Vec<_>, Vec<_>) = usable.map(check_room).partition(Result::is_ok);
    let best = with_room.into_iter().flatten().min_by_key(|cluster| {
        let cluster_ref = Ref::from(&cluster.key);
        (!cluster.is_ready(), load(&cluster_ref), account_spaces_on(&cluster_ref), &cluster.key)
    });
    best.ok_or_else(|| {
        let (are_full, causes): (Vec<bool>, Vec<String>) = rejected.into_iter().filter_map(Result::err).unzip();
        match (wanted, &causes[..causes.len().min(5)]) {
            // A cluster that does not exist gets the same message, so that a member cannot probe for other clusters'
            // names.
            (Some(Ref { name: cluster, .. }), []) => Refusal::Forbidden(format!(
                "the account {name} may use no cluster named {cluster:?}. `kubectl get clusterviews` lists those that it may"
            )),
            (None, []) => Refusal::Unavailable(format!(
                "there is no cluster for spaces here. An admin can label a Cluster {}=true, make one with `berth request base --purpose shared`, or change the account's spec.clusters",
                well_known::SPACES
            )),
            (_, causes) if are_full.contains(&false) => Refusal::Unavailable(causes.join("; ")),
            (_, causes) => Refusal::Forbidden(causes.join("; ")),
        }
    })
}
