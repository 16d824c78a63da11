//! Get, list and watch, each filtered for its caller. A view's resourceVersion is that of the stored object.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use berth_kube::{Path, WatchEvent};
use berth_model::{Selector, kinds::*};
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::{
    Views,
    call::{Call, Caller},
    sight::{Sight, Sort, show_space},
    wire::{self, Answer, Form, Refusal},
};

/// Whether a watcher may see everything is asked only when its watch starts.
const LONGEST_WATCH: u64 = 1800;

/// A call's selectors.
struct Filter {
    labels: Selector,
    /// Each field's JSON pointer, its value, and whether it must be equal.
    fields: Vec<(String, String, bool)>,
}

impl Filter {
    fn of(call: &Call, name: Option<&str>) -> Result<Self, Refusal> {
        let labels = call.parameter("labelSelector").parse().map_err(|fault| Refusal::new(400, fault))?;
        let mut fields: Vec<_> = name.map(|name| ("/metadata/name".into(), name.into(), true)).into_iter().collect();
        for term in call.parameter("fieldSelector").split(',').filter(|term| !term.is_empty()) {
            let (field, value) = term.split_once('=').unwrap_or((term, ""));
            let (name, known) =
                (field.trim_end_matches('!'), ["metadata.name", "spec.account", "spec.cluster.name", "status.phase"]);
            if !known.contains(&name) {
                return Err(Refusal::new(400, format!("cannot select by {name:?}, only by {}", known.join(", "))));
            }
            fields.push((format!("/{}", name.replace('.', "/")), value.trim_start_matches('=').into(), name == field));
        }
        Ok(Self { labels, fields })
    }

    fn passes(&self, shown: &Value) -> bool {
        let text = |pointer| shown.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        self.labels.matches(&serde_json::from_value(shown["metadata"]["labels"].clone()).unwrap_or_default())
            && self.fields.iter().all(|(pointer, value, is_equal)| (text(pointer) == value) == *is_equal)
    }
}

fn name_of(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap_or_default().into()
}

impl Views {
    /// A whole collection, with its resourceVersion.
    pub(crate) async fn all(&self, collection: &Path) -> Result<(Vec<Value>, String), Refusal> {
        Ok(self.api.list_with_version(collection).await?)
    }

    /// The caller's outlook, and the resourceVersion of the accounts in it.
    pub(crate) async fn sight(&self, caller: &Caller, sort: Sort) -> Result<(Sight, String), Refusal> {
        let (stored, accounts) = (sort.stored(), Sort::Accounts.resource().within(""));
        let (mut sees_all, (accounts, version)) =
            futures::try_join!(self.may(caller, "list", (stored.group(), stored.plural()), ""), self.all(&accounts))?;
        if sort == Sort::Accounts && !sees_all {
            sees_all = self.may(caller, "update", (VIEWS, sort.plural()), "").await?;
        }
        let accounts =
            accounts.iter().filter_map(|account| Some((name_of(account), Account::from_platform(account).ok()?)));
        Ok((Sight { caller: caller.clone(), sees_all, accounts: accounts.collect() }, version))
    }

    /// What the caller sees of a collection, by name, and its resourceVersion.
    async fn seen(
        &self,
        sight: &Sight,
        sort: Sort,
        filter: &Filter,
    ) -> Result<(BTreeMap<String, Value>, String), Refusal> {
        let (stored, version) = self.all(&sort.resource().within("")).await?;
        let shown = stored.iter().filter_map(|stored| sight.show(sort, stored)).filter(|shown| filter.passes(shown));
        Ok((shown.map(|shown| (name_of(&shown), shown)).collect(), version))
    }

    /// One object as it is stored, and as the caller sees it. One that they may not see does not exist.
    pub(crate) async fn get(&self, caller: &Caller, sort: Sort, name: &str) -> Result<(Value, Value), Refusal> {
        let (sight, _) = self.sight(caller, sort).await?;
        let candidates = match sort {
            Sort::Clusters => self.all(&sort.resource().within("")).await?.0,
            _ => self.api.get(&sort.resource().object("", name)).await?.into_iter().collect(),
        };
        for stored in candidates {
            let mut shown = sight.show(sort, &stored);
            if shown.is_none() && sort == Sort::Spaces && self.may(caller, "get", ("", "namespaces"), name).await? {
                shown = Some(Space::from_platform(&stored)?)
                    .filter(Space::is_space)
                    .map(|space| show_space(&space, &stored));
            }
            if let Some(shown) = shown.filter(|shown| name_of(shown) == name) {
                return Ok((stored, shown));
            }
        }
        Err(Refusal::not_found(sort, name))
    }

    pub(crate) async fn list(&self, call: &Call, sort: Sort) -> Result<Answer, Refusal> {
        let (filter, (sight, _)) = (Filter::of(call, None)?, self.sight(&call.caller, sort).await?);
        let (shown, version) = self.seen(&sight, sort, &filter).await?;
        Ok(wire::json(200, &call.form.many(sort, shown.into_values().collect(), &version)))
    }

