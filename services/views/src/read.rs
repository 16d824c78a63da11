//! Get, list and watch, each filtered for its caller. A view's resourceVersion is that of the stored object.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    time::Duration,
};

use berth_kube::{ObjectExt, ObjectMutExt, Path, WatchEvent};
use berth_model::{Selector, kinds::*};
use futures::{StreamExt, future::try_join_all};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::{
    error::ApiError,
    front_proxy::Caller,
    kind::ViewKind,
    objects::space_view,
    request::ApiRequest,
    response::{self, Format, Response, watch_event},
    views::Views,
    visibility::Visibility,
};

/// The longest that a watch stays open. Whether RBAC lets the caller see everything is checked only when a watch
/// starts, so this also limits how long a watch keeps that right after it is revoked.
const MAX_WATCH_SECONDS: u64 = 1800;

/// A request's label and field selectors.
struct Filter {
    labels: Selector,
    /// For each field selector: the field's JSON pointer, the value, and whether the operator is `=` (true) or `!=`.
    fields: Vec<(String, String, bool)>,
}

impl Filter {
    fn of(request: &ApiRequest, name: Option<&str>) -> Result<Self, ApiError> {
        let labels = request.parameter("labelSelector").parse().map_err(|error| ApiError::new(400, error))?;
        let mut fields: Vec<_> = name.map(|name| ("/metadata/name".into(), name.into(), true)).into_iter().collect();
        for term in request.parameter("fieldSelector").split(',').filter(|term| !term.is_empty()) {
            let (field, value) = term.split_once('=').unwrap_or((term, ""));
            let (name, known) =
                (field.trim_end_matches('!'), ["metadata.name", "spec.account", "spec.cluster.name", "status.phase"]);
            if !known.contains(&name) {
                return Err(ApiError::new(400, format!("cannot select by {name:?}, only by {}", known.join(", "))));
            }
            fields.push((format!("/{}", name.replace('.', "/")), value.trim_start_matches('=').into(), name == field));
        }
        Ok(Self { labels, fields })
    }

    fn matches(&self, visible: &Value) -> bool {
        let text = |pointer| visible.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        self.labels.matches(&visible.object_meta().labels.unwrap_or_default())
            && self.fields.iter().all(|(pointer, value, is_equal)| (text(pointer) == value) == *is_equal)
    }
}

impl Views {
    /// A whole collection, with its resourceVersion.
    pub(crate) async fn list_stored(&self, collection: &Path) -> Result<(Vec<Value>, String), ApiError> {
        Ok(self.api.list_with_version(collection).await?)
    }

    /// Whether RBAC lets the caller list the stored kind or, for Accounts, update every Account through this API. Such
    /// a caller's results are not filtered by membership.
    async fn sees_all(&self, caller: &Caller, kind: ViewKind) -> Result<bool, ApiError> {
        let stored = kind.stored();
        Ok(self.is_allowed(caller, "list", (stored.group(), stored.plural()), "").await?
            || kind == ViewKind::Accounts && self.is_allowed(caller, "update", (VIEWS, kind.plural()), "").await?)
    }

