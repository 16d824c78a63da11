//! What a backup says that may have stopped being true, and would do harm if it were believed.

use berth_host::{Archive, Entry};
use berth_model::{
    Kind, Op, Time, Verdict, brake,
    kinds::{ALREADY_USED, Cluster, cluster_phase},
    marks,
};
use serde_json::Value;

/// Whether a key of etcd is that of an object of this kind.
pub fn is_of(kind: Kind, entry: &Entry) -> bool {
    entry.key.starts_with(format!("/registry/{}/{}/", kind.group(), kind.plural()).as_bytes())
}

fn object(kind: Kind, entry: &Entry) -> Option<Value> {
    is_of(kind, entry).then(|| serde_json::from_slice(&entry.value).ok())?
}

/// Changes the Clusters before any service can see them.
pub fn make_safe(archive: &mut Archive, now: Time) {
    let entries = archive.planes.iter().flat_map(|plane| &plane.entries);
    let overdue = |request: Value| {
        let end: Time = request["status"]["expiresAt"].as_str()?.parse().ok()?;
        (end <= now).then_some(format!("{}{}", marks::TENANT_FINALIZER, request["metadata"]["uid"].as_str()?))
    };
    let overdue: Vec<String> = entries.filter_map(|entry| overdue(object(Kind::ClusterRequest, entry)?)).collect();
    for entry in archive.planes.iter_mut().flat_map(|plane| &mut plane.entries) {
        let Some(mut stored) = object(Kind::Cluster, entry) else { continue };
        let Ok(cluster) = Cluster::from_platform(&stored) else { continue };
        if cluster.is_warm() && !cluster.meta.is_deleting() {
            // The scheduler passes over it until its worker, which finds the mark of use in it, says otherwise.
            let message = "it was restored from a backup, and is set aside until its worker has seen that it is unused";
            let verdict = Verdict::working(cluster_phase::PROGRESSING, ALREADY_USED, message);
            if let Some(Op::Status(_, status)) = cluster.say(&verdict, now).map(|write| write.op) {
                stored["status"] = status;
            }
        } else if overdue.iter().any(|binding| cluster.meta.has_finalizer(binding)) {
            stored["metadata"]["annotations"][brake::OVERDUE] = "true".into();
        } else {
            continue;
        }
        entry.value = stored.to_string().into();
    }
}
