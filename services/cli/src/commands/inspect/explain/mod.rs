//! `berth explain`: follows references from an object to the one that has to change, and says how.

mod causes;
mod deletion;
mod said;

use berth_model::{
    Any, DnsLabel, Key, Kind,
    kinds::{ClusterSpec, phase},
};
use serde_json::{Value, json};

use super::{
    fleet::{Fleet, address, identify, title},
    select::{self, Scope},
    standing::Health,
};
use crate::ui::{self, Output};
use berth_install::Home;

/// How many entries of a list are shown.
const MOST: usize = 10;

/// Say why an object is as it is: the root cause, and the remedy
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth explain clusterrequest/mine\n  berth explain cluster/prod-eu -o json")]
pub struct Explain {
    /// The object
    #[arg(required = true, num_args = 1..=2, value_name = "KIND/NAME")]
    words: Vec<String>,
    /// The form of the explanation
    #[arg(short, long, default_value = "text")]
    output: Output,
    #[command(flatten)]
    scope: Scope,
}

impl Explain {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let wanted = select::parse_one(&self.words)?;
        let (_, mut fleet) = self.scope.source.open(home, None).await?;
        let key = self.scope.find_one(&fleet, &wanted);
        // Hearing the heartbeats takes a second, which only trouble is worth.
        if !key.as_ref().is_ok_and(|key| fleet.standing(key).health == Health::Fine && key.kind() != Kind::Cluster) {
            self.scope.source.listen(home).await.call(&mut fleet).await;
        }
        let explanation = Explanation::of(&fleet, &self.scope.find_one(&fleet, &wanted)?);
        ui::data(match self.output {
            Output::Json => format!("{:#}", explanation.json(&fleet)),
            Output::Text => explanation.text(&fleet),
        })
    }
}

/// What is wrong, and what to do about it.
pub struct Root {
    pub cause: String,
    pub remedy: String,
}

/// What one object shows.
enum Finding {
    Fine,
    /// It waits for this other object.
    See(Key),
    Root(Root),
}

fn root(cause: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding::Root(Root { cause: cause.into(), remedy: remedy.into() })
}

/// The objects from this one to the root cause, which is `None` if nothing is wrong.
pub fn trace(fleet: &Fleet, key: &Key) -> (Vec<Key>, Option<Root>) {
    let mut chain = vec![key.clone()];
    loop {
        let key = &chain[chain.len() - 1];
        let mut finding = examine(fleet, key);
        if matches!(&finding, Finding::See(next) if chain.contains(next)) {
            finding = said::own_words(fleet, key);
        }
        match finding {
            Finding::See(next) => chain.push(next),
            Finding::Root(root) => return (chain, Some(root)),
            Finding::Fine if chain.len() == 1 => return (chain, None),
            // What it waits for is well again, so its own status is all that there is to go by.
            Finding::Fine => {
                chain.pop();
                let Finding::Root(root) = said::own_words(fleet, &chain[chain.len() - 1]) else { return (chain, None) };
                return (chain, Some(root));
            }
        }
    }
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
        None if key.kind() == Kind::Worker && fleet.standing(key).health == Health::Stuck => root(
            format!("the worker {} sends no heartbeats", key.name()),
            "Start it with `berth up`. Another worker of its group takes over the clusters that are not bound to its host",
        ),
        None => Finding::Fine,
        Some(object) if object.meta().is_deleting() => deletion::examine(fleet, object),
        Some(object) => causes::examine(fleet, object),
    }
}

fn outage(fleet: &Fleet, plane: &DnsLabel) -> Option<Finding> {
    Some(root(
        format!(
            "plane {plane} is not synced, so nothing is decided for it and its state may be old: {}",
            fleet.outage(plane)?
        ),
        "Start its watcher or its API server: `berth up` starts what is stopped, and `berth doctor` checks the rest",
    ))
}

fn orphaned(key: &Key, cause: &str) -> Finding {
    let named = address(key);
    root(
        format!("{} is an orphan: {cause}", title(key)),
        format!("Keep it with `berth adopt {named}`, or remove it with `berth destroy {named}`"),
    )
}

pub struct Explanation {
    chain: Vec<Key>,
    root: Option<Root>,
    /// Headings, each with its lines.
    details: Vec<(&'static str, &'static str, Vec<String>)>,
}

impl Explanation {
    pub fn of(fleet: &Fleet, key: &Key) -> Self {
        let (chain, root) = trace(fleet, key);
        let objects = || chain.iter().filter_map(|key| fleet.graph.get(key));
        let dangling = objects().flat_map(|object| {
            let lost = fleet.graph.dangling(object).into_iter();
            lost.map(|to| format!("{}: {} names the {}, which is missing", title(object.key()), to.field, to.target))
        });
        let blockers = objects().filter(|object| object.meta().is_deleting());
        let details = vec![
            ("passedOver", "Passed over", objects().flat_map(|object| passed_over(fleet, object)).collect()),
            ("blockers", "Deletion waits for", blockers.flat_map(|object| deletion::blockers(fleet, object)).collect()),
            ("dangling", "Dangling references", dangling.collect()),
        ];
        Self { chain, root, details }
    }

    /// With at most [`MOST`] lines in each list.
    fn details(&self) -> impl Iterator<Item = (&str, &str, Vec<String>)> {
        self.details.iter().map(|(field, heading, lines)| {
            let more = (lines.len() > MOST).then(|| format!("… and {} more", lines.len() - MOST));
            (*field, *heading, lines.iter().take(MOST).cloned().chain(more).collect())
        })
    }

    pub fn json(&self, fleet: &Fleet) -> Value {
        let step = |key| json!({"object": identify(key), "title": title(key), "state": fleet.standing(key)});
        let (cause, remedy) = self.root.as_ref().map(|root| (&root.cause, &root.remedy)).unzip();
        let mut all =
            json!({"chain": self.chain.iter().map(step).collect::<Value>(), "cause": cause, "remedy": remedy});
        self.details().for_each(|(field, _, lines)| all[field] = json!(lines));
        all
    }

    fn text(&self, fleet: &Fleet) -> String {
        let step = |(depth, key): (usize, &Key)| {
            let branch = if depth == 0 { String::new() } else { format!("{}└─ ", "   ".repeat(depth - 1)) };
            format!("{branch}{}  {}", title(key), fleet.standing(key).summary())
        };
        let mut lines: Vec<String> = self.chain.iter().enumerate().map(step).collect();
        for (_, heading, details) in self.details().filter(|(.., details)| !details.is_empty()) {
            lines.extend([String::new(), format!("{heading}:")]);
            lines.extend(details.iter().map(|detail| format!("  {detail}")));
        }
        lines.push(String::new());
        match &self.root {
            Some(Root { cause, remedy }) => lines.extend([format!("Cause:  {cause}"), format!("Remedy: {remedy}")]),
            None => lines.push("Nothing holds it up.".into()),
        }
        lines.iter().map(|line| ui::cell(line.trim_end()) + "\n").collect()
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
