//! Objects as `berth get` prints them: annotated with their plane, and without the values of embedded Secrets.

use berth_kube::{ObjectExt, ObjectMutExt};
use berth_model::{
    Any, Key, Kind, Time,
    json::{AnyCondition, Document, named, to_value},
    kinds::{Ref, Space, VERSION, VIEWS, views::BriefCondition},
    well_known,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::Value;

use crate::{
    fleet::Fleet,
    names::kind_name,
    redact::{hide_secrets, strip_bookkeeping},
    status::Health,
};

/// Annotation on a printed object: the plane that holds it.
pub(crate) const PLANE: &str = "berth.dev/plane";
/// Annotation on a printed orphan: why it is one.
pub(crate) const ORPHANED: &str = "berth.dev/orphaned";
const READY: &str = "Ready";

/// The JSON of an object of any kind, safe to print.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Printable(pub(crate) Value);

impl Printable {
    /// As `kind/name`.
    pub fn kind_and_name(&self) -> String {
        format!("{}/{}", self.0.kind().to_ascii_lowercase(), self.0.name())
    }

    pub(crate) fn created(&self) -> Option<Time> {
        self.0.created()
    }

    pub(crate) fn ready_condition(&self) -> AnyCondition<'_> {
        self.0.condition(READY)
    }

    pub(crate) fn annotated(mut self, key: &str, value: &str) -> Self {
        self.0.set_annotation(key, value);
        self
    }
}

#[derive(Serialize)]
struct SyntheticStatus {
    phase: String,
    conditions: [BriefCondition; 1],
}

#[derive(Serialize)]
struct WorkerSpec<'a> {
    group: String,
    host: String,
    clusters: Vec<&'a str>,
}

#[derive(Serialize)]
struct SpaceSpec<'a> {
    account: &'a str,
    cluster: Option<Ref>,
}

impl Fleet {
    /// An object, a plane or a worker, ready to print.
    pub fn printable(&self, key: &Key) -> Printable {
        let object = match self.graph.get(key) {
            Some(Any::Plane(plane)) => self.synthesize(key, &plane.spec),
            Some(Any::Namespace(namespace)) => as_space(namespace, self.redacted(key).object_meta()),
            _ if key.kind() == Kind::Worker => {
                let worker = self.workers().remove(key).unwrap_or_default();
                let clusters = worker.clusters.iter().map(|cluster| cluster.key.name()).collect();
                self.synthesize(key, WorkerSpec { group: worker.group, host: worker.host, clusters })
            }
            _ => self.redacted(key),
        };
        Printable(object).annotated(PLANE, key.plane())
    }

    fn redacted(&self, key: &Key) -> Value {
        let mut object = self.stored(key).unwrap_or_default();
        strip_bookkeeping(&mut object);
        hide_secrets(&mut object);
        object
    }

    /// Gives a plane or a worker the shape of a Kubernetes object, so that tables and scripts need no special case.
    fn synthesize(&self, key: &Key, spec: impl Serialize) -> Value {
        let status = self.status(key);
        let is_ready = match status.health {
            Health::Fine => "True",
            Health::Unknown => "Unknown",
            Health::Stuck | Health::Waiting => "False",
        };
        let ready = BriefCondition { r#type: READY.into(), status: is_ready.into(), message: status.message };
        let object = Document::new(key.kind().api_version(), key.kind().name(), named(key.name()), spec);
        to_value(object.with_status(SyntheticStatus { phase: status.phase, conditions: [ready] }))
    }
}

/// Users know a space as the kind Space, and not as the Namespace that stores it.
fn as_space(namespace: &Space, mut metadata: ObjectMeta) -> Value {
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove(well_known::SPACE_STATUS);
    }
    let spec = SpaceSpec { account: namespace.account(), cluster: namespace.cluster() };
    let space = Document::new(format!("{VIEWS}/{VERSION}"), kind_name(Kind::Namespace), metadata, spec);
    to_value(space.with_status(&namespace.status))
}