    pub(crate) async fn watch(&self, call: &Call, sort: Sort, name: Option<&str>) -> Result<Answer, Refusal> {
        if call.flag("sendInitialEvents") {
            return Err(Refusal::new(422, "sendInitialEvents is not supported; list first"));
        }
        let (filter, (sight, accounts_from)) = (Filter::of(call, name)?, self.sight(&call.caller, sort).await?);
        let (shown, version) = self.seen(&sight, sort, &filter).await?;
        let given = Some(call.parameter("resourceVersion")).filter(|given| !["", "0"].contains(given));
        let (from, initial) = match given {
            Some(given) => (given.to_owned(), vec![]),
            None => (version, shown.values().cloned().collect()),
        };
        let life = call.parameter("timeoutSeconds").parse().ok().filter(|seconds| (1..LONGEST_WATCH).contains(seconds));
        let (sender, mut receiver) = mpsc::channel(64);
        let mut watch =
            Watch { views: self.clone(), sort, form: call.form, sight, filter, shown, sender: sender.clone() };
        let has_bookmarks = call.flag("allowWatchBookmarks") && call.form != Form::Table { has_objects: false };
        tokio::spawn(async move {
            tokio::select! {
                Err(fault) = watch.follow(initial, &from, &accounts_from, has_bookmarks) => {
                    // As expired, which makes a client list again.
                    let _ = sender.send(json!({"type": "ERROR", "object": Refusal::new(410, fault.message).status()})).await;
                }
                () = sender.closed() => {}
                () = tokio::time::sleep(Duration::from_secs(life.unwrap_or(LONGEST_WATCH))) => {}
            }
        });
        Ok(wire::lines(200, futures::stream::poll_fn(move |context| receiver.poll_recv(context))))
    }
}

struct Watch {
    views: Views,
    sort: Sort,
    form: Form,
    sight: Sight,
    filter: Filter,
    /// What the client has, by name.
    shown: BTreeMap<String, Value>,
    sender: mpsc::Sender<Value>,
}

impl Watch {
    async fn send(&self, change: &str, object: Value) {
        let _ = self.sender.send(json!({"type": change, "object": self.form.one(self.sort, object)})).await;
    }

    async fn follow(
        &mut self,
        initial: Vec<Value>,
        from: &str,
        accounts_from: &str,
        has_bookmarks: bool,
    ) -> Result<(), Refusal> {
        for object in initial {
            self.send("ADDED", object).await;
        }
        let mut objects = pin!(self.views.api.watch(&self.sort.resource().within(""), from).await?);
        let mut accounts = pin!(self.views.api.watch(&Sort::Accounts.resource().within(""), accounts_from).await?);
        loop {
            tokio::select! {
                Some(event) = objects.next() => match event? {
                    WatchEvent { change, object } if change == "BOOKMARK" => {
                        if has_bookmarks {
                            let bookmark = json!({"apiVersion": wire::api_version(), "kind": self.sort.kind(), "metadata": object["metadata"]});
                            self.send(&change, bookmark).await;
                        }
                    }
                    event => self.hear(event).await,
                },
                Some(event) = accounts.next() => self.hear_account(event?).await?,
            }
        }
    }

    async fn hear(&mut self, WatchEvent { change, object }: WatchEvent) {
        let shown = self.sight.show(self.sort, &object).filter(|shown| self.filter.passes(shown));
        let is_same = |old: &Value| old["metadata"]["uid"] == object["metadata"]["uid"];
        let old = self.shown.extract_if(.., |_, old| is_same(old)).next().map(|(_, old)| old);
        match (shown, old) {
            (Some(shown), _) if change == "DELETED" => self.send(&change, shown).await,
            (Some(shown), old) => {
                self.shown.insert(name_of(&shown), shown.clone());
                self.send(if old.is_some() { &change } else { "ADDED" }, shown).await;
            }
            (None, Some(mut old)) => {
                old["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
                self.send("DELETED", old).await;
            }
            (None, None) => {}
        }
    }

    /// Joining or leaving an account adds or deletes all that comes with it.
    async fn hear_account(&mut self, WatchEvent { change, object }: WatchEvent) -> Result<(), Refusal> {
        let new = Account::from_platform(&object).ok().filter(|_| change != "DELETED" && change != "BOOKMARK");
        let old = match new.clone() {
            Some(new) => self.sight.accounts.insert(name_of(&object), new),
            None => self.sight.accounts.remove(&name_of(&object)),
        };
        let own = |account: Option<Account>| {
            let is_own =
                |account: &Account| self.sight.is_member(account) || self.sight.sees_all && self.sort == Sort::Clusters;
            account.filter(is_own).map(|account| (account.meta.uid, account.spec.clusters))
        };
        if self.sort == Sort::Accounts || own(old) == own(new) {
            return Ok(());
        }
        let (now, _) = self.views.seen(&self.sight, self.sort, &self.filter).await?;
        let mut before = std::mem::replace(&mut self.shown, now.clone());
        for (name, shown) in now {
            match before.remove(&name) {
                None => self.send("ADDED", shown).await,
                Some(old) if old["spec"] != shown["spec"] => self.send("MODIFIED", shown).await,
                Some(_) => {}
            }
        }
        for old in before.into_values() {
            self.send("DELETED", old).await;
        }
        Ok(())
    }
}
