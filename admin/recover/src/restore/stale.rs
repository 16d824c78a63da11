//! Corrects stale state in a backup before any service sees it: state that may have changed since the backup, and that
//! would do harm if the services acted on it.
//!
//! Objects are read as the model's types. They are changed by merge patches, since the model leaves out most of
//! their metadata.

use berth_host::{Archive, Entry};
use berth_install::{Settings, plane::team_account};
use berth_kube::{ObjectExt, ObjectMutExt};
use berth_model::{
    Kind, Quantity, Time, brake,
    kinds::{AccountQuotaSpec, ClusterRequestSpec, ClusterSpec, DeliverySpec, ShareState, share_in},
    well_known,
};
use serde_json::{Value, json};

use crate::stored::parse;

/// Corrects the Clusters and the quotas.
pub fn correct(archive: &mut Archive, now: Time) {
    let entries = archive.planes.iter().flat_map(|plane| &plane.entries);
    let requests = entries.filter_map(parse::<ClusterRequestSpec>).map(|(request, _)| request);
    let expired = requests.filter(|request| request.status.detail.expires_at.is_some_and(|end| end <= now));
    let expired_bindings: Vec<String> = expired.map(|request| request.tenant().finalizer()).collect();
    for entry in archive.planes.iter_mut().flat_map(|plane| &mut plane.entries) {
        let corrected = annotate_cluster(entry, &expired_bindings)
            .or_else(|| reset_quota_shares(entry))
            .or_else(|| reset_delivered_share(entry));
        if let Some(object) = corrected {
            entry.value = object.to_string().into();
        }
    }
}

fn annotate_cluster(entry: &Entry, expired_bindings: &[String]) -> Option<Value> {
    let (cluster, mut stored) = parse::<ClusterSpec>(entry)?;
    let (annotation, value) = if cluster.is_warm() && !cluster.meta.is_deleting() {
        // This warm cluster may have been assigned to a request since the backup. The annotation stops the scheduler
        // from assigning it again until its worker has checked whether it was used.
        (well_known::USED, cluster.meta.annotation(well_known::USED).unwrap_or("unknown"))
    } else if expired_bindings.iter().any(|binding| cluster.meta.has_finalizer(binding)) {
        // Its request will expire at once, although it may have been extended since the backup. This makes the brake
        // hold the cluster until an admin confirms its destruction.
        (brake::OVERDUE, "true")
    } else {
        return None;
    };
    stored.set_annotation(annotation, value);
    Some(stored)
}

/// Quota may have moved between spaces since the backup, and handing out the old shares could exceed the total. So each
/// space's share is reset to zero. Until its cluster reports the limit that it really enforces, the space is assumed to
/// hold the whole quota.
fn reset_quota_shares(entry: &Entry) -> Option<Value> {
    let (quota, mut stored) = parse::<AccountQuotaSpec>(entry)?;
    let mut status = quota.status.detail;
    for share in status.namespaces.iter_mut().filter(|share| share.state != ShareState::Released) {
        share.status.hard.values_mut().for_each(|amount| *amount = Quantity(0));
        share.status.held = status.total.hard.clone();
        share.state = ShareState::Moving;
    }
    json_patch::merge(&mut stored, &json!({"status": {"namespaces": status.namespaces}}));
    Some(stored).filter(|_| !status.namespaces.is_empty())
}

/// Sets the limits to zero in the Delivery that carries a quota share to its cluster, as [`reset_quota_shares`] does in
/// the AccountQuota, and drops the cluster's old usage report.
fn reset_delivered_share(entry: &Entry) -> Option<Value> {
    let (delivery, mut stored) = parse::<DeliverySpec>(entry)?;
    let mut objects: Vec<Value> = delivery.spec.objects.into_iter().map(Value::Object).collect();
    let quota = objects.first_mut()?;
    let (_, mut hard) = share_in(quota)?;
    hard.values_mut().for_each(|amount| *amount = Quantity(0));
    // A child plane gets an AccountQuota, and a space gets a ResourceQuota.
    let spec = if quota.kind() == Kind::AccountQuota.name() {
        json!({"quota": {"hard": hard}})
    } else {
        json!({"hard": hard})
    };
    json_patch::merge(quota, &json!({"spec": spec}));
    json_patch::merge(&mut stored, &json!({"spec": {"objects": objects}}));
    if delivery.status.detail.quota.is_some() {
        json_patch::merge(&mut stored, &json!({"status": {"quota": null}}));
    }
    // Raise the generation, as the API server would for a change to the spec. Otherwise the old status would seem
    // current.
    stored.set_generation(delivery.meta.generation + 1);
    Some(stored)
}

