//! The tree of an object: what it depends on, and what depends on it.

use std::{
    collections::{HashSet, VecDeque},
    fmt,
};

use berth_model::{
    Any, Key, Kind,
    references::{Dependency, Resolved, Target, references},
};
use serde::Serialize;

use crate::{
    fleet::{Fleet, is_listed},
    names::{ObjectRef, title},
    status::{Health, ObjectStatus},
};

/// How many children of one kind are shown by default.
pub const MAX_CHILDREN: usize = 20;

/// An object and those below it. It is displayed as lines of text with branches.
#[derive(Serialize)]
pub struct Tree {
    /// `None` for an object that is missing or unknown, and for the line that counts omitted children.
    object: Option<ObjectRef>,
    title: String,
    #[serde(rename = "state")]
    status: ObjectStatus,
    children: Vec<Tree>,
}

/// An object whose children are still to be found.
struct Visit {
    key: Key,
    /// Whether the object belongs only to the tree's root. Only then are the objects that refer to it shown too. Doing
    /// that for a shared object, such as a profile or a cluster with other tenants, would pull in the whole fleet.
    is_owned: bool,
}

impl Tree {
    /// The tree of one object. If a node has more than `max_children` children of one kind, only that many are shown,
    /// least healthy first.
    pub fn of(fleet: &Fleet, root: &Key, max_children: usize) -> Self {
        // The search is breadth first, so that each object appears once, as close to the root as it can. Each node is
        // listed with the index of its parent.
        let mut nodes = vec![(0, Self::object(fleet, root))];
        let mut seen = HashSet::from([root.clone()]);
        let mut queue = VecDeque::from([(0, Visit { key: root.clone(), is_owned: true })]);
        while let Some((parent, visit)) = queue.pop_front() {
            let (mut children, unresolved) = referenced(fleet, &visit);
            children.extend(referrers(fleet, &visit));
            children.retain(|child| seen.insert(child.key.clone()));
            children.sort_by_cached_key(|Visit { key, .. }| (key.kind(), fleet.status(key).health, key.clone()));
            for same_kind in children.chunk_by(|a, b| a.key.kind() == b.key.kind()) {
                for Visit { key, is_owned } in same_kind.iter().take(max_children) {
                    queue.push_back((nodes.len(), Visit { key: key.clone(), is_owned: *is_owned }));
                    nodes.push((parent, Self::object(fleet, key)));
                }
                if same_kind.len() > max_children {
                    let title = format!("… and {} more", same_kind.len() - max_children);
                    nodes.push((parent, Self::leaf(title, ObjectStatus::new(Health::Unknown, "", ""))));
                }
            }
            nodes.extend(unresolved.into_iter().map(|leaf| (parent, leaf)));
        }
        // Attach nodes to their parents, from the end of the list. A node is listed after its parent, so the last one
        // has already received all of its children, in reverse order.
        loop {
            let (parent, mut node) = nodes.remove(nodes.len() - 1);
            node.children.reverse();
            match nodes.get_mut(parent) {
                Some((_, parent)) => parent.children.push(node),
                None => return node,
            }
        }
    }

    fn object(fleet: &Fleet, key: &Key) -> Self {
        Self { object: Some(key.into()), ..Self::leaf(title(key), fleet.status(key)) }
    }

    fn leaf(title: String, status: ObjectStatus) -> Self {
        Self { object: None, title, status, children: vec![] }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, branch: &str, indent: &str) -> fmt::Result {
        let status = match self.status.health {
            Health::Fine => format!("✔ {}", self.status.phase),
            Health::Waiting => format!("◎ {}", self.status.summary()),
            Health::Stuck => format!("✗ {}", self.status.summary()),
            Health::Unknown => self.status.summary(),
        };
        let line = format!("{branch}{}  {}", self.title, berth_terminal::cut(&status, 120));
        writeln!(f, "{}", berth_terminal::cell(line.trim_end()))?;
        for (index, child) in self.children.iter().enumerate() {
            let (branch, line) =
                if index + 1 == self.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            child.write(f, &format!("{indent}{branch}"), &format!("{indent}{line}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, "", "")
    }
}

/// The objects that this one refers to, and a leaf for each reference that cannot be resolved.
fn referenced(fleet: &Fleet, Visit { key, is_owned }: &Visit) -> (Vec<Visit>, Vec<Tree>) {
    let (mut found, mut unresolved) = (Vec::new(), Vec::new());
    for reference in fleet.graph.get(key).map(references).unwrap_or_default() {
        let is_tenant = matches!(reference.target, Target::Tenant(_));
        if !is_owned && (is_tenant || reference.tie == Dependency::Mentions) {
            continue;
        }
        match (fleet.graph.resolve(&reference.target), &reference.target) {
            (Resolved::Found(other), _) if !is_listed(other) => {}
            (Resolved::Found(other), _) => {
                let is_owned = *is_owned && (is_tenant || is_exclusive_to(key, other));
                found.push(Visit { key: other.key().clone(), is_owned });
            }
            (_, Target::Named(worker)) if worker.kind() == Kind::Worker => {
                found.push(Visit { key: worker.clone(), is_owned: false });
            }
            (Resolved::Missing, target) => {
                let status = ObjectStatus::new(Health::Stuck, "Missing", format!("{} names it", reference.field));
                unresolved.push(Tree::leaf(target.to_string(), status));
            }
            (Resolved::Unknown, target) => {
                let status = ObjectStatus::new(Health::Unknown, "Unknown", "its plane is not synced");
                unresolved.push(Tree::leaf(target.to_string(), status));
            }
        }
    }
    (found, unresolved)
}

/// Whether `other`, which `key` refers to, belongs to `key` alone: it is the AccessRequest of an Access, or the Cluster
/// of a ClusterRequest that is its only tenant.
fn is_exclusive_to(key: &Key, other: &Any) -> bool {
    match other {
        Any::Cluster(cluster) => key.kind() == Kind::ClusterRequest && cluster.tenants().nth(1).is_none(),
        Any::AccessRequest(_) => true,
        _ => false,
    }
}

/// The objects that refer to this one.
fn referrers(fleet: &Fleet, Visit { key, is_owned }: &Visit) -> Vec<Visit> {
    if !is_owned {
        return vec![];
    }
    // An Access refers to both its cluster and its request. It is shown under the request, if that still exists.
    let belongs_under_request = |other: &Any| match other {
        Any::Access(access) if key.kind() == Kind::Cluster => {
            access.request_key().is_some_and(|request| fleet.graph.get(&request).is_some())
        }
        _ => false,
    };
    let others = fleet.graph.referrers(key).into_iter().filter(|other| !belongs_under_request(other)).map(Any::key);
    others.map(|other| Visit { key: other.clone(), is_owned: other.kind() != Kind::SchedulerConfig }).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{fleet, key};

    #[test]
    fn children_keep_their_order_and_the_rest_are_counted() {
        let account = key("platform", Kind::Account, "shop");
        let quota = |name| (key("platform", Kind::AccountQuota, name), json!({"spec": {"account": "shop"}}));
        let fleet = fleet([(account.clone(), json!({})), quota("a"), quota("b"), quota("c")]);
        let lines = [
            "Account shop  ◎ no status yet",
            "├─ AccountQuota a  ◎ no status yet",
            "├─ AccountQuota b  ◎ no status yet",
            "└─ … and 1 more",
        ];
        assert_eq!(Tree::of(&fleet, &account, 2).to_string().lines().collect::<Vec<_>>(), lines);
    }
}
