//! Copies accounts, and their mandatory Templates, to the child planes that they may use.
//!
//! A child plane's share of an account's quotas is delivered by the `quota` module.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::{Key, Kind, Known, Reason, Write, json::to_value, kinds::*, well_known};
use serde_json::{Value, json};

use crate::{
    blocker::Blocker,
    child_planes::{self, should_host},
    delivery::{self, WithSpec, manifest_of},
    index::{Term, View},
    quota,
};

fn delivery_key(cluster: &Cluster, source: &Key) -> Option<Key> {
    DeliverySpec::key(&cluster.key, &source.kind().name().to_ascii_lowercase(), &[source.name()])
}

fn account_delivery<'a>(view: &View<'a>, cluster: &Cluster, account: &Key) -> Known<Option<&'a Delivery>> {
    Ok(view.follow::<DeliverySpec>(delivery_key(cluster, account))?.map(|delivered| &**delivered))
}

/// The reasons why the child planes' copies of an account are not up to date.
pub(crate) fn blockers(view: &View, account: &Account) -> Known<Vec<Blocker>> {
    let mut blockers = Vec::new();
    for cluster in child_planes::of_account(view, &account.key)? {
        blockers.extend(match account_delivery(view, cluster, &account.key)? {
            Some(delivered)
                if delivered.spec.revision != account_copy(account, cluster).revision
                    && !delivered.meta.is_deleting() =>
            {
                Some(Blocker::in_progress(cluster))
            }
            Some(delivered) => Blocker::of(cluster, delivered).or_else(|| {
                let message =
                    format!("it may no longer use {}, and still has spaces there. It gets no new one", cluster.key);
                (!should_host(cluster, account)).then(|| Blocker::reconciling(Reason::Leaving, message))
            }),
            None => Some(Blocker::in_progress(cluster)),
        });
    }
    Ok(blockers)
}

/// The Delivery of an account to a child plane.
///
/// Empty fields are left out, and so is `spec.clusters`. Server-side apply would otherwise take them over, and
/// overwrite what the child plane's own admin has set.
fn account_copy(account: &Account, cluster: &Cluster) -> DeliverySpec {
    let mut space = account.spec.space.clone();
    let no_new_spaces = (!should_host(cluster, account)).then_some(0);
    space.limit = [space.limit, account.spec.limit_on(cluster), no_new_spaces].into_iter().flatten().min();
    let mut spec = to_value(AccountSpec { space, ..AccountSpec::default() });
    remove_empty_fields(&mut spec);
    // The members are always sent, even if there are none, so that removing the last one takes effect.
    let subjects: Value = account.spec.subjects.iter().map(Member::subject).collect();
    json_patch::merge(&mut spec, &json!({"subjects": subjects}));
    delivery::new_spec(cluster, &account.key, [manifest_of(&account.key, BTreeMap::new(), WithSpec { spec })])
}

/// The Delivery of an account that was deleted in this plane, and still has spaces in the child plane. Deleting the
/// copy would orphan them, so it stays, with no members and no room for new spaces.
fn orphaned_copy(delivered: &Delivery, cluster: &Cluster, account: &Key) -> DeliverySpec {
    let last = delivered.spec.objects.first();
    let mut object = last.map_or_else(|| manifest_of(account, BTreeMap::new(), Nothing {}), to_value);
    json_patch::merge(&mut object, &json!({"spec": {"subjects": [], "space": {"limit": 0}}}));
    delivery::new_spec(cluster, account, [object])
}

fn remove_empty_fields(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.values_mut().for_each(remove_empty_fields);
        fields
            .retain(|_, field| ![Value::Null, Value::Object(Default::default()), Value::Array(vec![])].contains(field));
    }
}

/// The Delivery of a Template to a child plane, with the annotations that say how far it is trusted.
fn template_copy(template: &ObjectTemplate, cluster: &Cluster) -> DeliverySpec {
    let mut annotations = template.meta.annotations.clone();
    annotations.retain(|key, _| [well_known::CLUSTER_SCOPED, well_known::AUTHOR].contains(&key.as_str()));
    delivery::new_spec(cluster, &template.key, [manifest_of(&template.key, annotations, &template.spec)])
}

/// The writes that bring one cluster's accounts and Templates up to date.
pub(crate) fn reconcile_cluster(view: &View, cluster: &Cluster) -> Known<Vec<Write>> {
    // The desired Deliveries, keyed by the Account or Template that they copy. A value of `None` leaves the Delivery as
    // it is. A Delivery whose source is not in the map is deleted.
    let mut desired: BTreeMap<Key, Option<DeliverySpec>> = BTreeMap::new();
    let in_use = view
        .find::<DeliverySpec>(Term::DeliveriesTo(cluster.key.clone(), Kind::Account))
        .filter(|delivered| delivered.status.detail.has_spaces);
    let all = cluster.is_child_plane().then(|| view.keys(Term::All(Kind::Account)).cloned()).into_iter().flatten();
    for key in &all.chain(in_use.filter_map(|delivered| delivered.source_key())).collect::<BTreeSet<Key>>() {
        let delivered = account_delivery(view, cluster, key)?;
        let in_use = delivered.filter(|delivered| delivered.status.detail.has_spaces);
        let Some(account) =
            view.spec_of::<AccountSpec>(key)?.filter(|account| should_host(cluster, account) || in_use.is_some())
        else {
            desired.extend(in_use.map(|delivered| (key.clone(), Some(orphaned_copy(delivered, cluster, key)))));
            continue;
        };
        // Deliver the account for the first time only once its quotas are in force in the child plane. Otherwise
        // members could create spaces there without a limit.
        let may_deliver = delivered.is_some() || quota::blocker(view, key.name(), cluster, "")?.is_none();
        desired.insert(key.clone(), may_deliver.then(|| account_copy(account, cluster)));
        for key in account.spec.space.template_instances.iter().filter_map(|instance| instance.spec.template_key()) {
            desired
                .insert(key.clone(), view.get::<TemplateSpec>(&key)?.map(|template| template_copy(template, cluster)));
        }
    }
    let mut writes = Vec::new();
    for (source, spec) in &desired {
        if let Some((key, spec)) = delivery_key(cluster, source).zip(spec.as_ref()) {
            writes.extend(delivery::reconcile(view, cluster, &key, spec)?.0);
        }
    }
    let delivered = [Kind::Account, Kind::Template].map(|kind| Term::DeliveriesTo(cluster.key.clone(), kind));
    let delivered = delivered.into_iter().flat_map(|term| view.find::<DeliverySpec>(term));
    let obsolete =
        delivered.filter(|delivered| delivered.source_key().is_none_or(|source| !desired.contains_key(&source)));
    Ok(writes.into_iter().chain(obsolete.filter_map(|delivered| delivery::delete(delivered))).collect())
}