    /// The Accounts with these names or, for `None`, all.
    async fn accounts(&self, names: Option<BTreeSet<String>>) -> Result<Vec<Value>, ApiError> {
        let resource = ViewKind::Accounts.resource();
        let Some(names) = names else { return Ok(self.list_stored(&resource.within("")).await?.0) };
        let valid = names.iter().filter_map(|name| AccountSpec::key(name));
        let found = try_join_all(valid.map(async |key| self.api.get(&Path::from(&key)).await)).await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Reads the named Accounts or, for `None`, all of them, and works out what the caller may see as a member of
    /// those.
    pub(crate) async fn visibility_through(
        &self,
        caller: &Caller,
        kind: ViewKind,
        accounts: Option<BTreeSet<String>>,
    ) -> Result<Visibility, ApiError> {
        let (sees_all, accounts) = futures::try_join!(self.sees_all(caller, kind), self.accounts(accounts))?;
        Ok(Visibility::new(caller, sees_all, &accounts))
    }

    /// What the caller may see of a kind.
    async fn visibility(&self, caller: &Caller, kind: ViewKind) -> Result<Visibility, ApiError> {
        let account_names = match kind {
            ViewKind::Accounts | ViewKind::Purposes => Some(BTreeSet::new()),
            _ => self.memberships.of(caller),
        };
        let visibility = self.visibility_through(caller, kind, account_names).await?;
        if visibility.sees_all && kind == ViewKind::Clusters {
            // A ClusterView lists the accounts that may use the cluster, so a caller who sees everything needs all
            // Accounts and not only their own.
            return Ok(Visibility::new(caller, true, &self.accounts(None).await?));
        }
        Ok(visibility)
    }

    /// What the caller sees of a collection, by name, and its resourceVersion.
    async fn list_visible(
        &self,
        visibility: &Visibility,
        kind: ViewKind,
        filter: &Filter,
    ) -> Result<(BTreeMap<String, Value>, String), ApiError> {
        let mut collection = kind.resource().within("");
        if kind == ViewKind::Spaces && !visibility.sees_all {
            collection = collection.with("labelSelector", &visibility.space_selector());
        }
        let (stored, version) = self.list_stored(&collection).await?;
        let visible = stored
            .iter()
            .filter_map(|stored| visibility.view_of(kind, stored))
            .filter(|visible| filter.matches(visible));
        Ok((visible.map(|visible| (visible.name().to_owned(), visible)).collect(), version))
    }

    /// One object as it is stored, and its view. An object that the caller may not see is NotFound and not Forbidden,
    /// so that they cannot learn which names exist.
    pub(crate) async fn get(&self, caller: &Caller, kind: ViewKind, name: &str) -> Result<(Value, Value), ApiError> {
        let visibility = self.visibility(caller, kind).await?;
        let candidates = match kind {
            ViewKind::Clusters => self.list_stored(&kind.resource().within("")).await?.0,
            _ => self.api.get(&kind.resource().object("", name)).await?.into_iter().collect(),
        };
        for stored in candidates {
            let mut visible = visibility.view_of(kind, &stored);
            if visible.is_none()
                && kind == ViewKind::Spaces
                && self.is_allowed(caller, "get", ("", "namespaces"), name).await?
            {
                visible = Some(Space::from_platform(&stored)?)
                    .filter(Space::is_space)
                    .map(|space| space_view(&space, &stored));
            }
            if let Some(visible) = visible.filter(|visible| visible.name() == name) {
                return Ok((stored, visible));
            }
        }
        Err(ApiError::not_found(kind, name))
    }

    pub(crate) async fn list(&self, request: &ApiRequest, kind: ViewKind) -> Result<Response, ApiError> {
        let (filter, visibility) = (Filter::of(request, None)?, self.visibility(&request.caller, kind).await?);
        let (visible, version) = self.list_visible(&visibility, kind, &filter).await?;
        Ok(response::json(200, &request.format.many(kind, visible.into_values().collect(), &version)))
    }

    pub(crate) async fn watch(
        &self,
        request: &ApiRequest,
        kind: ViewKind,
        name: Option<&str>,
    ) -> Result<Response, ApiError> {
        if request.flag("sendInitialEvents") {
            return Err(ApiError::new(422, "sendInitialEvents is not supported; list first"));
        }
        // A watch also watches all Accounts, to notice changes of membership. So list them here, for the
        // resourceVersion to start from, instead of using the membership index.
        let (filter, all) = (Filter::of(request, name)?, ViewKind::Accounts.resource().within(""));
        let (sees_all, (accounts, accounts_version)) =
            futures::try_join!(self.sees_all(&request.caller, kind), self.list_stored(&all))?;
        let visibility = Visibility::new(&request.caller, sees_all, &accounts);
        let (visible, version) = self.list_visible(&visibility, kind, &filter).await?;
        let given = Some(request.parameter("resourceVersion")).filter(|given| !["", "0"].contains(given));
        let (start_version, initial) = match given {
            Some(given) => (given.to_owned(), vec![]),
            None => (version, visible.values().cloned().collect()),
        };
        let timeout =
            request.parameter("timeoutSeconds").parse().ok().filter(|seconds| (1..MAX_WATCH_SECONDS).contains(seconds));
        let (sender, mut receiver) = mpsc::channel(64);
        let mut watch = Watch {
            views: self.clone(),
            kind,
            format: request.format,
            visibility,
            filter,
            visible,
            sender: sender.clone(),
        };
        let has_bookmarks =
            request.flag("allowWatchBookmarks") && request.format != Format::Table { has_objects: false };
        tokio::spawn(async move {
            tokio::select! {
                Err(error) = watch.follow(initial, &start_version, &accounts_version, has_bookmarks) => {
                    // Report any failure as 410 Expired, which makes a client list again.
                    let _ = sender.send(watch_event("ERROR", ApiError::new(410, error.message).into_status())).await;
                }
                () = sender.closed() => {}
                () = tokio::time::sleep(Duration::from_secs(timeout.unwrap_or(MAX_WATCH_SECONDS))) => {}
            }
        });
        Ok(response::lines(200, futures::stream::poll_fn(move |context| receiver.poll_recv(context))))
    }
}

/// One client's watch. It follows the stored objects, and the accounts that decide which of them the client sees.
struct Watch {
    views: Views,
    kind: ViewKind,
    format: Format,
    visibility: Visibility,
    filter: Filter,
    /// The objects that the client has been sent, by name.
    visible: BTreeMap<String, Value>,
    sender: mpsc::Sender<Value>,
}

impl Watch {
    async fn send(&self, change: &str, object: Value) {
        let _ = self.sender.send(watch_event(change, self.format.one(self.kind, object))).await;
    }

