//! Finds out why an object is not ready: follows references to the object that has to change, and says how to change
//! it.
//!
//! `unready.rs` examines an object that should be working, and `deletion.rs` one that is being deleted. When they find
//! nothing else to blame, `conditions.rs` reports the object's own `Ready` condition.

mod conditions;
mod deletion;
mod finding;
mod unready;

use std::fmt;

use berth_model::{
    Any, DnsLabel, Key, Kind,
    kinds::{AccessRequestSpec, ClusterSpec, phase},
};
pub use finding::RootCause;
use finding::{Finding, outage, root};
use serde::Serialize;

use crate::{
    fleet::Fleet,
    names::{ObjectRef, title},
    status::{Health, ObjectStatus},
};

/// How many entries of a list are shown.
const MAX_LINES: usize = 10;

/// Why an object is not ready, or why its deletion has not finished. It is displayed as a report for a terminal.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// The object, then the one that it waits for, and so on.
    chain: Vec<Link>,
    /// `None` if nothing is wrong.
    cause: Option<String>,
    remedy: Option<String>,
    /// For a pending ClusterRequest: each cluster of its purpose, and why the scheduler does not assign that cluster.
    passed_over: Vec<String>,
    /// The finalizers that hold up a deletion.
    blockers: Vec<String>,
    /// The references to objects that do not exist.
    dangling: Vec<String>,
}

#[derive(Serialize)]
struct Link {
    object: ObjectRef,
    title: String,
    #[serde(rename = "state")]
    status: ObjectStatus,
}

impl Explanation {
    /// Explains a request to a user who is not the admin. Their fleet holds only requests, so the cause and the remedy
    /// come from the requests' conditions alone.
    pub fn for_non_admin(fleet: &Fleet, key: &Key) -> Self {
        let request_ref = fleet.get::<AccessRequestSpec>(key).and_then(|access| access.spec.request_ref.as_ref());
        let cluster_request = request_ref
            .and_then(|named| Key::new(key.plane(), Kind::ClusterRequest, &named.namespace, &named.name).ok());
        let is_awaited = |other: &Key| fleet.graph.get(other).is_some() && fleet.status(other).health != Health::Fine;
        let chain: Vec<Key> = [key.clone()].into_iter().chain(cluster_request.filter(is_awaited)).collect();
        let (cause, remedy) = match conditions::examine(fleet, &chain[chain.len() - 1]) {
            Finding::Root(root) => Some((root.cause, root.remedy)),
            _ => None,
        }
        .unzip();
        let link = |key: &Key| Link { object: key.into(), title: title(key), status: fleet.status(key) };
        Self {
            chain: chain.iter().map(link).collect(),
            cause,
            remedy,
            passed_over: vec![],
            blockers: vec![],
            dangling: vec![],
        }
    }

