//! The CustomResourceDefinitions: each kind's printer columns, and the rules that its Rust types cannot express.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use serde_json::Value;

use super::{
    definition::{Definition, of_type, to_manifest},
    *,
};
use crate::{DnsLabel, well_known};

macro_rules! define_crds {
    ($($kind:ident $(as $alias:ident)? ($spec:ty, $detail:ty) {
        group: $group:expr, plural: $plural:literal, namespaced: $namespaced:literal, stored_in: $stored_in:ident,
        crd: $crd:expr, references: $references:ident,
    })*) => {
        fn definition(kind: Kind) -> Option<Definition> {
            match kind { $(Kind::$kind => $crd,)* }
        }
    };
}

with_all_kinds!(define_crds);

/// The CRDs that a plane needs.
pub fn for_plane(plane: &DnsLabel) -> Vec<Value> {
    Kind::stored_in(plane).iter().filter_map(|kind| definition(*kind)).map(Definition::finish).collect()
}

/// An Account's schema, which the views service serves under its own API group.
pub fn account_schema() -> Value {
    to_manifest(Definition::of::<AccountSpec>(&[]).schema)
}

const PHASE: (&str, &str) = ("Phase", ".status.phase");
const OWNER: (&str, &str) = ("Owner", r".metadata.annotations.berth\.dev/requester");

fn cluster_request() -> Definition {
    let columns = [
        ("Purpose", ".spec.purpose"),
        PHASE,
        ("Cluster", ".status.cluster.name"),
        ("Cluster-NS", ".status.cluster.namespace"),
        OWNER,
        ("Expires", ".status.expiresAt"),
    ];
    Definition::of::<ClusterRequestSpec>(&columns)
        .short(&["cr", "creq"])
        .selectable(&[".spec.purpose", ".status.phase"])
        .rule(&["status"], "has(self.cluster) || !has(oldSelf.cluster)", "cluster may not be removed once set")
}

fn access_request() -> Definition {
    Definition::of::<AccessRequestSpec>(&[PHASE, OWNER]).short(&["ar", "areq"]).selectable(&[".status.phase"])
}

fn cluster() -> Definition {
    let path = |field: &str, key: &str| format!(".metadata.{field}.{}", key.replace('.', "\\."));
    let (version, provider) = (path("labels", well_known::RUNNING_VERSION), path("labels", well_known::PROVIDER));
    Definition::of::<ClusterSpec>(&[
        ("Purposes", ".spec.purposes"),
        PHASE,
        ("Version", &version),
        ("Provider", &provider),
    ])
    .wide("Profile", ".spec.profile")
    .wide("Info", &path("annotations", well_known::PROVIDER_INFO))
    .wide("Worker", &path("annotations", well_known::WORKER))
    .with_age()
    .selectable(&[".spec.profile"])
    // This rule is not on `ClusterSpec`, which is also a SchedulerConfig's template, where the profile may change.
    .rule(&["spec", "profile"], "self == oldSelf", "profile is immutable")
}

fn cluster_profile() -> Definition {
    let (provider, config) = (".spec.providerRef.name", ".spec.providerConfigRef.name");
    let mut crd = Definition::of::<ClusterProfileSpec>(&[("Provider", provider), ("Config", config)]);
    crd.has_status = false;
    crd.short(&["cprof", "profile"]).selectable(&[provider, config])
}

fn access() -> Definition {
    let columns = [
        ("Cluster", ".spec.cluster"),
        ("Plane", ".spec.request.plane"),
        ("Request-NS", ".spec.request.namespace"),
        ("Request", ".spec.request.name"),
        PHASE,
    ];
    Definition::of::<AccessSpec>(&columns).needs_spec()
}

fn access_approval() -> Definition {
    let columns = [
        ("Request-NS", ".spec.request.namespace"),
        ("Request", ".spec.request.name"),
        ("Decision", ".spec.decision"),
        ("Approver", ".spec.approver"),
    ];
    Definition::of::<AccessApprovalSpec>(&columns).needs_spec()
}

fn account() -> Definition {
    let mut crd = Definition::of::<AccountSpec>(&[PHASE]);
    // The name is used as the value of the label `kiosk.sh/account`, which has this limit.
    let name = JSONSchemaProps { max_length: Some(63), ..of_type("string") };
    crd.field(&["metadata"]).properties = Some([("name".into(), name)].into());
    crd
}

fn account_quota() -> Definition {
    let columns = [("Account", ".spec.account"), PHASE, ("Used", ".status.total.used"), ("Hard", ".status.total.hard")];
    Definition::of::<AccountQuotaSpec>(&columns).needs_spec()
}

fn template() -> Definition {
    let mut crd = Definition::of::<TemplateSpec>(&[]);
    crd.has_status = false;
    // A Template has no `spec`: its fields are at the top level of the object.
    if let Some(properties) = &mut crd.schema.properties {
        let fields = properties.remove("spec").and_then(|spec| spec.properties);
        properties.extend(fields.unwrap_or_default());
    }
    crd
}

fn template_instance() -> Definition {
    let mut crd = Definition::of::<TemplateInstanceSpec>(&[("Template", ".spec.template"), PHASE]).needs_spec();
    // These rules are not on `TemplateInstanceSpec`, which is also an entry in an Account, where the template may
    // change or be absent.
    crd.field(&["spec"]).required = Some(vec!["template".into()]);
    crd.rule(&["spec", "template"], "self == oldSelf", "template is immutable")
}

fn bundle() -> Definition {
    let mut crd = Definition::of::<BundleSpec>(&[
        PHASE,
        ("Clusters", ".status.clusters"),
        ("Applied", ".status.applied"),
        ("Healthy", ".status.healthy"),
        ("Stage", ".status.stage"),
    ])
    .needs_spec();
    // An empty selector matches every cluster, so it must be written out and not just forgotten.
    crd.field(&["spec"]).required = Some(vec!["clusters".into()]);
    crd
}

fn delivery() -> Definition {
    let columns = [("Cluster", ".spec.cluster"), ("For", ".spec.source.kind"), ("Source", ".spec.source.name"), PHASE];
    Definition::of::<DeliverySpec>(&columns)
}

fn cluster_snapshot() -> Definition {
    let columns = [
        ("Request", ".spec.request"),
        PHASE,
        OWNER,
        ("Bytes", ".status.size"),
        ("Version", ".status.source.kubernetesVersion"),
        ("Expires", ".status.expiresAt"),
    ];
    Definition::of::<ClusterSnapshotSpec>(&columns).needs_spec().short(&["snapshot", "snapshots"])
}
