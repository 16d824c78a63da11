//! What views does with a Space: it seats it, and stores it as a namespace.

use berth_bus::accounts::ADMIN;
use berth_model::{Key, Object, kinds::*, placement, well_known};
use serde_json::{Value, json};

use super::{services::Services, world::World};

pub fn is_space(namespace: &Value) -> bool {
    Object::<SpaceSpec>::from_platform(namespace).is_ok_and(|namespace| namespace.is_space())
}

/// Like views, waits until a new space is open, and deletes one that stalls. The inner error is a refusal.
pub fn create(
    world: &mut World,
    services: &mut Services,
    key: &Key,
    space: &Value,
) -> anyhow::Result<Result<(), String>> {
    services.settle(world)?;
    match seat(world, space) {
        Ok(namespace) => world.create(key, &namespace),
        Err(refusal) => return Ok(Err(refusal)),
    }
    services.settle(world)?;
    let status = world.follow::<SpaceSpec>(Some(key.clone())).map(|space| space.status.clone()).unwrap_or_default();
    if status.detail.is_open || !status.is_stalled() {
        return Ok(Ok(()));
    }
    world.delete(key);
    Ok(Err(format!("the space could not be opened: {}", status.message())))
}

/// The namespace for a new Space.
fn seat(world: &World, space: &Value) -> Result<Value, String> {
    let (user, named) =
        (format!("{}{ADMIN}", well_known::BUS_USER_PREFIX), space["spec"]["account"].as_str().unwrap_or_default());
    let is_meant = |account: &&Account| match named {
        "" => account.spec.has_member(&user, &[]),
        named => account.key.name() == named,
    };
    let accounts: Vec<&Account> = world.all::<AccountSpec>().filter(is_meant).collect();
    let account = match (&accounts[..], named) {
        ([account], _) => Some(*account),
        // An admin's space needs no account.
        (_, "") => None,
        _ => return Err(format!("there is no account named {named}")),
    };
    let wanted = space["spec"]["cluster"]["name"].as_str().map(|name| Ref {
        name: name.into(),
        namespace: space["spec"]["cluster"]["namespace"].as_str().unwrap_or_default().into(),
    });
    let load =
        |cluster: &Ref| world.all::<SpaceSpec>().filter(|space| space.cluster().as_ref() == Some(cluster)).count();
    let (none, seats) = (AccountSpec::default(), account.map_or(&[][..], |account| &account.status.detail.namespaces));
    let settings = account.map_or(("", &none), |account| (account.key.name(), &account.spec));
    let cluster = placement::choose(settings, seats, world.all::<ClusterSpec>(), wanted.as_ref(), load);
    let cluster = Ref::from(&cluster.map_err(|refusal| refusal.to_string())?.key);
    Ok(json!({"metadata": {
        "finalizers": [well_known::TENANCY_FINALIZER],
        "labels": {well_known::ACCOUNT: settings.0},
        "annotations": {well_known::SPACE_CLUSTER: cluster.to_string(), well_known::ACCOUNT_UID: account.map(|account| &account.meta.uid)},
    }}))
}

/// A Space that exists, before and after. Only its labels and annotations can change.
pub fn change(namespace: &Value, wanted: &Value) -> Result<[Value; 2], String> {
    let space = Object::<SpaceSpec>::from_platform(namespace).ok().filter(|namespace| namespace.is_space());
    let space = space.ok_or("a namespace of this name exists, and a space never takes one over")?;
    let cluster = space.cluster().unwrap_or_default();
    for (field, is) in [("/account", space.account()), ("/cluster/name", &cluster.name)] {
        if wanted["spec"].pointer(field).is_some_and(|wanted| wanted != is && wanted != "") {
            return Err(format!("spec{} is {is:?}, and cannot change", field.replace('/', ".")));
        }
    }
    let (admins, members) = (&space.meta, space.members_markings());
    let mut old = json!({"metadata": {"labels": admins.labels, "annotations": admins.annotations}});
    json_patch::merge(&mut old, &json!({"metadata": {"labels": members.labels, "annotations": members.annotations}}));
    let mut new = old.clone();
    json_patch::merge(&mut new, &json!({"metadata": wanted["metadata"]}));
    Ok([old, new])
}
