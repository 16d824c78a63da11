//! Child planes: each gets its part of the accounts that may use it, and their Templates. Shares go with the quotas.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::{Key, Kind, Known, Write, kinds::*, marks};
use serde_json::{Value, json};

use crate::{
    Term, View,
    delivery::{self, Lag},
    quota,
};

fn delivery_key(cluster: &Cluster, source: &Key) -> Option<Key> {
    DeliverySpec::key(&cluster.key, &source.kind().name().to_ascii_lowercase(), &[source.name()])
}

/// Whether a cluster is a child plane that an account may use.
fn hosts(cluster: &Cluster, account: &Account) -> bool {
    cluster.is_child_plane() && cluster.has_worker() && !cluster.meta.is_deleting() && account.spec.may_use(cluster)
}

fn sent<'a>(view: &View<'a>, cluster: &Cluster, account: &Key) -> Known<Option<&'a Delivery>> {
    Ok(view.follow::<DeliverySpec>(delivery_key(cluster, account))?.map(|sent| &**sent))
}

/// The clusters that should have an account, and those that still have it. Each has a share of its quotas.
pub(crate) fn planes<'a>(view: &View<'a>, key: &Key) -> Known<Vec<&'a Cluster>> {
    let account = view.spec_of::<AccountSpec>(key)?;
    let hosting = view
        .find::<ClusterSpec>(Term::ChildPlanes)
        .filter(|cluster| account.is_some_and(|account| hosts(cluster, account)));
    let mut planes: BTreeMap<&Key, &Cluster> = hosting.map(|cluster| (&cluster.key, &**cluster)).collect();
    for sent in view.find::<DeliverySpec>(Term::MadeFor(key.clone())) {
        planes.extend(view.follow::<ClusterSpec>(sent.cluster_key())?.map(|cluster| (&cluster.key, &**cluster)));
    }
    Ok(planes.into_values().collect())
}

/// How the child planes lag behind an account.
pub(crate) fn lags(view: &View, account: &Account) -> Known<Vec<Lag>> {
    let mut lags = Vec::new();
    for cluster in planes(view, &account.key)? {
        lags.extend(match sent(view, cluster, &account.key)? {
            Some(sent) if sent.spec.revision != part_of(account, cluster).revision && !sent.meta.is_deleting() => {
                Some(Lag::underway(cluster))
            }
            Some(sent) => Lag::of(cluster, sent).or_else(|| {
                let message =
                    format!("it may no longer use {}, and still has spaces there. It gets no new one", cluster.key);
                (!hosts(cluster, account)).then(|| Lag::working("Leaving", message))
            }),
            None => Some(Lag::underway(cluster)),
        });
    }
    Ok(lags)
}

/// The child's own fields, such as the clusters that the account may use there, are left out and so stay its own.
fn part_of(account: &Account, cluster: &Cluster) -> DeliverySpec {
    let mut space = account.spec.space.clone();
    let closed = (!hosts(cluster, account)).then_some(0);
    space.limit = [space.limit, account.spec.limit_on(cluster), closed].into_iter().flatten().min();
    let mut object = copy_of(&account.key);
    object["spec"] = json!({"space": space});
    without_blanks(&mut object["spec"]);
    object["spec"]["subjects"] = account.spec.subjects.iter().map(Member::subject).collect();
    delivery::draft(cluster, &account.key, [object])
}

/// The copy of an account that the parent no longer has: its spaces stay, and nobody has access.
fn locked(sent: &Delivery, cluster: &Cluster, account: &Key) -> DeliverySpec {
    let mut object = sent.spec.objects.first().map_or_else(|| copy_of(account), |object| json!(object));
    (object["spec"]["subjects"], object["spec"]["space"]["limit"]) = (json!([]), json!(0));
    delivery::draft(cluster, account, [object])
}

fn without_blanks(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.values_mut().for_each(without_blanks);
        fields.retain(|_, field| ![Value::Null, json!({}), json!([])].contains(field));
    }
}

pub(crate) fn copy_of(key: &Key) -> Value {
    json!({"apiVersion": key.kind().api_version(), "kind": key.kind().name(), "metadata": {"name": key.name()}})
}

fn template_for(template: &ObjectTemplate, cluster: &Cluster) -> DeliverySpec {
    let mut object = copy_of(&template.key);
    (object["parameters"], object["resources"]) = (json!(template.spec.parameters), json!(template.spec.resources));
    for mark in [marks::CLUSTER_SCOPED, marks::AUTHOR] {
        if let Some(value) = template.meta.annotation(mark) {
            object["metadata"]["annotations"][mark] = json!(value);
        }
    }
    delivery::draft(cluster, &template.key, [object])
}

/// The writes that bring one cluster's accounts and Templates up to date.
pub(crate) fn distribute(view: &View, cluster: &Cluster) -> Known<Vec<Write>> {
    // `None` keeps what was delivered.
    let mut wanted: BTreeMap<Key, Option<DeliverySpec>> = BTreeMap::new();
    let in_use = view
        .find::<DeliverySpec>(Term::SentTo(cluster.key.clone(), Kind::Account))
        .filter(|sent| sent.status.detail.has_spaces);
    let all = cluster.is_child_plane().then(|| view.keys(Term::All(Kind::Account)).cloned()).into_iter().flatten();
    for key in &all.chain(in_use.filter_map(|sent| sent.source_key())).collect::<BTreeSet<Key>>() {
        let sent = sent(view, cluster, key)?;
        let in_use = sent.filter(|sent| sent.status.detail.has_spaces);
        let Some(account) =
            view.spec_of::<AccountSpec>(key)?.filter(|account| hosts(cluster, account) || in_use.is_some())
        else {
            wanted.extend(in_use.map(|sent| (key.clone(), Some(locked(sent, cluster, key)))));
            continue;
        };
        // The quotas go first, so that the account is never there without them.
        let is_due = sent.is_some() || quota::lag(view, key.name(), cluster, "")?.is_none();
        wanted.insert(key.clone(), is_due.then(|| part_of(account, cluster)));
        for key in account.spec.space.template_instances.iter().filter_map(|instance| instance.spec.template_key()) {
            wanted.insert(key.clone(), view.get::<TemplateSpec>(&key)?.map(|template| template_for(template, cluster)));
        }
    }
    let mut writes = Vec::new();
    for (source, spec) in &wanted {
        if let Some((key, spec)) = delivery_key(cluster, source).zip(spec.as_ref()) {
            writes.extend(delivery::send(view, cluster, &key, spec)?.0);
        }
    }
    let sent = [Kind::Account, Kind::Template].map(|kind| Term::SentTo(cluster.key.clone(), kind));
    let sent = sent.into_iter().flat_map(|term| view.find::<DeliverySpec>(term));
    let unwanted = sent.filter(|sent| sent.source_key().is_none_or(|source| !wanted.contains_key(&source)));
    Ok(writes.into_iter().chain(unwanted.filter_map(|sent| delivery::withdraw(sent))).collect())
}