    /// Explains an object, a plane or a worker.
    pub fn of(fleet: &Fleet, key: &Key) -> Self {
        let (chain, root) = trace(fleet, key);
        let (cause, remedy) = root.map(|root| (root.cause, root.remedy)).unzip();
        let objects = || chain.iter().filter_map(|key| fleet.graph.get(key));
        let terminating = objects().filter(|object| object.meta().is_deleting());
        let link = |key: &Key| Link { object: key.into(), title: title(key), status: fleet.status(key) };
        Self {
            chain: chain.iter().map(link).collect(),
            cause,
            remedy,
            passed_over: shortened(objects().flat_map(|object| passed_over(fleet, object))),
            blockers: shortened(terminating.flat_map(|object| deletion::blockers(fleet, object))),
            dangling: shortened(objects().flat_map(|object| dangling(fleet, object))),
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        for (depth, Link { title, status, .. }) in self.chain.iter().enumerate() {
            let branch = if depth == 0 { String::new() } else { format!("{}└─ ", "   ".repeat(depth - 1)) };
            lines.push(format!("{branch}{title}  {}", status.summary()));
        }
        let lists = [
            ("Passed over", &self.passed_over),
            ("Deletion waits for", &self.blockers),
            ("Dangling references", &self.dangling),
        ];
        for (heading, entries) in lists.into_iter().filter(|(_, entries)| !entries.is_empty()) {
            lines.extend([String::new(), format!("{heading}:")]);
            lines.extend(entries.iter().map(|entry| format!("  {entry}")));
        }
        lines.push(String::new());
        match (&self.cause, &self.remedy) {
            (Some(cause), Some(remedy)) => lines.extend([format!("Cause:  {cause}"), format!("Remedy: {remedy}")]),
            _ => lines.push("Nothing holds it up.".into()),
        }
        lines.iter().try_for_each(|line| writeln!(f, "{}", berth_terminal::cell(line.trim_end())))
    }
}

/// The root cause alone; `None` if nothing is wrong.
pub fn root_cause(fleet: &Fleet, key: &Key) -> Option<RootCause> {
    trace(fleet, key).1
}

/// Follows what each object waits for, starting at `key`. Returns the chain of objects, and the root cause that was
/// found at the last of them.
fn trace(fleet: &Fleet, key: &Key) -> (Vec<Key>, Option<RootCause>) {
    let mut chain = vec![key.clone()];
    let finding = loop {
        let last = &chain[chain.len() - 1];
        match examine(fleet, last) {
            // Objects can wait for each other in a cycle, as a space and its TemplateInstance do.
            Finding::WaitsFor(next) if chain.contains(&next) => break conditions::examine(fleet, last),
            Finding::WaitsFor(next) => chain.push(next),
            // The last object is healthy again, but the status of the object that waited for it does not show that yet.
            // End the chain at the waiting object, and report its conditions.
            Finding::Fine if chain.len() > 1 => {
                chain.pop();
                break conditions::examine(fleet, &chain[chain.len() - 1]);
            }
            finding => break finding,
        }
    };
    (chain, if let Finding::Root(root) = finding { Some(root) } else { None })
}

fn examine(fleet: &Fleet, key: &Key) -> Finding {
    if let Some(finding) = [key.plane(), &DnsLabel::platform()].into_iter().find_map(|plane| outage(fleet, plane)) {
        return finding;
    }
    if fleet.graph.garbled().contains(key) {
        let cause = format!("the latest state of {} does not parse, so the services leave it alone", title(key));
        return root(cause, "Look at it with kubectl, and correct the field that was changed last");
    }
    match fleet.graph.get(key) {
        None if key.kind() == Kind::Worker && fleet.status(key).health == Health::Stuck => root(
            format!("the worker {} sends no heartbeats", key.name()),
            "Start it with `berth up`. Another worker of its group takes over the clusters that are not bound to its host",
        ),
        None => Finding::Fine,
        Some(object) if object.meta().is_deleting() => deletion::examine(fleet, object),
        Some(object) => unready::examine(fleet, object),
    }
}

fn passed_over(fleet: &Fleet, object: &Any) -> Vec<String> {
    let (Any::ClusterRequest(request), Some(config)) = (object, fleet.config()) else { return vec![] };
    if request.status.phase != phase::PENDING || request.meta.is_deleting() {
        return vec![];
    }
    let why = |cluster| Some((cluster, berth_scheduler::passed_over(config, request, cluster)?));
    fleet.all::<ClusterSpec>().filter_map(why).map(|(cluster, why)| format!("{}: {why}", cluster.key)).collect()
}

fn dangling(fleet: &Fleet, object: &Any) -> Vec<String> {
    let (title, references) = (title(object.key()), fleet.graph.dangling(object));
    references.iter().map(|to| format!("{title}: {} names the {}, which is missing", to.field, to.target)).collect()
}

/// The first [`MAX_LINES`] lines, and one more that counts the rest.
fn shortened(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<String> = lines.collect();
    if lines.len() > MAX_LINES {
        let more = lines.split_off(MAX_LINES).len();
        lines.push(format!("… and {more} more"));
    }
    lines
}
