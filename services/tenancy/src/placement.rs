//! Chooses the cluster for a space.

use berth_model::{Kind, kinds::*, placement};

use crate::index::{Term, View};

/// Chooses a cluster within the account's limits. `placements` are the account's other spaces.
///
/// The views service places the spaces that are created through it. This is for the others, such as a namespace that an
/// admin has labelled with an account.
pub(crate) fn choose_cluster(
    view: &View,
    account: &AccountSpec,
    placements: &[SpaceReservation],
    space: &Space,
) -> Result<Ref, placement::Refusal> {
    let requested = space.cluster();
    // An open space already has data in its cluster. It stays there and is counted, even if that exceeds a limit.
    if let Some(cluster) = requested.clone().filter(|_| space.status.detail.is_open) {
        return Ok(cluster);
    }
    let clusters = view.find::<ClusterSpec>(Term::All(Kind::Cluster)).map(|cluster| &**cluster);
    let load = |cluster: &Ref| cluster.cluster().map_or(0, |key| view.count(Term::SpacesOn(key)));
    placement::choose((space.account(), account), placements, clusters, requested.as_ref(), load)
        .map(|cluster| (&cluster.key).into())
}
