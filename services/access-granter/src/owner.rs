//! Rules for requests that have an owner: who may use the owner's cluster, and who may read a request's credential.

use berth_model::{Explanation, Key, Known, Meta, kinds::*, node_access, well_known};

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
        // An AccessRequest that names no user is allowed only if the owner is the namespace's only user, because then
        // nobody else can have created it.
        None => is_unowned_or_sole_user(view, &holder.key, &holder.meta)?,
    };
    let remedy = format!(
        "Its owner can name you with `berth request {} --share USER`. Your own request must name you in the annotation {}",
        holder.key.name(),
        well_known::REQUESTER
    );
    Ok((!is_allowed).then(|| Explanation::new(format!("{} belongs to {owner}", holder.key), remedy)))
}

/// Whether a request's credential must be hidden from other users who can read the Secrets in its namespace. `holder`
/// is the ClusterRequest through which the default policy allows the request, if any.
pub(crate) fn is_private(
    view: &View,
    request: &AccessRequest,
    holder: Option<&ClusterRequest>,
    is_by_policy: bool,
) -> Known<bool> {
    // A kubeconfig for an OIDC issuer contains no credential, and a request that names no user has nobody to be private
    // to.
    if request.spec.token.is_none() || request.user().is_none() {
        return Ok(false);
    }
    // Anyone in the namespace may use a cluster that has no owner, so its credentials need no hiding.
    Ok(is_by_policy
        || !is_unowned_or_sole_user(view, &request.key, holder.map_or(&request.meta, |holder| &holder.meta))?)
}

/// Whether an object has no owner, or its owner is the only user of its namespace.
fn is_unowned_or_sole_user(view: &View, key: &Key, meta: &Meta) -> Known<bool> {
    match meta.owner() {
        None => Ok(true),
        Some(owner) if key.plane().is_platform() => node_access::is_sole_team(view, key, owner),
        // A tenant plane's RoleBindings are not published on the bus, so the namespace's users are unknown. Assume that
        // a team from `berth user add` is alone there, and that any other user is not. A team's user name has a prefix
        // that `owner` lacks, so the requester differs from the owner if it is a team.
        Some(owner) => Ok(meta.requester() != Some(owner)),
    }
}
