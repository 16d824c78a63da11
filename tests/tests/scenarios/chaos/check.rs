//! Reads a run's whole history, and names what should never have happened. It uses no code of Berth's.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::etcd::Record;

/// The tenancyCount of the purpose `few`.
pub const TENANCY_COUNT: usize = 3;
/// The maxClusters of the purpose `own`.
pub const MOST_CLUSTERS: usize = 8;
/// The account's quota.
pub const PODS: usize = 8;

const BINDING: &str = "request.clusters.openmcp.cloud/";

/// One step of a run.
#[derive(Clone, Debug)]
pub enum Seen {
    Fault(String),
    Plane(Record),
    /// A line of the driver's log: `made` or `destroyed`, and the real cluster's name.
    Driver(String),
    Sent(u64),
    Acknowledged(u64),
    /// The events that had results at this moment.
    Results(BTreeSet<String>),
    BusLost,
    Restore,
    /// This many of the account's pods existed at the same time.
    Pods(usize),
    /// A command has run in a pod on a real node.
    PodRan,
    /// After the faults, whether a token of the AccessRequest with this uid works.
    Token(String, bool),
}

pub fn violations(history: &[Seen]) -> BTreeSet<String> {
    let mut plane = Plane::after(history);
    let mut found = std::mem::take(&mut plane.found);
    let restores = history.iter().filter(|seen| matches!(seen, Seen::Restore)).count();
    if restores != plane.restores {
        found.insert(format!("the history has {} gaps for {restores} restores", plane.restores));
    }
    found.extend(driver(history, &plane).chain(unanswered(history)));
    found
}

