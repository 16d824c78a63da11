//! Child planes: each gets its part of the accounts that may use it, and their Templates. Shares go with the quotas.

use std::collections::BTreeMap;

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

/// Whether a cluster is a child plane that should hold an account.
pub(crate) fn hosts(cluster: &Cluster, account: &Account) -> bool {
    cluster.is_child_plane() && account.spec.may_use(cluster)
}

/// The Delivery of an account to a child plane, if there is one.
pub(crate) fn sent<'a>(view: &View<'a>, cluster: &Cluster, account: &Key) -> Known<Option<&'a Delivery>> {
    Ok(view.follow::<DeliverySpec>(delivery_key(cluster, account))?.map(|sent| &**sent))
}

/// How the child planes lag behind an account.
pub(crate) fn lags(view: &View, account: &Account) -> Known<Vec<Lag>> {
    let mut lags = Vec::new();
    for cluster in view.find::<ClusterSpec>(Term::ChildPlanes) {
        let lag = match (hosts(cluster, account), sent(view, cluster, &account.key)?) {
            (true, Some(sent)) if sent.spec == part_of(account, cluster) => Lag::of(cluster, sent),
            (true, _) => Some(Lag::underway(cluster)),
            (false, sent) => sent.and_then(|sent| Lag::of(cluster, sent)),
        };
        lags.extend(lag);
    }
    Ok(lags)
}

/// The child's own fields, such as the clusters that the account may use there, are left out and so stay its own.
fn part_of(account: &Account, cluster: &Cluster) -> DeliverySpec {
    let mut space = account.spec.space.clone();
    space.limit = space.limit.into_iter().chain(account.spec.limit_on(cluster)).min();
    let subjects: Vec<Value> = account.spec.subjects.iter().map(Member::subject).collect();
    let mut object = copy_of(&account.key);
    object["spec"] = json!({"space": space});
    without_blanks(&mut object["spec"]);
    object["spec"]["subjects"] = json!(subjects);
    if let Some(role) = &space.cluster_role {
        object["spec"]["space"]["clusterRole"] = json!(role);
    }
    delivery::draft(cluster, &account.key, [object])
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
    if let Some(reach) = template.meta.annotation(marks::CLUSTER_SCOPED) {
        object["metadata"]["annotations"] = json!({marks::CLUSTER_SCOPED: reach});
    }
    delivery::draft(cluster, &template.key, [object])
}

/// The writes that bring one cluster's accounts and Templates up to date.
pub(crate) fn distribute(view: &View, cluster: &Cluster) -> Known<Vec<Write>> {
    // `None` keeps what was delivered.
    let mut wanted: BTreeMap<Key, Option<DeliverySpec>> = BTreeMap::new();
    for key in cluster.is_child_plane().then(|| view.keys(Term::All(Kind::Account))).into_iter().flatten() {
        let Some(account) = view.spec_of::<AccountSpec>(key)?.filter(|account| hosts(cluster, account)) else {
            continue;
        };
        // The quotas go first, so that the account is never there without them.
        let is_due = sent(view, cluster, key)?.is_some() || quota::lag(view, key.name(), cluster, "")?.is_none();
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
