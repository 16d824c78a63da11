//! `berth get`.

use std::collections::BTreeMap;

use anyhow::ensure;
use berth_client::Client;
use berth_inspect::{
    SyncWarnings,
    list::{self, Item, List, Watch, WatchEvent},
    select::{ResourceArg, ResourceType, Selection},
    table::Columns,
};
use berth_install::{StateFolder, compose::bus::read_context};
use berth_kube::ObjectExt;
use berth_model::{Kind, Selector, manifest};
use chrono::Utc;
use serde_json::to_value;

use super::{
    args::ScopeArgs,
    own::{self, UserArgs, View},
};
use crate::ui::{self, Grid};

/// List objects. The admin sees those of all planes, and a user sees their own
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth get clusters
  berth get cr,ar -n payments -l team=ci -o wide
  berth get clusterrequest/mine -o yaml
  berth get spaces --watch
  berth get orphans")]
pub struct Get {
    /// KIND[,KIND…] [NAME…], or KIND/NAME…. Also spaces, purposes, planes, workers, orphans and all
    #[arg(required = true, value_name = "KIND")]
    words: Vec<String>,
    /// Only objects with these labels, such as a=b,c!=d,e in (f,g)
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// The form of the list. JSON and YAML have the objects under "items"
    #[arg(short, long, default_value = "text")]
    output: Format,
    /// Keep printing each change. JSON is then one {"type", "object"} on each line
    #[arg(short, long)]
    watch: bool,
    /// Leave out the table's first line
    #[arg(long)]
    no_headers: bool,
    /// Add a column with the labels
    #[arg(long)]
    show_labels: bool,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    own: UserArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Wide,
    Json,
    Yaml,
    Name,
}

