//! `berth events`: the audit log and the objects' conditions, in one timeline.

use std::{collections::HashMap, time::Duration};

use berth_model::{Key, Kind, Time, audit::Entry};
use chrono::Utc;
use serde_json::json;

use super::{
    fleet::{Fleet, identify, is_listed, kind_name},
    select::{self, Scope, Sort, Wanted},
    source::Caveats,
    standing::{Health, Standing},
    table::age,
};
use crate::ui::{self, Grid, Output};
use berth_install::Home;

/// Show what has happened lately in all planes: decisions, and changes of state
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth events --watch
  berth events --for clusterrequest/mine
  berth events --types warning --since 24h -o json")]
pub struct Events {
    /// Only this object, as KIND/NAME. It may be gone
    #[arg(long = "for", value_name = "KIND/NAME")]
    object: Option<String>,
    /// Only these types
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    types: Vec<Type>,
    /// How far to look back. What is still stuck is always shown
    #[arg(long, default_value = "1h", value_parser = ui::parse_duration)]
    since: Duration,
    /// Go on with new events
    #[arg(short, long)]
    watch: bool,
    /// The form of the list. JSON is one line for each event
    #[arg(short, long, default_value = "text")]
    output: Output,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Type {
    Normal,
    Warning,
}

struct Event {
    time: Time,
    sort: Type,
    reason: String,
    key: Key,
    message: String,
}

/// The services stamp their entries themselves, so one may arrive after a later one.
const OVERLAP: Duration = Duration::from_secs(10);

impl Events {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let wanted = self.object.as_ref().map(|word| select::parse_one(std::slice::from_ref(word))).transpose()?;
        let kinds = wanted.as_ref().and_then(|wanted| select::kinds_for(std::slice::from_ref(wanted)));
        let (mut source, mut fleet) = self.scope.source.open(home, kinds).await?;
        self.scope.check(&fleet)?;
        let (mut caveats, mut grid) = (Caveats::default(), Grid::default());
        let (mut standings, mut logged) = (HashMap::new(), HashMap::<String, Time>::new());
        let (mut since, mut is_first) = (Utc::now() - self.since, true);
        loop {
            caveats.say(&fleet, self.scope.plane.as_ref());
            let now = Utc::now();
            let mut events = transitions(&fleet, &mut standings, (!is_first).then_some(now));
            events.retain(|event| event.time >= since || event.sort == Type::Warning);
            match source.bus.read_audit(Some(since), |_| true).await {
                Ok(entries) => {
                    let is_new = |entry: &Entry| logged.insert(json!(entry).to_string(), entry.time).is_none();
                    events.extend(entries.into_iter().filter(is_new).filter_map(decision));
                    since = since.max(now - OVERLAP);
                    logged.retain(|_, time| *time >= since);
                }
                Err(error) if is_first => return Err(error),
                // The caveats say that the bus is away, and the next read starts from the same time.
                Err(_) => {}
            }
            events.retain(|event| self.wants(event, wanted.as_ref()));
            events.sort_by_key(|event| event.time);
            if events.is_empty() && !self.watch {
                ui::done("no events were found");
                return Ok(());
            }
            if !ui::stream(self.render(events, &mut grid, is_first))? || !self.watch {
                return Ok(());
            }
            is_first = false;
            tokio::time::sleep(Duration::from_millis(300)).await;
            source.next().await.tell(&mut fleet);
        }
    }

    fn wants(&self, Event { key, sort, .. }: &Event, wanted: Option<&Wanted>) -> bool {
        (self.types.is_empty() || self.types.contains(sort))
            && self.scope.plane.as_ref().is_none_or(|plane| plane == key.plane())
            && self.scope.namespace.as_deref().is_none_or(|namespace| namespace == key.namespace())
            && wanted.is_none_or(|wanted| {
                [Sort::All, Sort::Of(key.kind())].contains(&wanted.sort)
                    && wanted.is_called(key.namespace(), key.name())
            })
    }

    fn render(&self, events: Vec<Event>, grid: &mut Grid, is_first: bool) -> String {
        if self.output == Output::Json {
            let line = |Event { time, sort, reason, key, message }| {
                let sort = format!("{sort:?}");
                json!({"time": time, "type": sort, "reason": reason, "object": identify(&key), "message": message})
            };
            return events.into_iter().map(|event| format!("{}\n", line(event))).collect();
        }
        let header = ["AGE", "TYPE", "REASON", "PLANE", "NAMESPACE", "OBJECT", "MESSAGE"].map(String::from);
        let rows = events.into_iter().map(|Event { time, sort, reason, key, message }| {
            let object = format!("{}/{}", kind_name(key.kind()).to_ascii_lowercase(), key.name());
            let (age, sort) = (age(Utc::now() - time), format!("{sort:?}"));
            [age, sort, reason, key.plane().to_string(), key.namespace().into(), object, message].map(ui::cell)
        });
        grid.lines(is_first.then_some(header).into_iter().chain(rows).map(Vec::from).collect())
    }
}

/// The objects whose standing differs from the one that was last seen. Without `now`, their conditions give the time.
fn transitions(fleet: &Fleet, seen: &mut HashMap<Key, Standing>, now: Option<Time>) -> Vec<Event> {
    let mut events = Vec::new();
    seen.retain(|key, _| {
        let is_gone = fleet.graph.get(key).is_none();
        events.extend(now.filter(|_| is_gone).map(|time| Event {
            time,
            sort: Type::Normal,
            reason: "Deleted".into(),
            key: key.clone(),
            message: "it is gone".into(),
        }));
        !is_gone
    });
    for object in fleet.graph.objects().filter(|object| is_listed(object)) {
        let (key, standing) = (object.key(), Standing::of(object));
        let old = seen.insert(key.clone(), standing.clone());
        let is_news =
            old.is_none_or(|old| (old.phase, old.message) != (standing.phase.clone(), standing.message.clone()));
        let is_stuck = standing.health == Health::Stuck;
        let time = now.or(standing.since).or(is_stuck.then(Utc::now));
        if let Some(time) = time.filter(|_| is_news && !standing.phase.is_empty()) {
            let Standing { phase, reason, message, .. } = standing;
            let sort = if is_stuck { Type::Warning } else { Type::Normal };
            let reason = if reason.is_empty() { phase } else { reason };
            events.push(Event { time, sort, reason, key: key.clone(), message });
        }
    }
    events
}

fn decision(entry: Entry) -> Option<Event> {
    let kind = Kind::named(&entry.kind)?;
    // A grant is better known by its request.
    let request = entry.request.filter(|_| kind == Kind::Access).and_then(|request| request.key(Kind::AccessRequest));
    let key = request.or_else(|| Key::new(&entry.plane.parse().ok()?, kind, &entry.namespace, &entry.name).ok())?;
    let mut letters = entry.action.chars();
    let reason = letters.next()?.to_uppercase().chain(letters).collect();
    let sort = if entry.action == "denied" { Type::Warning } else { Type::Normal };
    Some(Event { time: entry.time, sort, reason, key, message: format!("{}: {}", entry.actor, entry.cause) })
}
