//! `berth tree`: what an object rests on, and what rests on it.

use std::collections::{HashSet, VecDeque};

use berth_model::{
    Any, Key, Kind,
    references::{Resolved, Target, Tie, references},
};
use serde_json::{Value, json};

use super::{
    fleet::{Fleet, identify, is_listed, title},
    select::{self, Scope},
    source::Caveats,
    standing::{Health, Standing},
};
use crate::ui::{self, Output};
use berth_install::Home;

/// How many children of one kind are shown, the troubled ones first.
pub const MOST_CHILDREN: usize = 20;

/// Show an object with its request, cluster, profile, worker, grants and spaces
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth tree clusterrequest/mine\n  berth tree account/payments --all -o json")]
pub struct Tree {
    /// The object
    #[arg(required = true, num_args = 1..=2, value_name = "KIND/NAME")]
    words: Vec<String>,
    /// Show more than 20 children of one kind
    #[arg(long)]
    all: bool,
    /// The form of the tree
    #[arg(short, long, default_value = "text")]
    output: Output,
    #[command(flatten)]
    scope: Scope,
}

impl Tree {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let wanted = select::parse_one(&self.words)?;
        let (_, mut fleet) = self.scope.source.open(home, None).await?;
        self.scope.source.listen(home).await.call(&mut fleet).await;
        Caveats::default().say(&fleet, None);
        let root = self.scope.find_one(&fleet, &wanted)?;
        let nodes = Nodes::grow(&fleet, &root, if self.all { usize::MAX } else { MOST_CHILDREN });
        ui::data(match self.output {
            Output::Json => format!("{:#}", nodes.json(0)),
            Output::Text => nodes.text(0, "", ""),
        })
    }
}

struct Node {
    /// `None` for what is missing, unknown or left out.
    key: Option<Key>,
    title: String,
    standing: Standing,
    children: Vec<usize>,
}

/// A tree whose root is the first.
pub struct Nodes(Vec<Node>);

impl Nodes {
    /// Breadth first, so that each object appears once, as close to the root as it can.
    ///
    /// Only what is the root's own (`is_own`) is followed both ways. From anything else, such as a profile or a
    /// cluster that has other tenants, that would reach the whole fleet.
    pub fn grow(fleet: &Fleet, root: &Key, most: usize) -> Self {
        let mut nodes = Self(vec![node(fleet, root)]);
        let (mut seen, mut queue) = (HashSet::from([root.clone()]), VecDeque::from([(0, root.clone(), true)]));
        while let Some((parent, key, is_own)) = queue.pop_front() {
            let (mut next, mut leaves) = (Vec::new(), Vec::new());
            for reference in fleet.graph.get(&key).map(references).unwrap_or_default() {
                let is_tenant = matches!(reference.target, Target::Tenant(_));
                if !is_own && (is_tenant || reference.tie == Tie::Mentions) {
                    continue;
                }
                match (fleet.graph.resolve(&reference.target), &reference.target) {
                    (Resolved::Found(other), _) if !is_listed(other) => {}
                    (Resolved::Found(other), _) => {
                        next.push((other.key().clone(), is_own && (is_tenant || is_held(&key, other))));
                    }
                    (_, Target::Named(worker)) if worker.kind() == Kind::Worker => next.push((worker.clone(), false)),
                    (Resolved::Missing, target) => {
                        let message = format!("{} names it", reference.field);
                        leaves.push(leaf(target.to_string(), Standing::new(Health::Stuck, "Missing", message)));
                    }
                    (Resolved::Unknown, target) => {
                        let standing = Standing::new(Health::Unknown, "Unknown", "its plane is not synced");
                        leaves.push(leaf(target.to_string(), standing));
                    }
                }
            }
            // A grant is shown under its request, where the tree has that.
            let referrers = if is_own { fleet.graph.referrers(&key) } else { vec![] };
            let is_below = |other: &Any| match other {
                Any::Access(access) if key.kind() == Kind::Cluster => {
                    access.request_key().is_some_and(|request| fleet.graph.get(&request).is_some())
                }
                _ => false,
            };
            let referrers = referrers.into_iter().filter(|other| !is_below(other));
            next.extend(referrers.map(|other| (other.key().clone(), other.key().kind() != Kind::SchedulerConfig)));
            next.retain(|(key, _)| seen.insert(key.clone()));
            next.sort_by_cached_key(|(key, _)| (key.kind(), fleet.standing(key).health, key.clone()));
            for alike in next.chunk_by(|a, b| a.0.kind() == b.0.kind()) {
                for (key, is_own) in alike.iter().take(most) {
                    queue.push_back((nodes.add(parent, node(fleet, key)), key.clone(), *is_own));
                }
                if alike.len() > most {
                    let title = format!("… and {} more", alike.len() - most);
                    nodes.add(parent, leaf(title, Standing::new(Health::Unknown, "", "")));
                }
            }
            leaves.into_iter().for_each(|leaf| _ = nodes.add(parent, leaf));
        }
        nodes
    }

    fn add(&mut self, parent: usize, node: Node) -> usize {
        let index = self.0.len();
        self.0.push(node);
        self.0[parent].children.push(index);
        index
    }

    pub fn json(&self, index: usize) -> Value {
        let Node { key, title, standing, children } = &self.0[index];
        let children: Vec<Value> = children.iter().map(|child| self.json(*child)).collect();
        json!({"object": key.as_ref().map(identify), "title": title, "state": standing, "children": children})
    }

    fn text(&self, index: usize, branch: &str, indent: &str) -> String {
        let Node { title, standing, children, .. } = &self.0[index];
        let state = match standing.health {
            Health::Fine => format!("✔ {}", standing.phase),
            Health::Waiting => format!("◎ {}", standing.summary()),
            Health::Stuck => format!("✗ {}", standing.summary()),
            Health::Unknown => standing.summary(),
        };
        let mut text = format!("{branch}{title}  {}", ui::cut(&state, 120));
        text = ui::cell(text.trim_end()) + "\n";
        for (number, child) in children.iter().enumerate() {
            let (branch, line) = if number + 1 == children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            text += &self.text(*child, &format!("{indent}{branch}"), &format!("{indent}{line}"));
        }
        text
    }
}

/// Whether what `key` names is as good as its own: a grant's request, or a cluster with this one tenant.
fn is_held(key: &Key, named: &Any) -> bool {
    match named {
        Any::Cluster(cluster) => key.kind() == Kind::ClusterRequest && cluster.tenants().nth(1).is_none(),
        Any::AccessRequest(_) => true,
        _ => false,
    }
}

fn node(fleet: &Fleet, key: &Key) -> Node {
    Node { key: Some(key.clone()), title: title(key), standing: fleet.standing(key), children: vec![] }
}

fn leaf(title: String, standing: Standing) -> Node {
    Node { key: None, title, standing, children: vec![] }
}
