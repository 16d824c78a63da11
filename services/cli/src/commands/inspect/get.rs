//! `berth get`.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::{Key, Kind, Selector, manifest};
use chrono::Utc;
use serde_json::{Value, json};

use super::{
    fleet::Fleet,
    select::{self, Scope, Sort, Wanted},
    shown::ORPHANED,
    source::Caveats,
    standing::Standing,
    table::Columns,
};
use crate::ui::{self, Grid};
use berth_install::Home;

/// List objects across all planes
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth get clusters
  berth get cr,ar -n payments -l team=ci -o wide
  berth get clusterrequest/mine -o yaml
  berth get spaces --watch
  berth get orphans")]
pub struct Get {
    /// KIND[,KIND…] [NAME…], or KIND/NAME…. Also spaces, planes, workers, orphans and all
    #[arg(required = true, value_name = "KIND")]
    words: Vec<String>,
    /// Only objects with these labels, such as a=b,c!=d,e in (f,g)
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// The form of the list. JSON and YAML have the objects under "items"
    #[arg(short, long, default_value = "text")]
    output: Form,
    /// Go on with each change. JSON is then one {"type", "object"} on each line
    #[arg(short, long)]
    watch: bool,
    /// Leave out the table's first line
    #[arg(long)]
    no_headers: bool,
    /// Add a column with the labels
    #[arg(long)]
    show_labels: bool,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Form {
    Text,
    Wide,
    Json,
    Yaml,
    Name,
}

/// An object's place in the output: its table, and its key.
type Place = (Sort, Key);

impl Get {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let wanted = select::parse(&self.words)?;
        let (mut source, mut fleet) = self.scope.source.open(home, select::kinds_for(&wanted)).await?;
        self.scope.check(&fleet)?;
        let mut listener = None;
        if wanted.iter().any(|wanted| wanted.sort == Sort::Of(Kind::Worker)) {
            listener.insert(self.scope.source.listen(home).await).call(&mut fleet).await;
        }
        let mut caveats = Caveats::default();
        caveats.say(&fleet, self.scope.plane.as_ref());
        let strays = self.strays(home, &wanted).await;
        if !self.watch {
            return self.list(&fleet, &wanted, strays);
        }

        let (mut seen, mut grids) = (BTreeMap::<Place, ((String, Standing), Value)>::new(), BTreeMap::new());
        let mut events: Vec<_> = strays.into_iter().map(|stray| (Sort::Orphans, "ADDED", stray)).collect();
        loop {
            let places = self.places(&fleet, &wanted);
            let gone = seen.extract_if(.., |place, _| !places.contains(place));
            events.extend(gone.map(|((sort, _), (_, object))| (sort, "DELETED", object)));
            for place in places {
                let version = fleet.graph.get(&place.1).map(|object| object.meta().resource_version.clone());
                let state = (version.unwrap_or_default(), fleet.standing(&place.1));
                let old = seen.get(&place).map(|(old, _)| old);
                if old != Some(&state) || place.1.kind() == Kind::Worker && seen[&place].1 != item(&fleet, &place) {
                    let object = item(&fleet, &place);
                    events.push((place.0, if old.is_some() { "MODIFIED" } else { "ADDED" }, object.clone()));
                    seen.insert(place, (state, object));
                }
            }
            if !ui::stream(self.render_events(std::mem::take(&mut events), &mut grids))? {
                return Ok(());
            }
            loop {
                let has_changed = source.next().await.tell(&mut fleet);
                let roll = listener.as_ref().map(|listener| listener.roll()).unwrap_or_default();
                if std::mem::replace(&mut fleet.roll, roll) != fleet.roll || has_changed {
                    break;
                }
            }
            caveats.say(&fleet, self.scope.plane.as_ref());
        }
    }

    /// The real clusters that no Cluster names. They have no namespace and no labels.
    async fn strays(&self, home: &Home, wanted: &[Wanted]) -> Vec<Value> {
        let wanted: Vec<&Wanted> = wanted.iter().filter(|wanted| wanted.sort == Sort::Orphans).collect();
        let is_in_scope = self.scope.namespace.is_none()
            && self.scope.plane.as_ref().is_none_or(|plane| plane.is_platform())
            && self.selector.as_ref().is_none_or(|selector| selector.matches(&BTreeMap::new()));
        if wanted.is_empty() || !is_in_scope {
            return vec![];
        }
        let mut strays = crate::commands::recover::strays(home).await.unwrap_or_else(|error| {
            ui::waiting(format!("real clusters that no Cluster names are not listed: {error:#}"));
            vec![]
        });
        strays.retain(|stray| {
            wanted.iter().any(|it| it.is_called("", stray["metadata"]["name"].as_str().unwrap_or_default()))
        });
        for stray in &mut strays {
            stray["metadata"]["annotations"][ORPHANED] = stray["status"]["conditions"][0]["message"].clone();
        }
        strays
    }