/// Drops the service account, token and RoleBinding of each team that was removed or replaced after the backup, so that
/// a restore does not make a revoked credential work again.
pub fn drop_removed_teams(archive: &mut Archive, backed_up: &Settings, current: &Settings) {
    for (team, user) in backed_up.users.iter().filter(|(team, user)| current.users.get(team) != Some(user)) {
        let Some((plane, namespace)) = &user.scope else { continue };
        let resources = [
            ("serviceaccounts", well_known::SYSTEM_NAMESPACE),
            ("secrets", well_known::SYSTEM_NAMESPACE),
            ("rolebindings", namespace),
        ];
        let keys =
            resources.map(|(plural, namespace)| format!("/registry/{plural}/{namespace}/{}", team_account(team)));
        for data in archive.planes.iter_mut().filter(|data| data.name == **plane) {
            data.entries.retain(|entry| keys.iter().all(|key| entry.key != key.as_bytes()));
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_host::SavedPlane;
    use berth_model::Kind;

    use super::*;

    /// The objects after a restore at the start of 2026. Each gets a name, a namespace and the uid `uid-<index>`.
    fn restored<const N: usize>(objects: [(Kind, Value); N]) -> Vec<Value> {
        let entry = |(index, (kind, mut object)): (usize, (Kind, Value))| {
            let metadata = &mut object["metadata"];
            (metadata["name"], metadata["namespace"]) = (json!("a"), json!("b"));
            metadata["uid"] = json!(format!("uid-{index}"));
            let key = format!("/registry/{}/{}/b/a", kind.group(), kind.plural());
            Entry { key: key.into(), value: object.to_string().into() }
        };
        let plane = SavedPlane { entries: objects.into_iter().enumerate().map(entry).collect(), ..Default::default() };
        let mut archive = Archive { planes: vec![plane], ..Default::default() };
        correct(&mut archive, "2026-01-01T00:00:00Z".parse().unwrap());
        archive.planes[0].entries.iter().map(|entry| serde_json::from_slice(&entry.value).unwrap()).collect()
    }

    #[test]
    fn a_warm_cluster_is_doubted_and_only_an_expired_requests_cluster_is_braked() {
        let request = |end: &str| {
            (Kind::ClusterRequest, json!({"status": {"observedGeneration": 1, "phase": "Granted", "expiresAt": end}}))
        };
        let bound_to = |uid: &str| {
            (Kind::Cluster, json!({"metadata": {"finalizers": [format!("{}{uid}", well_known::TENANT_FINALIZER)]}}))
        };
        let objects = restored([
            request("2025-01-01T00:00:00Z"),
            request("2027-01-01T00:00:00Z"),
            bound_to("uid-0"),
            bound_to("uid-1"),
            (Kind::Cluster, json!({"metadata": {"labels": {well_known::WARM: "true"}}, "unknownField": 1})),
        ]);
        let annotations: Vec<_> =
            objects[2..].iter().map(|cluster| cluster["metadata"]["annotations"].clone()).collect();
        assert_eq!(annotations, [json!({brake::OVERDUE: "true"}), Value::Null, json!({well_known::USED: "unknown"})]);
        assert_eq!(objects[4]["unknownField"], 1);
    }

    #[test]
    fn a_share_restarts_at_zero_and_counts_as_the_whole_quota() {
        let share = |state: &str| json!({"state": state, "status": {"hard": {"pods": "4"}}});
        let status = json!({
            "observedGeneration": 1, "phase": "Ready", "total": {"hard": {"pods": "9"}},
            "namespaces": [share("Confirmed"), share("Released")],
        });
        let delivered = json!({
            "metadata": {"annotations": {well_known::SHARE_SERIAL: "1"}}, "spec": {"hard": {"pods": "4"}},
        });
        let delivery = json!({
            "metadata": {"generation": 2}, "spec": {"objects": [delivered]},
            "status": {"observedGeneration": 2, "phase": "Ready", "quota": {"serial": 1}},
        });
        let objects = restored([(Kind::AccountQuota, json!({"status": status})), (Kind::Delivery, delivery)]);

        let summary = |share: &Value| json!([share["state"], share["status"]["hard"], share["status"]["held"]]);
        let shares = &objects[0]["status"]["namespaces"];
        assert_eq!(summary(&shares[0]), json!(["Moving", {"pods": "0"}, {"pods": "9"}]));
        assert_eq!(summary(&shares[1]), json!(["Released", {"pods": "4"}, {}]));
        assert_eq!(objects[1]["spec"]["objects"][0]["spec"]["hard"], json!({"pods": "0"}));
        assert_eq!((&objects[1]["metadata"]["generation"], objects[1]["status"].get("quota")), (&json!(3), None));
    }
}
