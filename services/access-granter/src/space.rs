//! What the default policy gives a request in a space: the ClusterRole that the account's members have in the space, or
//! a lesser built-in role.

use berth_model::{DnsLabel, Explanation, Known, Readiness, Reason, kinds::*, well_known};

use crate::index::View;

/// Each built-in role includes those after it.
const BUILT_IN_ROLES: [&str; 4] = [SPACE_ADMIN, "admin", "edit", "view"];

/// The space that a request is in, if it is in one.
pub(crate) fn of<'a>(view: &View<'a>, request: &AccessRequest) -> Known<Option<&'a Space>> {
    let key = SpaceSpec::key(request.key.namespace()).filter(|_| *request.key.plane() == DnsLabel::platform());
    Ok(view.follow::<SpaceSpec>(key)?.map(|space| &**space).filter(|space| space.is_space()))
}

/// The status of a request whose space has not opened yet; `None` if the space is open.
pub(crate) fn not_open(space: &Space) -> Option<Readiness> {
    let message = space.status.explanation().about(format!("the space {} is not open yet", space.key.name()));
    (!space.status.detail.is_open).then(|| Readiness::reconciling(phase::PENDING, Reason::SpaceNotOpen, message))
}

/// The rights that a request in a space gets, or why it gets none.
///
/// The plane's RBAC has already allowed someone to create the request. If that user is not listed by name in the
/// Account, but is for example in a member group, Berth cannot tell when they lose their membership. So the account's
/// count of removed members is returned too, and the token is replaced whenever that count rises.
pub(crate) fn allow(
    view: &View,
    space: &Space,
    request: &AccessRequest,
) -> Known<Result<(Rights, Option<u32>), Explanation>> {
    let name = space.key.name();
    let account =
        view.follow::<AccountSpec>(AccountSpec::key(space.account()))?.filter(|account| space.belongs_to(account));
    let (role, removals) = match (account, request.user()) {
        _ if space.meta.is_deleting() => return Ok(Err(format!("the space {name} is being deleted").into())),
        (None, _) if space.account().is_empty() => (Some("admin"), None),
        (None, _) => return Ok(Err(format!("the space {name} has lost its Account").into())),
        (Some(account), Some(user)) if account.spec.has_member(user, &[]) => (account.spec.role(), None),
        (Some(account), Some(user))
            if !well_known::is_same_user(user, well_known::ADMIN_USER)
                && !account.spec.subjects.iter().any(Member::is_group) =>
        {
            return Ok(Err(format!("{user} is not among the subjects of {}", account.key).into()));
        }
        (Some(account), _) => (account.spec.role(), Some(account.status.detail.removals)),
    };
    let Some(role) = role else {
        return Ok(Err(format!("the account of the space {name} gives no role there").into()));
    };
    Ok(confine(request, name, role).map(|rights| (rights, removals)))
}

/// The roles that a request asks for, bound in its space, if the account's `role` includes them all.
fn confine(request: &AccessRequest, space: &str, role: &str) -> Result<Rights, Explanation> {
    let refuse = |what: String| {
        Err(Explanation::new(
            format!("in the space {space} a request may have the ClusterRole {role} there, and not {what}"),
            "Ask for token: {}",
        ))
    };
    let Some(asked) = &request.spec.token else { return refuse("trust in an issuer".into()) };
    if !asked.permissions.is_empty() {
        return refuse("permissions of its own making".into());
    }
    let rank = |name: &str| BUILT_IN_ROLES.iter().position(|rank| *rank == name);
    let is_included = |name: &str| name == role || rank(role).zip(rank(name)).is_some_and(|(own, asked)| own < asked);
    let bound = |name: &str| RoleRef { kind: RoleKind::ClusterRole, name: name.into(), namespace: Some(space.into()) };
    for RoleRef { kind, name, namespace } in &asked.role_refs {
        if *kind != RoleKind::ClusterRole || !is_included(name) {
            return refuse(format!("the {kind:?} {name}"));
        }
        if let Some(other) = namespace.as_deref().filter(|namespace| !["", space].contains(namespace)) {
            return refuse(format!("rights in {other}"));
        }
    }
    let names = asked.role_refs.iter().map(|asked| &*asked.name).chain(asked.role_refs.is_empty().then_some(role));
    Ok(Rights { permissions: vec![], role_refs: names.map(bound).collect() })
}
