//! What a backup says that may have stopped being true, and would do harm if it were believed.

use berth_host::{Archive, Entry};
use berth_model::{
    Kind, Time, brake,
    kinds::{Cluster, share_in},
    well_known,
};
use serde_json::Value;

use berth_install::{Settings, plane::team_account};

/// Whether a key of etcd is that of an object of this kind.
pub fn is_of(kind: Kind, entry: &Entry) -> bool {
    entry.key.starts_with(format!("/registry/{}/{}/", kind.group(), kind.plural()).as_bytes())
}

fn object(kind: Kind, entry: &Entry) -> Option<Value> {
    is_of(kind, entry).then(|| serde_json::from_slice(&entry.value).ok())?
}

/// Changes the Clusters and the quotas before any service can see them.
pub fn make_safe(archive: &mut Archive, now: Time) {
    archive.planes.iter_mut().flat_map(|plane| &mut plane.entries).for_each(forget_shares);
    let entries = archive.planes.iter().flat_map(|plane| &plane.entries);
    let overdue = |request: Value| {
        let end: Time = request["status"]["expiresAt"].as_str()?.parse().ok()?;
        (end <= now).then_some(format!("{}{}", well_known::TENANT_FINALIZER, request["metadata"]["uid"].as_str()?))
    };
    let overdue: Vec<String> = entries.filter_map(|entry| overdue(object(Kind::ClusterRequest, entry)?)).collect();
    for entry in archive.planes.iter_mut().flat_map(|plane| &mut plane.entries) {
        let Some(mut stored) = object(Kind::Cluster, entry) else { continue };
        let Ok(cluster) = Cluster::from_platform(&stored) else { continue };
        if cluster.is_warm() && !cluster.meta.is_deleting() {
            stored["metadata"]["annotations"][well_known::USED] =
                cluster.meta.annotation(well_known::USED).unwrap_or("unknown").into();
        } else if overdue.iter().any(|binding| cluster.meta.has_finalizer(binding)) {
            stored["metadata"]["annotations"][brake::OVERDUE] = "true".into();
        } else {
            continue;
        }
        entry.value = stored.to_string().into();
    }
}

/// Quota may have moved since. So each share starts from nothing, and counts as the whole until its cluster reports.
fn forget_shares(entry: &mut Entry) {
    let clear = |amounts: &mut Value| {
        amounts.as_object_mut().into_iter().flatten().for_each(|(_, amount)| *amount = "0".into());
    };
    if let Some(mut quota) = object(Kind::AccountQuota, entry) {
        let whole = quota["status"]["total"]["hard"].clone();
        let shares = quota.pointer_mut("/status/namespaces").and_then(Value::as_array_mut).into_iter().flatten();
        for share in shares.filter(|share| share["state"] != "Released") {
            clear(&mut share["status"]["hard"]);
            (share["status"]["held"], share["state"]) = (whole.clone(), "Moving".into());
        }
        entry.value = quota.to_string().into();
    } else if let Some(mut sent) =
        object(Kind::Delivery, entry).filter(|sent| share_in(&sent["spec"]["objects"][0]).is_some())
    {
        let spec = &mut sent["spec"]["objects"][0]["spec"];
        clear(if spec["quota"].is_null() { &mut spec["hard"] } else { &mut spec["quota"]["hard"] });
        sent.get_mut("status").and_then(Value::as_object_mut).map(|status| status.remove("quota"));
        sent["metadata"]["generation"] = (sent["metadata"]["generation"].as_i64().unwrap_or_default() + 1).into();
        entry.value = sent.to_string().into();
    }
}

/// A team that was removed after the backup stays removed: its token and its rights never come back.
pub fn forget_teams(archive: &mut Archive, saved: &Settings, present: &Settings) {
    for (team, user) in saved.users.iter().filter(|(team, user)| present.users.get(team) != Some(user)) {
        let Some((plane, namespace)) = &user.seat else { continue };
        let places = [
            ("serviceaccounts", well_known::SYSTEM_NAMESPACE),
            ("secrets", well_known::SYSTEM_NAMESPACE),
            ("rolebindings", namespace),
        ];
        let keys = places.map(|(plural, namespace)| format!("/registry/{plural}/{namespace}/{}", team_account(team)));
        for data in archive.planes.iter_mut().filter(|data| data.name == **plane) {
            data.entries.retain(|entry| keys.iter().all(|key| entry.key != key.as_bytes()));
        }
    }
}
