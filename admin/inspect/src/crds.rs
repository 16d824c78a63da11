//! Reads facts about each kind from its CRD, so that `berth get` agrees with `kubectl get` and knows every new kind.

use std::sync::LazyLock;

use berth_model::{DnsLabel, Kind, crd};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinitionNames, CustomResourceSubresources,
};
use serde::Deserialize;

/// A CustomResourceDefinition without its schema, which is large and not needed here.
#[derive(Deserialize)]
struct Crd {
    spec: CrdSpec,
}

#[derive(Deserialize)]
struct CrdSpec {
    names: CustomResourceDefinitionNames,
    versions: Vec<CrdVersion>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CrdVersion {
    #[serde(default)]
    additional_printer_columns: Vec<CustomResourceColumnDefinition>,
    #[serde(default)]
    subresources: CustomResourceSubresources,
}

fn spec(kind: Kind) -> Option<&'static CrdSpec> {
    static ALL: LazyLock<Vec<Crd>> = LazyLock::new(|| {
        crd::for_plane(&DnsLabel::platform()).iter().filter_map(|crd| Crd::deserialize(crd).ok()).collect()
    });
    ALL.iter().map(|crd| &crd.spec).find(|spec| spec.names.kind == kind.name())
}

/// A kind's short names, such as `cr`.
pub(crate) fn short_names(kind: Kind) -> &'static [String] {
    spec(kind).and_then(|spec| spec.names.short_names.as_deref()).unwrap_or_default()
}

/// Whether a kind has a CRD without a status, as Template has.
pub(crate) fn lacks_status(kind: Kind) -> bool {
    spec(kind).and_then(|spec| spec.versions.first()).is_some_and(|version| version.subresources.status.is_none())
}

/// A kind's `additionalPrinterColumns`.
pub(crate) fn printer_columns(kind: Kind) -> &'static [CustomResourceColumnDefinition] {
    spec(kind).and_then(|spec| spec.versions.first()).map_or(&[], |version| &version.additional_printer_columns)
}
