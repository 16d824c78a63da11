//! `berth events`.

use std::time::Duration;

use berth_inspect::{
    SyncWarnings,
    events::{Event, EventType, Filter, Timeline},
    names::kind_and_name,
    select::ResourceArg,
    table::age,
};
use berth_install::StateFolder;
use chrono::Utc;

use super::args::ScopeArgs;
use crate::ui::{self, Grid, Output};

/// Show what has happened lately in all planes: decisions, and changes of state
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth events --watch
  berth events --for clusterrequest/mine
  berth events --types warning --since 24h -o json")]
pub struct Events {
    /// Only this object, as KIND/NAME. It need not exist any more
    #[arg(long = "for", value_name = "KIND/NAME")]
    object: Option<String>,
    /// Only these types
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    types: Vec<Type>,
    /// How far to look back. Objects that are still stuck are always shown
    #[arg(long, default_value = "1h", value_parser = ui::parse_duration)]
    since: Duration,
    /// Keep printing new events
    #[arg(short, long)]
    watch: bool,
    /// The form of the list. JSON is one line for each event
    #[arg(short, long, default_value = "text")]
    output: Output,
    #[command(flatten)]
    scope: ScopeArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Type {
    Normal,
    Warning,
}

impl Events {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let object = self.object.as_deref().map(ResourceArg::parse).transpose()?;
        let kinds = object.as_ref().and_then(ResourceArg::kind_to_read).map(|kind| vec![kind]);
        let types = self.types.iter().map(|given| match given {
            Type::Normal => EventType::Normal,
            Type::Warning => EventType::Warning,
        });
        let filter = Filter { types: types.collect(), scope: self.scope.to_scope(), object };
        let (mut source, mut fleet) = self.scope.source.open(state, kinds).await?;
        filter.scope.check(&fleet)?;
        let (mut warnings, mut grid) = (SyncWarnings::default(), Grid::default());
        let (mut timeline, mut with_header) = (Timeline::since(Utc::now() - self.since), true);
        loop {
            warnings.report(&fleet, self.scope.plane.as_ref());
            let events = timeline.read(&source, &fleet, &filter).await?;
            if events.is_empty() && !self.watch {
                ui::done("no events were found");
                return Ok(());
            }
            if !ui::stream(self.render(events, &mut grid, with_header)?)? || !self.watch {
                return Ok(());
            }
            with_header = false;
            tokio::time::sleep(Duration::from_millis(300)).await;
            source.next().await.apply_to(&mut fleet);
        }
    }

    fn render(&self, events: Vec<Event>, grid: &mut Grid, with_header: bool) -> anyhow::Result<String> {
        if self.output == Output::Json {
            return events.iter().map(|event| Ok(format!("{}\n", serde_json::to_value(event)?))).collect();
        }
        let header = ["AGE", "TYPE", "REASON", "PLANE", "NAMESPACE", "OBJECT", "MESSAGE"].map(String::from);
        let rows = events.into_iter().map(|Event { time, event_type, reason, key, message }| {
            let (age, event_type, object) = (age(Utc::now() - time), format!("{event_type:?}"), kind_and_name(&key));
            [age, event_type, reason, key.plane().to_string(), key.namespace().into(), object, message].map(ui::cell)
        });
        Ok(grid.lines(with_header.then_some(header).into_iter().chain(rows).map(Vec::from).collect()))
    }
}
