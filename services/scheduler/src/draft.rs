//! New Clusters, and changes to the bindings of existing ones.

use std::collections::BTreeMap;

use berth_model::{
    Key, Kind, Meta, Object, Write,
    kinds::{Cluster, ClusterRequest, Kubernetes, Purpose, Tenancy, Tenant},
    names, well_known,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Map, Value, json};

use crate::{desired::DesiredCluster, fork, index::View};

/// The prefix of the generated names for the Clusters of the purpose `name`.
pub(crate) fn prefix(name: &str, purpose: &Purpose) -> String {
    match &*purpose.template.metadata.generate_name {
        "" if name.len() < 55 && Key::platform(Kind::ClusterProfile, "", name).is_ok() => format!("{name}-"),
        "" => format!("{}-", names::slug(name, 54)),
        given => given.into(),
    }
}

/// The candidate names for a request's new Cluster, in order of preference. They are not random, so a write that is
/// repeated after a crash conflicts instead of making a second cluster. The last is a hash of the request's uid, for
/// when the cluster of an earlier request of the same name is still there.
pub(crate) fn names(desired: &DesiredCluster) -> Vec<Key> {
    let (request, meta) = (desired.request, &desired.purpose.template.metadata);
    let (key, prefix) = (&request.key, prefix(&request.spec.purpose, desired.purpose));
    let mut parts = vec![key.namespace(), key.name()];
    if !key.plane().is_platform() {
        parts.insert(0, key.plane());
    }
    let mut names = Vec::new();
    if desired.purpose.capacity() == usize::MAX && meta.generate_name.is_empty() {
        names.push(if meta.name.is_empty() { request.spec.purpose.clone() } else { meta.name.clone() });
    }
    if !is_randomized(request) {
        names.push(format!("{prefix}{}", names::hash(&parts)));
    }
    names.push(format!("{prefix}{}", names::hash(&[key.plane(), &request.meta.uid])));
    let namespace = desired.namespace();
    names.iter().filter_map(|name| Key::platform(Kind::Cluster, &namespace, name).ok()).collect()
}

fn is_randomized(request: &ClusterRequest) -> bool {
    request.meta.label(well_known::RANDOMIZE_NAME) == Some("true")
}

/// A Cluster as it should become: a new one, or an existing one whose finalizers, labels or annotations change.
pub(crate) struct Draft<'a> {
    pub cluster: Cluster,
    original: Option<&'a Cluster>,
    generate_name: Option<String>,
    /// The requests that this draft binds.
    pub bound: Vec<Key>,
}

impl<'a> Draft<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        Self { cluster: cluster.clone(), original: Some(cluster), generate_name: None, bound: vec![] }
    }

    pub fn from_template(key: Key, name: &str, purpose: &Purpose) -> Self {
        let (meta, mut spec) = (&purpose.template.metadata, purpose.template.spec.clone());
        if !spec.purposes.iter().any(|listed| listed == name) {
            spec.purposes.push(name.into());
        }
        let mut meta = Meta { labels: meta.labels.clone(), annotations: meta.annotations.clone(), ..Meta::default() };
        meta.labels.entry(well_known::DELETE_WITHOUT_REQUESTS.into()).or_insert_with(|| "true".into());
        meta.annotations.extend(purpose.sleep_after.clone().map(|after| (well_known::SLEEP_AFTER.into(), after)));
        Self {
            cluster: Object { meta, ..Object::local(key, spec) },
            original: None,
            generate_name: None,
            bound: vec![],
        }
    }

    /// A new cluster with one request bound to it.
    pub fn for_request(view: &View, key: Key, desired: &DesiredCluster) -> Self {
        let mut draft = Self::from_template(key, &desired.request.spec.purpose, desired.purpose);
        if let Some(version) = desired.version {
            draft.cluster.spec.kubernetes = Some(Kubernetes { version: Some(version.into()) });
        }
        if let Ok(Ok(Some(fork))) = fork::for_request(view, desired) {
            fork.apply_to(&mut draft.cluster);
        }
        draft.generate_name =
            is_randomized(desired.request).then(|| prefix(&desired.request.spec.purpose, desired.purpose));
        draft.bind(desired.request);
        draft
    }

    pub fn is_new(&self) -> bool {
        self.original.is_none()
    }

    /// Binds a request: adds its finalizer to the Cluster and, if that is Exclusive, records the request in the
    /// Cluster's holder annotation.
    pub fn bind(&mut self, request: &ClusterRequest) {
        let (tenant, meta) = (request.tenant(), &mut self.cluster.meta);
        meta.finalizers.push(tenant.finalizer());
        if !tenant.plane.is_platform() {
            meta.annotations.insert(tenant.plane_annotation(), tenant.plane.to_string());
        }
        if let Some(warm) = meta.labels.get_mut(well_known::WARM) {
            *warm = "claimed".into();
        }
        if self.cluster.spec.tenancy == Tenancy::Exclusive {
            meta.annotations.insert(well_known::HOLDER.into(), tenant.to_string());
            self.copy_passed_metadata(request);
        }
        self.bound.push(request.key.clone());
    }

    pub fn unbind(&mut self, tenant: &Tenant) {
        let finalizer = tenant.finalizer();
        self.cluster.meta.finalizers.retain(|own| *own != finalizer);
        self.cluster.meta.annotations.remove(&tenant.plane_annotation());
    }

    /// Copies the labels and annotations that a request passes on to its Exclusive cluster. A label or annotation that
    /// is later removed from the request stays on the cluster.
    pub fn copy_passed_metadata(&mut self, request: &ClusterRequest) {
        let passed = |entries: &BTreeMap<String, String>| {
            entries
                .clone()
                .into_iter()
                .filter(|(key, _)| key.starts_with(well_known::COPIED_PREFIX) || key == well_known::LOGS_WANTED)
        };
        self.cluster.meta.labels.extend(passed(&request.meta.labels));
        self.cluster.meta.annotations.extend(passed(&request.meta.annotations));
    }

    /// The write that creates or patches the Cluster; `None` if nothing differs.
    pub fn write(&self) -> Option<Write> {
        let Object { key, meta, spec, .. } = &self.cluster;
        let write = match self.original {
            Some(original) if original.meta == *meta => return None,
            Some(original) => original.patch(json!({"metadata": {
                "finalizers": meta.finalizers,
                "labels": difference(&original.meta.labels, &meta.labels),
                "annotations": difference(&original.meta.annotations, &meta.annotations),
            }})),
            None => {
                let metadata = ObjectMeta {
                    generate_name: self.generate_name.clone(),
                    labels: Some(meta.labels.clone()),
                    annotations: Some(meta.annotations.clone()),
                    finalizers: Some(meta.finalizers.clone()),
                    ..ObjectMeta::default()
                };
                let cause = self.bound.first().map_or("to fill a warm pool".into(), |request| {
                    format!("for {request} in plane {}", request.plane())
                });
                Write::create_with_spec(key, metadata, spec).audited("ordered", cause)
            }
        };
        Some(write.on_behalf_of(self.bound.clone()))
    }
}

/// A merge patch that turns one map into the other.
fn difference(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> Map<String, Value> {
    let changed = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
    changed.map(|key| (key.clone(), json!(new.get(key)))).collect()
}
