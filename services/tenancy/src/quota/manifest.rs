//! The object that enforces one share of a quota.

use std::collections::BTreeMap;

use berth_model::{
    json::{to_text, to_value},
    kinds::*,
    names, well_known,
};
use k8s_openapi::{
    api::core::v1 as core,
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta},
};
use serde::Serialize;

use crate::delivery::{self, WithSpec, manifest_of};

/// The Delivery of a share: a ResourceQuota in a space or, without a space, an AccountQuota in a child plane.
pub(super) fn delivery_spec(
    quota: &AccountQuota,
    share: &Share,
    cluster: &Cluster,
    space: Option<&Space>,
) -> DeliverySpec {
    // The worker reports this serial number back in the Delivery's status, which tells `split` which version of the
    // share the cluster enforces.
    let annotations = BTreeMap::from([(well_known::SHARE_SERIAL.to_owned(), share.serial.to_string())]);
    let limits = resource_quota_spec(&quota.spec.quota, share);
    let (object, reach) = match space {
        Some(space) => {
            let metadata = ObjectMeta {
                name: Some(resource_quota_name(quota)),
                namespace: Some(space.key.name().into()),
                annotations: Some(annotations),
                ..ObjectMeta::default()
            };
            (to_value(core::ResourceQuota { metadata, spec: Some(limits), status: None }), Reach::Frame)
        }
        None => {
            let spec = ChildQuotaSpec { account: &quota.spec.account, quota: limits };
            (manifest_of(&quota.key, annotations, WithSpec { spec }), Reach::Cluster)
        }
    };
    DeliverySpec { space: space.map(Space::reference), reach, ..delivery::new_spec(cluster, &quota.key, [object]) }
}

/// An AccountQuota's spec without `clusters`, which selects among this plane's clusters and means nothing in a child.
#[derive(Serialize)]
struct ChildQuotaSpec<'a> {
    account: &'a str,
    quota: core::ResourceQuotaSpec,
}

/// A ResourceQuota's scopes are immutable. So the name includes their hash, and a change of scopes creates a new
/// ResourceQuota.
fn resource_quota_name(quota: &AccountQuota) -> String {
    let Limits { scopes, scope_selector, .. } = &quota.spec.quota;
    let name = format!("{}{}", well_known::QUOTA_PREFIX, names::shorten(quota.key.name(), 200));
    if scopes.is_empty() && scope_selector.is_none() {
        return name;
    }
    format!("{name}-{}", names::hash(&[&to_text((scopes, scope_selector))]))
}

/// A ResourceQuota spec with the quota's scopes, and the share's amounts as its limits.
fn resource_quota_spec(limits: &Limits, share: &Share) -> core::ResourceQuotaSpec {
    let unless_empty = |list: &[String]| (!list.is_empty()).then(|| list.to_vec());
    let requirement = |ScopeRequirement { scope_name, operator, values }: &ScopeRequirement| {
        core::ScopedResourceSelectorRequirement {
            scope_name: scope_name.clone(),
            operator: operator.clone(),
            values: unless_empty(values),
        }
    };
    let hard = share.status.hard.iter().map(|(resource, amount)| (resource.clone(), Quantity(amount.to_string())));
    core::ResourceQuotaSpec {
        hard: Some(hard.collect()),
        scopes: unless_empty(&limits.scopes),
        scope_selector: limits.scope_selector.as_ref().map(|selector| core::ScopeSelector {
            match_expressions: Some(selector.match_expressions.iter().map(requirement).collect()),
        }),
    }
}
