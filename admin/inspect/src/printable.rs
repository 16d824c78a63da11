//! Objects as `berth get` prints them: annotated with their plane, and without the values of embedded Secrets.

use berth_kube::{ObjectExt, ObjectMutExt};
use berth_model::{
    Any, Key, Kind, Time,
    kinds::{Ref, Space, VERSION, VIEWS},
    well_known,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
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

/// The fields of a condition that tables show.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    r#type: String,
    pub status: String,
    pub message: String,
}

impl Printable {
    /// As `kind/name`.
    pub fn kind_and_name(&self) -> String {
        format!("{}/{}", self.0.kind().to_ascii_lowercase(), self.0.name())
    }

    pub(crate) fn created(&self) -> Option<Time> {
        self.0.created()
    }

    pub(crate) fn ready_condition(&self) -> Option<Condition> {
        let conditions = Vec::<Condition>::deserialize(&self.0["status"]["conditions"]).ok()?;
        conditions.into_iter().find(|condition| condition.r#type == READY)
    }

    pub(crate) fn annotated(mut self, key: &str, value: &str) -> Self {
        self.0.set_annotation(key, value);
        self
    }
}

/// An object that no plane stores in the form in which it is printed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Synthetic<Spec, Status> {
    api_version: String,
    kind: &'static str,
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Serialize)]
struct SyntheticStatus {
    phase: String,
    conditions: [Condition; 1],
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
        let ready = Condition { r#type: READY.into(), status: is_ready.into(), message: status.message };
        to_json(Synthetic {
            api_version: key.kind().api_version(),
            kind: key.kind().name(),
            metadata: ObjectMeta { name: Some(key.name().into()), ..ObjectMeta::default() },
            spec,
            status: SyntheticStatus { phase: status.phase, conditions: [ready] },
        })
    }
}

/// Users know a space as the kind Space, and not as the Namespace that stores it.
fn as_space(namespace: &Space, mut metadata: ObjectMeta) -> Value {
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove(well_known::SPACE_STATUS);
    }
    to_json(Synthetic {
        api_version: format!("{VIEWS}/{VERSION}"),
        kind: kind_name(Kind::Namespace),
        metadata,
        spec: SpaceSpec { account: namespace.account(), cluster: namespace.cluster() },
        status: &namespace.status,
    })
}

fn to_json(object: impl Serialize) -> Value {
    // This fails only for a map whose keys are not strings, and these types have none.
    serde_json::to_value(object).unwrap_or_default()
}
