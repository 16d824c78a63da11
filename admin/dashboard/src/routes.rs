//! The page's files, and the two API calls that it makes.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::{Json, Router, extract::State, routing::get};
use berth_inspect::{
    Fleet, Update,
    explain::Explanation,
    names::kind_name,
    tree::{MAX_CHILDREN, Tree},
};
use berth_model::{Key, Kind};
use http::{StatusCode, Uri, header::CONTENT_TYPE};
use serde::Serialize;
use tokio::sync::watch;

use crate::{card::CardQuery, overview::Overview};

/// How long `/overview` waits for a change before it answers anyway.
const LONG_POLL: Duration = Duration::from_secs(20);
/// Each file's path, media type and content.
const FILES: [(&str, &str, &str); 6] = [
    ("/", "text/html", include_str!("../page/index.html")),
    ("/page.css", "text/css", include_str!("../page/page.css")),
    ("/page.js", "text/javascript", include_str!("../page/page.js")),
    ("/cards.js", "text/javascript", include_str!("../page/cards.js")),
    ("/parts.js", "text/javascript", include_str!("../page/parts.js")),
    ("/icon.svg", "image/svg+xml", include_str!("../page/icon.svg")),
];

/// The fleet, shared between the handlers and the loop that updates it.
pub(crate) struct LiveFleet {
    fleet: Mutex<Fleet>,
    /// A counter that rises with each change, while the fleet is locked. It starts at 1, so that a newly opened page,
    /// which asks for changes after version 0, gets an answer at once.
    version: watch::Sender<u64>,
}

impl LiveFleet {
    pub fn new(fleet: Fleet) -> Self {
        Self { fleet: Mutex::new(fleet), version: watch::Sender::new(1) }
    }

    fn lock(&self) -> MutexGuard<'_, Fleet> {
        self.fleet.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn apply(&self, update: Update) {
        let mut fleet = self.lock();
        if update.apply_to(&mut fleet) {
            self.version.send_modify(|version| *version += 1);
        }
    }
}

pub(crate) fn router(fleet: Arc<LiveFleet>) -> Router {
    let mut router = Router::new().route("/overview", get(overview)).route("/object", get(object));
    for (path, media_type, content) in FILES {
        let file = ([(CONTENT_TYPE, format!("{media_type}; charset=utf-8"))], content);
        router = router.route(path, get(file));
    }
    router.fallback(async || (StatusCode::NOT_FOUND, "There is no such thing.\n")).with_state(fleet)
}

fn parameters(uri: &Uri) -> HashMap<String, String> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect()
}

/// A long poll: it answers once the fleet's version differs from the parameter `after`.
async fn overview(State(live): State<Arc<LiveFleet>>, uri: Uri) -> Json<Overview> {
    let parameters = parameters(&uri);
    let seen = parameters.get("after").and_then(|seen| seen.parse().ok());
    let mut versions = live.version.subscribe();
    drop(tokio::time::timeout(LONG_POLL, versions.wait_for(|version| Some(*version) != seen)).await);
    let fleet = live.lock();
    let version = *live.version.borrow();
    Json(Overview::of(&fleet, version, &CardQuery::new(&parameters)))
}

/// What the dialog shows about one object.
#[derive(Serialize)]
struct Detail {
    explanation: Explanation,
    tree: Tree,
}

/// Answers `null`, and not 404, for an object that is gone, because an object may be deleted while its dialog is open.
async fn object(State(live): State<Arc<LiveFleet>>, uri: Uri) -> Json<Option<Detail>> {
    let fleet = live.lock();
    let key = key(&parameters(&uri)).filter(|key| fleet.graph.get(key).is_some() || fleet.workers().contains_key(key));
    Json(
        key.map(|key| Detail {
            explanation: Explanation::of(&fleet, &key),
            tree: Tree::of(&fleet, &key, MAX_CHILDREN),
        }),
    )
}

/// Reads the fields of an `ObjectRef`, which the page sends back as parameters.
fn key(parameters: &HashMap<String, String>) -> Option<Key> {
    let [plane, kind, namespace, name] = ["plane", "kind", "namespace", "name"].map(|name| parameters.get(name));
    let kind = if kind? == kind_name(Kind::Namespace) { Kind::Namespace } else { Kind::named(kind?)? };
    Key::new(&plane?.parse().ok()?, kind, namespace?, name?).ok()
}
