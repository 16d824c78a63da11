//! What follows from a request having an owner: who may use its cluster, and who may read its credential.

use berth_model::{Explanation, Known, kinds::*, node_access, well_known};

use crate::index::View;

/// Why the default policy does not let an AccessRequest use a ClusterRequest's cluster; `None` if it does.
pub(crate) fn refusal(view: &View, holder: &ClusterRequest, request: &AccessRequest) -> Known<Option<Explanation>> {
    let Some(owner) = holder.meta.owner() else { return Ok(None) };
    if let Some(name) = holder.account()
        && view.follow::<AccountSpec>(AccountSpec::key(name))?.is_none_or(|account| !account.admits(&holder.meta))
    {
        return Ok(Some(
            format!("{} was made for the account {name:?}, to which {owner} no longer belongs", holder.key).into(),
        ));
    }
    let is_allowed = match request.user().map(well_known::person) {
        Some(user) => [owner, well_known::ADMIN_USER].contains(&user) || holder.is_shared_with(user),
        // Nobody else can have written a request that names no user.
        None => node_access::is_sole_team(view, &request.key, owner)?,
    };
    let remedy = format!(
        "Its owner can name you with `berth request {} --share USER`. Your own request must name you in the annotation {}",
        holder.key.name(),
        well_known::REQUESTER
    );
    Ok((!is_allowed).then(|| Explanation::new(format!("{} belongs to {owner}", holder.key), remedy)))
}

/// Whether a request's credential must be kept from the others who can read its namespace's Secrets.
pub(crate) fn is_private(view: &View, request: &AccessRequest, is_by_policy: bool) -> Known<bool> {
    Ok(match request.meta.owner() {
        // A kubeconfig for an issuer holds no credential.
        _ if request.spec.token.is_none() => false,
        _ if is_by_policy => request.user().is_some(),
        Some(owner) => !node_access::is_sole_team(view, &request.key, owner)?,
        None => false,
    })
}