/// The tenants' namespaces whose Access was lost in a restore. Berth leaves those, with their data, to an operator.
pub fn forgotten_namespaces(history: &[Seen]) -> BTreeSet<String> {
    Plane::after(history).forgotten
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn name(reference: &Value) -> String {
    format!("{}/{}", text(&reference["namespace"]), text(&reference["name"]))
}

pub fn finalizers(object: &Value) -> impl Iterator<Item = &str> {
    object["metadata"]["finalizers"].as_array().into_iter().flatten().map(text)
}

fn identity(cluster: &Value) -> &str {
    text(&cluster["metadata"]["annotations"]["berth.dev/identity"])
}

/// The plane, replayed write by write.
#[derive(Default)]
struct Plane {
    objects: BTreeMap<String, Value>,
    restores: usize,
    /// For each real cluster, the periods in which a Cluster had its identity. A period is numbered by the restores
    /// before it.
    named: BTreeMap<String, BTreeSet<usize>>,
    /// The real clusters whose Cluster was deleted, or lost in a restore.
    given_up: BTreeSet<String>,
    /// The real clusters whose Cluster was deleted, which is a subset of `given_up`.
    deleted: BTreeSet<String>,
    /// The uids of the AccessRequests that are gone.
    revoked: BTreeSet<String>,
    /// See [`forgotten_namespaces`].
    forgotten: BTreeSet<String>,
    /// The violations that were found so far.
    found: BTreeSet<String>,
}

impl Plane {
    fn after(history: &[Seen]) -> Self {
        let mut plane = Self::default();
        for seen in history {
            match seen {
                Seen::Plane(record) => plane.apply(record),
                Seen::Pods(count) if *count > PODS => _ = plane.found.insert(format!("quota exceeded: {count} pods")),
                Seen::Token(uid, true) if plane.revoked.contains(uid) => {
                    plane.found.insert(format!("revoked access works: {uid}"));
                }
                _ => {}
            }
        }
        plane
    }

    fn all(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.objects.values().filter(move |object| object["kind"] == kind)
    }

    /// The live requests whose status names a cluster.
    fn tenants(&self, cluster: &Value) -> impl Iterator<Item = &Value> {
        let full_name = name(&cluster["metadata"]);
        self.all("ClusterRequest")
            .filter(move |request| !is_deleting(request) && name(&request["status"]["cluster"]) == full_name)
    }

    fn apply(&mut self, record: &Record) {
        match record {
            Record::Restored => {
                self.restores += 1;
                for object in std::mem::take(&mut self.objects).values() {
                    self.forget(object);
                    self.given_up.insert(identity(object).into());
                    self.forgotten.extend(object["spec"]["homeNamespace"].as_str().map(Into::into));
                }
            }
            Record::Removed(key) => self.objects.remove(key).iter().for_each(|object| self.forget(object)),
            Record::Put(key, new)
                if ["Cluster", "ClusterRequest", "AccessRequest", "Access"].contains(&text(&new["kind"])) =>
            {
                let old = self.objects.insert(key.clone(), new.clone());
                self.revoked.remove(text(&new["metadata"]["uid"]));
                if new["spec"]["token"].is_null() {
                    self.forgotten.remove(text(&new["spec"]["homeNamespace"]));
                }
                self.check_change(old.as_ref(), new);
                self.check_capacity();
            }
            Record::Put(..) => {}
        }
    }

    fn forget(&mut self, object: &Value) {
        if object["kind"] == "AccessRequest" {
            self.revoked.insert(text(&object["metadata"]["uid"]).into());
        }
    }

    fn check_change(&mut self, old: Option<&Value>, new: &Value) {
        let full_name = name(&new["metadata"]);
        if new["kind"] == "ClusterRequest" {
            let before = old.map(|old| &old["status"]["cluster"]).filter(|cluster| !cluster.is_null());
            if before.is_some_and(|before| *before != new["status"]["cluster"]) {
                self.found.insert(format!("a request changed cluster: {full_name}"));
            }
        } else if new["kind"] == "Cluster" {
            if old.is_some_and(|old| !["", identity(new)].contains(&identity(old))) {
                self.found.insert(format!("a cluster was made twice, under two names: {full_name}"));
            }
            if old.is_some_and(|old| self.frees_too_early(old, new)) {
                self.found.insert(format!("a write to a cluster undid another: {full_name}"));
            }
            // A restore may bring back a Cluster whose real cluster was destroyed. That one rightly reports that it has
            // lost its data.
            let has_lost_data = !new["metadata"]["annotations"]["berth.dev/data-lost"].is_null();
            if has_lost_data && !self.deleted.contains(identity(new)) {
                self.found.insert(format!("a cluster has lost its data: {full_name}"));
            }
            self.named.entry(identity(new).into()).or_default().insert(self.restores);
            if is_deleting(new) {
                self.given_up.insert(identity(new).into());
                self.deleted.insert(identity(new).into());
                if old.is_some_and(|old| !is_deleting(old)) && self.tenants(new).next().is_some() {
                    self.found.insert(format!("a cluster was deleted under a live request: {full_name}"));
                }
            }
        }
    }

    /// Whether a Cluster has lost a finalizer that is still needed: a live request's binding, or the provider's, which
    /// protects the real cluster.
    fn frees_too_early(&self, old: &Value, new: &Value) -> bool {
        let is_live = |uid: &str| {
            let full_name = name(&new["metadata"]);
            self.all("ClusterRequest").any(|request| {
                let cluster = &request["status"]["cluster"];
                request["metadata"]["uid"] == uid
                    && !is_deleting(request)
                    && (cluster.is_null() || name(cluster) == full_name)
            })
        };
        let mut lost = finalizers(old).filter(|old| finalizers(new).all(|new| new != *old));
        !is_deleting(new)
            && lost.any(|lost| lost == "berth.dev/provider" || lost.strip_prefix(BINDING).is_some_and(is_live))
    }

    fn check_capacity(&mut self) {
        let mut found = Vec::new();
        for cluster in self.all("Cluster") {
            let capacity = match text(&cluster["spec"]["purposes"][0]) {
                "own" | "pods" => 1,
                "few" => TENANCY_COUNT,
                _ => continue,
            };
            let bound = finalizers(cluster).filter(|finalizer| finalizer.starts_with(BINDING)).count();
            if bound.max(self.tenants(cluster).count()) > capacity {
                found.push(format!("more tenants than allowed: {}", name(&cluster["metadata"])));
            }
        }
        if self.all("Cluster").filter(|cluster| cluster["spec"]["purposes"][0] == "own").count() > MOST_CLUSTERS {
            found.push("more clusters than maxClusters".into());
        }
        self.found.extend(found);
    }
}

/// Finds the real clusters that the driver destroyed without a deletion, or made twice. A restore may bring back a
/// Cluster whose real cluster is gone, so each restore allows one more creation.
fn driver<'a>(history: &'a [Seen], plane: &'a Plane) -> impl Iterator<Item = String> {
    let mut made = BTreeMap::<&str, usize>::new();
    history.iter().filter_map(move |seen| {
        let Seen::Driver(line) = seen else { return None };
        let (verb, cluster) = line.split_once(' ')?;
        if verb == "destroyed" {
            return (!plane.given_up.contains(cluster)).then(|| format!("destroyed without a deletion: {cluster}"));
        }
        let times = made.entry(cluster).or_default();
        *times += 1;
        (*times > plane.named.get(cluster).map_or(0, BTreeSet::len))
            .then(|| format!("a cluster was made twice: {cluster}"))
    })
}