impl Get {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let client = self.own.connect(state, &self.scope).await?;
        ensure!(
            client.is_none() || !self.watch,
            "only the admin can watch here. Use `kubectl get --watch`, or subscribe to berth.change.<plane>.<user>"
        );
        match (View::named(&self.words[0]), &client) {
            (Some(view), Some(client)) => return self.print_view(view, client).await,
            (Some(view @ View::Purposes), None) => {
                let context = read_context(&self.scope.source.bus.clone().unwrap_or_else(|| state.bus_context()))?;
                return self.print_view(view, &Client::connect_bus(&context, None).await?).await;
            }
            _ => {}
        }
        let args = ResourceArg::parse_all(&self.words)?;
        let selection = Selection { args, scope: self.scope.to_scope(), selector: self.selector.clone() };
        if let Some(client) = client {
            let fleet = own::fleet(&client, selection.kinds_to_read()).await?;
            return self.print_list(List::of(&fleet, &selection, vec![]), selection.has_several_types());
        }
        let (mut source, mut fleet) = self.scope.source.open(state, selection.kinds_to_read()).await?;
        selection.scope.check(&fleet)?;
        if selection.includes(ResourceType::Kind(Kind::Worker)) {
            source.track_heartbeats(state, &mut fleet).await;
        }
        let mut warnings = SyncWarnings::default();
        warnings.report(&fleet, self.scope.plane.as_ref());
        let unmanaged = unmanaged_clusters(state, &selection).await;
        if !self.watch {
            return self.print_list(List::of(&fleet, &selection, unmanaged), selection.has_several_types());
        }
        let (mut watch, mut grids) = (Watch::new(unmanaged), BTreeMap::new());
        while ui::stream(self.render_events(&watch.events(&fleet, &selection), &mut grids)?)? {
            while !source.next().await.apply_to(&mut fleet) {}
            warnings.report(&fleet, self.scope.plane.as_ref());
        }
        Ok(())
    }

    async fn print_view(&self, view: View, client: &Client) -> anyhow::Result<()> {
        let mut items = view.list(client, &self.words[1..]).await?;
        if let Some(selector) = &self.selector {
            items.retain(|item| selector.matches(&item.object_meta().labels.unwrap_or_default()));
        }
        let list = serde_json::to_value(List::new(items.clone()))?;
        ui::data(match self.output {
            Format::Json => format!("{list:#}"),
            Format::Yaml => manifest::to_yaml(&list),
            Format::Name => view.table(&items)[1..].iter().map(|row| format!("{}\n", row[0])).collect(),
            Format::Text | Format::Wide => Grid::default().lines(view.table(&items).split_off(self.no_headers.into())),
        })
    }

    fn print_list(&self, list: List, has_several_types: bool) -> anyhow::Result<()> {
        let table = |items: &[Item]| {
            let (columns, now) = (self.columns(items[0].table), Utc::now());
            let rows = items.iter().map(|item| columns.row(&item.object, now));
            // Nothing else in a table says which kind it lists.
            let has_title = has_several_types && !self.no_headers;
            let title = if has_title { format!("# {}\n", items[0].table.plural()) } else { String::new() };
            title + &Grid::default().lines(self.header(&columns).into_iter().chain(rows).collect())
        };
        match self.output {
            _ if list.items.is_empty() && list.not_found.is_some() => {}
            Format::Json => ui::data(format!("{:#}", to_value(&list)?))?,
            Format::Yaml => ui::data(manifest::to_yaml(&to_value(&list)?))?,
            _ if list.items.is_empty() => ui::done("nothing was found"),
            Format::Name => ui::data(list.items.iter().map(name_line).collect::<String>())?,
            Format::Text | Format::Wide => {
                ui::data(list.items.chunk_by(|a, b| a.table == b.table).map(table).collect::<Vec<_>>().join("\n"))?;
            }
        }
        list.not_found.map_or(Ok(()), Err)
    }

    /// Formats the events of `--watch`. `grids` keeps the column widths of each table between calls, and shows which
    /// tables already have their header printed.
    fn render_events(&self, events: &[WatchEvent], grids: &mut BTreeMap<ResourceType, Grid>) -> anyhow::Result<String> {
        let table = |events: &[WatchEvent]| {
            let (table, now) = (events[0].item.table, Utc::now());
            let columns = self.columns(table);
            let header = self.header(&columns).filter(|_| !grids.contains_key(&table));
            let rows = events.iter().map(|event| (event.change, columns.row(&event.item.object, now)));
            let rows = header.map(|header| ("EVENT", header)).into_iter().chain(rows);
            let rows = rows.map(|(change, row)| [vec![format!("{change:8}")], row].concat());
            grids.entry(table).or_default().lines(rows.collect())
        };
        let documents = events.iter().map(to_value);
        match self.output {
            Format::Json => documents.map(|event| Ok(format!("{}\n", event?))).collect(),
            Format::Yaml => documents.map(|event| Ok(format!("---\n{}", manifest::to_yaml(&event?)))).collect(),
            Format::Name => Ok(events.iter().map(|event| name_line(&event.item)).collect()),
            Format::Text | Format::Wide => {
                Ok(events.chunk_by(|a, b| a.item.table == b.item.table).map(table).collect())
            }
        }
    }

    fn columns(&self, table: ResourceType) -> Columns {
        Columns::of(table, self.output == Format::Wide, self.show_labels)
    }

    fn header(&self, columns: &Columns) -> Option<Vec<String>> {
        (!self.no_headers).then(|| columns.header())
    }
}

fn name_line(item: &Item) -> String {
    ui::cell(item.object.kind_and_name()) + "\n"
}

/// Lists the real clusters and the namespaces that no object in any plane manages. The bus has no record of them, so
/// this command searches for them from this host.
async fn unmanaged_clusters(state: &StateFolder, selection: &Selection) -> Vec<Item> {
    if !list::includes_unmanaged(selection) {
        return vec![];
    }
    let clusters = berth_recover::unmanaged::list(state).await.unwrap_or_else(|error| {
        ui::waiting(format!("unmanaged clusters and stray namespaces are not listed: {error:#}"));
        vec![]
    });
    list::unmanaged_items(selection, clusters)
}