    async fn follow(
        &mut self,
        initial: Vec<Value>,
        start_version: &str,
        accounts_version: &str,
        has_bookmarks: bool,
    ) -> Result<(), ApiError> {
        for object in initial {
            self.send("ADDED", object).await;
        }
        let mut objects = pin!(self.views.api.watch(&self.kind.resource().within(""), start_version).await?);
        let mut accounts =
            pin!(self.views.api.watch(&ViewKind::Accounts.resource().within(""), accounts_version).await?);
        loop {
            tokio::select! {
                Some(event) = objects.next() => match event? {
                    WatchEvent { change, object } if change == "BOOKMARK" => {
                        if has_bookmarks {
                            self.send(&change, response::bookmark(self.kind, &object)).await;
                        }
                    }
                    event => self.on_event(event).await,
                },
                Some(event) = accounts.next() => self.on_account_event(event?).await?,
            }
        }
    }

    /// Forwards one event of the stored kind's watch to the client. An object that becomes visible is sent as ADDED,
    /// and one that stops being visible as DELETED.
    async fn on_event(&mut self, WatchEvent { change, object }: WatchEvent) {
        let visible = self.visibility.view_of(self.kind, &object).filter(|visible| self.filter.matches(visible));
        let is_same = |old: &Value| old.uid() == object.uid();
        let old = self.visible.extract_if(.., |_, old| is_same(old)).next().map(|(_, old)| old);
        match (visible, old) {
            (Some(visible), _) if change == "DELETED" => self.send(&change, visible).await,
            (Some(visible), old) => {
                self.visible.insert(visible.name().to_owned(), visible.clone());
                self.send(if old.is_some() { &change } else { "ADDED" }, visible).await;
            }
            (None, Some(mut old)) => {
                old.set_resource_version(object.resource_version().unwrap_or_default());
                self.send("DELETED", old).await;
            }
            (None, None) => {}
        }
    }

    /// When the caller joins or leaves an account, its spaces and clusters appear or disappear, although they have not
    /// changed. So list again, and send the difference.
    async fn on_account_event(&mut self, WatchEvent { change, object }: WatchEvent) -> Result<(), ApiError> {
        let new = Account::from_platform(&object).ok().filter(|_| change != "DELETED" && change != "BOOKMARK");
        let old = match new.clone() {
            Some(new) => self.visibility.accounts.insert(object.name().into(), new),
            None => self.visibility.accounts.remove(object.name()),
        };
        let relevant = |account: Option<Account>| {
            let is_relevant = |account: &Account| {
                self.visibility.is_member(account) || self.visibility.sees_all && self.kind == ViewKind::Clusters
            };
            account.filter(is_relevant).map(|account| (account.meta.uid, account.spec.clusters))
        };
        if self.kind == ViewKind::Accounts || relevant(old) == relevant(new) {
            return Ok(());
        }
        let (after, _) = self.views.list_visible(&self.visibility, self.kind, &self.filter).await?;
        let mut before = std::mem::replace(&mut self.visible, after.clone());
        for (name, visible) in after {
            match before.remove(&name) {
                None => self.send("ADDED", visible).await,
                Some(old) if old.spec_as::<Value>().ok() != visible.spec_as().ok() => {
                    self.send("MODIFIED", visible).await
                }
                Some(_) => {}
            }
        }
        for old in before.into_values() {
            self.send("DELETED", old).await;
        }
        Ok(())
    }
}
