//! CustomResourceDefinitions, generated from the Rust types.

use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

use crate::{DnsLabel, Kind, Spec, Status, kinds::*, well_known};

/// The CRDs that a plane needs.
pub fn for_plane(plane: &DnsLabel) -> Vec<Value> {
    let all = [
        cluster_request(),
        access_request(),
        cluster(),
        cluster_profile(),
        scheduler_config(),
        provider_config(),
        access(),
        access_policy(),
        access_approval(),
        account(),
        account_quota(),
        template(),
        template_instance(),
        bundle(),
        delivery(),
    ];
    let stored = |crd: &Value| Kind::stored_in(plane).iter().any(|kind| crd["spec"]["names"]["kind"] == kind.name());
    all.into_iter().filter(stored).collect()
}

/// An Account's schema, for views to serve under its own group.
pub fn account_schema() -> Value {
    Definition::of::<AccountSpec>(&[]).schema
}

const PHASE: (&str, &str) = ("Phase", ".status.phase");

fn cluster_request() -> Value {
    let columns = [
        ("Purpose", ".spec.purpose"),
        PHASE,
        ("Cluster", ".status.cluster.name"),
        ("Cluster-NS", ".status.cluster.namespace"),
    ];
    let mut crd = Definition::of::<ClusterRequestSpec>(&columns)
        .short(&["cr", "creq"])
        .selectable(&[".spec.purpose", ".status.phase"]);
    crd.schema["properties"]["status"]["x-kubernetes-validations"] = json!([{"rule": "has(self.cluster) || !has(oldSelf.cluster)", "message": "cluster may not be removed once set"}]);
    crd.finish()
}

fn access_request() -> Value {
    Definition::of::<AccessRequestSpec>(&[PHASE]).short(&["ar", "areq"]).selectable(&[".status.phase"]).finish()
}

fn cluster() -> Value {
    let path = |field: &str, key: &str| format!(".metadata.{field}.{}", key.replace('.', "\\."));
    let (version, provider) = (path("labels", well_known::RUNNING_VERSION), path("labels", well_known::PROVIDER));
    let mut crd = Definition::of::<ClusterSpec>(&[
        ("Purposes", ".spec.purposes"),
        PHASE,
        ("Version", &version),
        ("Provider", &provider),
    ])
    .wide("Profile", ".spec.profile")
    .wide("Info", &path("annotations", well_known::PROVIDER_INFO))
    .wide("Worker", &path("annotations", well_known::WORKER))
    .selectable(&[".spec.profile"]);
    crd.columns.push(json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}));
    // This rule is not on `ClusterSpec`, which is also a SchedulerConfig's template, where the profile may change.
    crd.schema["properties"]["spec"]["properties"]["profile"]["x-kubernetes-validations"] =
        json!([{"rule": "self == oldSelf", "message": "profile is immutable"}]);
    crd.finish()
}

fn cluster_profile() -> Value {
    let (provider, config) = (".spec.providerRef.name", ".spec.providerConfigRef.name");
    let mut crd = Definition::of::<ClusterProfileSpec>(&[("Provider", provider), ("Config", config)]);
    crd.has_status = false;
    crd.short(&["cprof", "profile"]).selectable(&[provider, config]).finish()
}

fn scheduler_config() -> Value {
    Definition::of::<SchedulerConfigSpec>(&[PHASE]).finish()
}

fn provider_config() -> Value {
    Definition::of::<ProviderConfigSpec>(&[("Provider", ".spec.provider"), PHASE]).needs_spec().finish()
}

fn access() -> Value {
    let columns = [
        ("Cluster", ".spec.cluster"),
        ("Plane", ".spec.request.plane"),
        ("Request-NS", ".spec.request.namespace"),
        ("Request", ".spec.request.name"),
        PHASE,
    ];
    Definition::of::<AccessSpec>(&columns).needs_spec().finish()
}

fn access_policy() -> Value {
    Definition::of::<AccessPolicySpec>(&[("Namespaces", ".spec.namespaces"), PHASE]).finish()
}

fn access_approval() -> Value {
    let columns = [
        ("Request-NS", ".spec.request.namespace"),
        ("Request", ".spec.request.name"),
        ("Decision", ".spec.decision"),
        ("Approver", ".spec.approver"),
    ];
    Definition::of::<AccessApprovalSpec>(&columns).needs_spec().finish()
}

fn account() -> Value {
    let mut crd = Definition::of::<AccountSpec>(&[PHASE]);
    // The name is used as the value of the label `kiosk.sh/account`, which has this limit.
    crd.schema["properties"]["metadata"]["properties"] = json!({"name": {"type": "string", "maxLength": 63}});
    crd.finish()
}

fn account_quota() -> Value {
    let columns = [("Account", ".spec.account"), PHASE, ("Used", ".status.total.used"), ("Hard", ".status.total.hard")];
    Definition::of::<AccountQuotaSpec>(&columns).needs_spec().finish()
}

fn template() -> Value {
    let mut crd = Definition::of::<TemplateSpec>(&[]);
    crd.has_status = false;
    if let Some(properties) = crd.schema["properties"].as_object_mut() {
        let fields = properties.remove("spec").and_then(|spec| spec["properties"].as_object().cloned());
        properties.extend(fields.unwrap_or_default());
    }
    crd.finish()
}