/// Finds the events that the bus acknowledged and that never got a result. A queue is processed in order, so a loss of
/// the bus excuses only the events that were sent after the last one with a result at that time.
fn unanswered(history: &[Seen]) -> impl Iterator<Item = String> {
    let (mut answered, mut excused, mut sent) = (BTreeSet::<u64>::new(), BTreeSet::new(), 0);
    for seen in history {
        match seen {
            Seen::Sent(number) => sent = *number,
            Seen::Results(ids) => answered.extend(ids.iter().filter_map(|id| id.parse::<u64>().ok())),
            Seen::BusLost => excused.extend(answered.last().map_or(0, |last| last + 1)..=sent),
            _ => {}
        }
    }
    history.iter().filter_map(move |seen| match seen {
        Seen::Acknowledged(number) if !answered.contains(number) && !excused.contains(number) => {
            Some(format!("an acknowledged event has no result: {number}"))
        }
        _ => None,
    })
}

#[test]
fn each_rule_can_fail() {
    use serde_json::json;
    let put = |kind: &str, name: &str, mut object: Value| {
        object["kind"] = kind.into();
        (object["metadata"]["name"], object["metadata"]["uid"]) = (name.into(), name.into());
        Seen::Plane(Record::Put(name.into(), object))
    };
    let cluster = |name: &str, real: &str, deleted: Value| {
        let meta = json!({"annotations": {"berth.dev/identity": real}, "deletionTimestamp": deleted});
        put("Cluster", name, json!({"metadata": meta, "spec": {"purposes": ["own"]}}))
    };
    let request = |name, cluster| put("ClusterRequest", name, json!({"status": {"cluster": {"name": cluster}}}));
    let (driver, results) = (|line: &str| Seen::Driver(line.into()), |id: &str| Seen::Results([id.into()].into()));
    let sound = [
        cluster("c", "real", Value::Null),
        request("r", "c"),
        driver("made real"),
        put("AccessRequest", "g", json!({})),
    ];
    let excused =
        [Seen::Sent(1), Seen::Acknowledged(1), Seen::BusLost, Seen::Pods(PODS), Seen::Token("g".into(), true)];
    assert_eq!(violations(&[&sound[..], &excused].concat()), BTreeSet::new());

    let bound =
        json!({"metadata": {"annotations": {"berth.dev/identity": "real"}, "finalizers": [format!("{BINDING}r")]}});
    let emptied = json!({"metadata": {"annotations": {"berth.dev/identity": "real", "berth.dev/data-lost": "now"}}});
    for (words, harm) in [
        ("lost its data", vec![put("Cluster", "c", emptied)]),
        ("more tenants", vec![request("second", "c")]),
        ("maxClusters", (0..MOST_CLUSTERS).map(|n| cluster(&n.to_string(), "", Value::Null)).collect()),
        ("quota exceeded", vec![Seen::Pods(PODS + 1)]),
        ("changed cluster", vec![request("r", "other")]),
        ("undid another", vec![put("Cluster", "c", bound), cluster("c", "real", Value::Null)]),
        ("made twice", vec![driver("made real")]),
        ("two names", vec![cluster("c", "other", Value::Null)]),
        ("without a deletion", vec![driver("destroyed real")]),
        ("under a live request", vec![cluster("c", "real", "now".into())]),
        ("no result", vec![Seen::Acknowledged(1), Seen::Sent(2), results("2"), Seen::BusLost]),
        ("revoked access", vec![Seen::Plane(Record::Removed("g".into())), Seen::Token("g".into(), true)]),
        ("gaps", vec![Seen::Plane(Record::Restored)]),
    ] {
        let found = violations(&[&sound[..], &harm].concat());
        assert!(found.len() == 1 && found.iter().all(|found| found.contains(words)), "{words}: {found:?}");
    }
}