    fn places(&self, fleet: &Fleet, wanted: &[Wanted]) -> BTreeSet<Place> {
        let mut places = BTreeSet::new();
        for wanted in wanted {
            let table = |key: &Key| if wanted.sort == Sort::Orphans { Sort::Orphans } else { Sort::Of(key.kind()) };
            let keys = self.scope.find(fleet, wanted, self.selector.as_ref());
            places.extend(keys.into_iter().map(|key| (table(&key), key)));
        }
        places
    }

    fn list(&self, fleet: &Fleet, wanted: &[Wanted], strays: Vec<Value>) -> anyhow::Result<()> {
        let is_stray =
            |wanted: &Wanted| strays.iter().any(|stray| stray["metadata"]["name"].as_str() == wanted.name.as_deref());
        let missing = wanted.iter().find(|wanted| {
            wanted.name.is_some() && self.scope.find(fleet, wanted, None).is_empty() && !is_stray(wanted)
        });
        let mut items: Vec<_> = self.places(fleet, wanted).iter().map(|place| (place.0, item(fleet, place))).collect();
        items.extend(strays.into_iter().map(|stray| (Sort::Orphans, stray)));
        if items.is_empty() && missing.is_none() && !matches!(self.output, Form::Json | Form::Yaml) {
            ui::done("nothing was found");
        } else if !items.is_empty() || missing.is_none() {
            let asks_for_several = wanted.iter().any(|one| one.sort == Sort::All || one.sort != wanted[0].sort);
            ui::data(self.render(items, asks_for_several))?;
        }
        missing.map_or(Ok(()), |wanted| Err(self.scope.not_found(fleet, wanted)))
    }

    fn render(&self, items: Vec<(Sort, Value)>, asks_for_several: bool) -> String {
        let list = |items: Vec<(Sort, Value)>| {
            let mut list = json!({"apiVersion": "v1", "kind": "List"});
            list["items"] = items.into_iter().map(|(_, object)| object).collect();
            list
        };
        match self.output {
            Form::Json => format!("{:#}", list(items)),
            Form::Yaml => manifest::to_yaml(&list(items)),
            Form::Name => items.iter().map(|(_, object)| name(object) + "\n").collect(),
            Form::Text | Form::Wide => {
                // Nothing else in a table says which kind it lists.
                let has_titles = asks_for_several && !self.no_headers;
                let table = |items: &[(Sort, Value)]| {
                    let (columns, now) = (self.columns(items[0].0), Utc::now());
                    let rows = items.iter().map(|(_, object)| columns.row(object, now));
                    let title = if has_titles { format!("# {}\n", items[0].0.plural()) } else { String::new() };
                    title + &Grid::default().lines(self.header(&columns).into_iter().chain(rows).collect())
                };
                items.chunk_by(|a, b| a.0 == b.0).map(table).collect::<Vec<_>>().join("\n")
            }
        }
    }

    fn render_events(&self, mut events: Vec<(Sort, &str, Value)>, grids: &mut BTreeMap<Sort, Grid>) -> String {
        events.sort_by_key(|(sort, ..)| *sort);
        let whole = |(_, change, object): &(Sort, &str, Value)| json!({"type": change, "object": object});
        match self.output {
            Form::Json => events.iter().map(|event| format!("{}\n", whole(event))).collect(),
            Form::Yaml => events.iter().map(|event| format!("---\n{}", manifest::to_yaml(&whole(event)))).collect(),
            Form::Name => events.iter().map(|(.., object)| name(object) + "\n").collect(),
            Form::Text | Form::Wide => {
                let table = |events: &[(Sort, &str, Value)]| {
                    let (sort, now) = (events[0].0, Utc::now());
                    let columns = self.columns(sort);
                    let header = self.header(&columns).filter(|_| !grids.contains_key(&sort));
                    let rows = events.iter().map(|(_, change, object)| (*change, columns.row(object, now)));
                    let rows = header.map(|header| ("EVENT", header)).into_iter().chain(rows);
                    let rows = rows.map(|(change, row)| [vec![format!("{change:8}")], row].concat());
                    grids.entry(sort).or_default().lines(rows.collect())
                };
                events.chunk_by(|a, b| a.0 == b.0).map(table).collect()
            }
        }
    }

    fn columns(&self, sort: Sort) -> Columns {
        Columns::of(sort, self.output == Form::Wide, self.show_labels)
    }

    fn header(&self, columns: &Columns) -> Option<Vec<String>> {
        (!self.no_headers).then(|| columns.header())
    }
}

fn item(fleet: &Fleet, (sort, key): &Place) -> Value {
    let mut object = fleet.shown(key);
    if let Some(orphan) =
        fleet.graph.get(key).filter(|_| *sort == Sort::Orphans).and_then(|own| fleet.graph.orphan(own))
    {
        object["metadata"]["annotations"][ORPHANED] = json!(orphan.cause);
    }
    object
}

fn name(object: &Value) -> String {
    let (kind, name) = (object["kind"].as_str(), object["metadata"]["name"].as_str());
    ui::cell(format!("{}/{}", kind.unwrap_or_default().to_ascii_lowercase(), name.unwrap_or_default()))
}