fn template_instance() -> Value {
    let mut crd = Definition::of::<TemplateInstanceSpec>(&[("Template", ".spec.template"), PHASE]).needs_spec();
    // These rules are not on `TemplateInstanceSpec`, which is also an entry in an Account, where the template may
    // change or be absent.
    let spec = &mut crd.schema["properties"]["spec"];
    spec["required"] = json!(["template"]);
    spec["properties"]["template"]["x-kubernetes-validations"] =
        json!([{"rule": "self == oldSelf", "message": "template is immutable"}]);
    crd.finish()
}

fn bundle() -> Value {
    let mut crd =
        Definition::of::<BundleSpec>(&[PHASE, ("Clusters", ".status.clusters"), ("Applied", ".status.applied")])
            .needs_spec();
    // An empty selector matches every cluster, so it must be written out and not just forgotten.
    crd.schema["properties"]["spec"]["required"] = json!(["clusters"]);
    crd.finish()
}

fn delivery() -> Value {
    let columns = [("Cluster", ".spec.cluster"), ("For", ".spec.source.kind"), ("Source", ".spec.source.name"), PHASE];
    Definition::of::<DeliverySpec>(&columns).finish()
}

struct Definition {
    kind: Kind,
    schema: Value,
    has_status: bool,
    columns: Vec<Value>,
    short_names: &'static [&'static str],
    selectable: Vec<Value>,
}

impl Definition {
    fn of<S: Spec<Detail: JsonSchema> + JsonSchema>(columns: &[(&str, &str)]) -> Self {
        let spec = structural::<S>();
        let schema = json!({"type": "object", "description": spec["description"], "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": spec,
            "status": structural::<Status<S::Detail>>(),
        }});
        let columns =
            columns.iter().map(|(name, path)| json!({"name": name, "type": "string", "jsonPath": path})).collect();
        Self { kind: S::KIND, schema, has_status: true, columns, short_names: &[], selectable: vec![] }
    }

    fn needs_spec(mut self) -> Self {
        self.schema["required"] = json!(["spec"]);
        self
    }

    fn short(self, short_names: &'static [&'static str]) -> Self {
        Self { short_names, ..self }
    }

    fn selectable(self, paths: &[&str]) -> Self {
        Self { selectable: paths.iter().map(|path| json!({"jsonPath": path})).collect(), ..self }
    }

    fn wide(mut self, name: &str, path: &str) -> Self {
        self.columns.push(json!({"name": name, "type": "string", "jsonPath": path, "priority": 10}));
        self
    }

    fn finish(mut self) -> Value {
        let mut subresources = json!({});
        if self.has_status {
            subresources["status"] = json!({});
            self = self.wide("Message", r#".status.conditions[?(@.type=="Ready")].message"#);
        } else if let Some(properties) = self.schema["properties"].as_object_mut() {
            properties.remove("status");
        }
        let kind = self.kind;
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{}.{}", kind.plural(), kind.group()), "labels": {"openmcp.cloud/cluster": "platform"}},
            "spec": {
                "group": kind.group(),
                "scope": if kind.is_namespaced() { "Namespaced" } else { "Cluster" },
                "names": {
                    "kind": kind.name(),
                    "listKind": format!("{}List", kind.name()),
                    "singular": kind.name().to_ascii_lowercase(),
                    "plural": kind.plural(),
                    "shortNames": self.short_names,
                    "categories": ["berth"],
                },
                "versions": [{
                    "name": VERSION,
                    "served": true,
                    "storage": true,
                    "subresources": subresources,
                    "additionalPrinterColumns": self.columns,
                    "selectableFields": self.selectable,
                    "schema": {"openAPIV3Schema": self.schema},
                }],
            },
        })
    }
}

/// A type's schema, in the subset of JSON Schema that Kubernetes calls structural.
fn structural<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings.with_transform(RecursiveTransform(restrict)).into_generator();
    generator.into_root_schema_for::<T>().to_value()
}

fn restrict(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("title");
    // The API server drops a null, so an optional field needs no second type.
    if let Some(Value::Array(types)) = schema.get("type") {
        schema.insert("type".into(), types[0].clone());
    }
    if let Some(Value::Array(variants)) = schema.remove("oneOf") {
        schema.insert("type".into(), json!("string"));
        schema.insert("enum".into(), variants.iter().map(|variant| variant["const"].clone()).collect());
    }
    if schema.get("additionalProperties") == Some(&json!(true)) {
        schema.remove("additionalProperties");
        schema.insert("x-kubernetes-preserve-unknown-fields".into(), json!(true));
    }
    if schema.get("format") == Some(&json!("uint32")) {
        schema.insert("format".into(), json!("int32"));
        schema.insert("maximum".into(), json!(i32::MAX));
    }
    // The API server writes defaults into users' objects, so keep only the non-empty strings.
    if schema.get("default").is_some_and(|default| default.as_str().is_none_or(str::is_empty)) {
        schema.remove("default");
    }
}
