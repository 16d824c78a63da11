//! A typed object, as services cache it. The writes that can be made from one are in `planner/object_writes.rs`.

use serde::Deserialize;
use serde_json::Value;

use crate::{Key, Kind, Meta, Spec, Status, json::ObjectExt, well_known};

/// An object of the kind that `S` is the spec of.
#[derive(Clone, Debug, PartialEq)]
pub struct Object<S: Spec> {
    /// Where it lives.
    pub key: Key,
    /// Its metadata.
    pub meta: Meta,
    /// The desired state; the default if the object has no spec.
    pub spec: S,
    /// The observed state; the default if the object has no status.
    pub status: Status<S::Detail>,
}

#[derive(Deserialize)]
#[serde(bound = "S: Spec")]
struct Stored<S: Spec> {
    metadata: Meta,
    spec: Option<S>,
    status: Option<Status<S::Detail>>,
}

impl<S: Spec> Stored<S> {
    fn parse(json: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct MetadataOnly {
            metadata: Meta,
        }
        if ![Kind::Template, Kind::RoleBinding, Kind::Namespace].contains(&S::KIND) {
            return serde_json::from_slice(json);
        }
        // These kinds have their fields at the top level, not under `spec`. Of the three, Berth keeps a status only for
        // a Namespace, in an annotation.
        let MetadataOnly { mut metadata } = serde_json::from_slice(json)?;
        let status =
            metadata.annotations.remove(well_known::SPACE_STATUS).and_then(|text| serde_json::from_str(&text).ok());
        Ok(Self { metadata, spec: Some(serde_json::from_slice(json)?), status })
    }
}

impl<S: Spec> Object<S> {
    /// Reads an object of the platform plane, as its API server gave it.
    pub fn from_platform(object: &Value) -> serde_json::Result<Self> {
        let key = Key::platform(S::KIND, object.namespace(), object.name()).map_err(serde::de::Error::custom)?;
        Self::parse(key, &serde_json::to_vec(object)?)
    }

    /// Reads an object from its JSON form.
    pub fn parse(key: Key, json: &[u8]) -> serde_json::Result<Self> {
        let Stored::<S> { metadata: mut meta, spec, status } = Stored::parse(json)?;
        // Validate the uid: it becomes part of finalizers and names, and a tenant plane is not trusted to send a
        // well-formed one.
        if meta.uid.parse::<crate::DnsLabel>().is_err() {
            return Err(serde::de::Error::custom("metadata.uid is missing or malformed"));
        }
        meta.annotations.remove(crate::manifest::LAST_APPLIED);
        Ok(Self { key, meta, spec: spec.unwrap_or_default(), status: status.unwrap_or_default() })
    }

    /// An object that no plane stores, such as a Worker.
    pub fn local(key: Key, spec: S) -> Self {
        Self { key, meta: Meta::default(), spec, status: Status::default() }
    }

    /// Whether `observedGeneration` is current, so that the status describes this spec.
    pub fn is_observed(&self) -> bool {
        self.status.observed_generation == self.meta.generation
    }
}
