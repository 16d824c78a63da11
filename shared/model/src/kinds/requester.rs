//! A reference from the platform plane to a request in any plane.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Key, Kind, Object, Spec};

/// A request in any plane.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Requester {
    /// Its plane.
    pub plane: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its uid.
    pub uid: String,
    /// The user who created the request, if the request records one.
    pub user: Option<String>,
}

impl Requester {
    /// A reference to a request, without its user.
    pub fn of<S: Spec>(request: &Object<S>) -> Self {
        let key = &request.key;
        Self {
            plane: key.plane().to_string(),
            namespace: key.namespace().into(),
            name: key.name().into(),
            uid: request.meta.uid.clone(),
            user: None,
        }
    }

    /// The key of the request, given its kind; `None` if a name is not valid.
    pub fn key(&self, kind: Kind) -> Option<Key> {
        Key::new(&self.plane.parse().ok()?, kind, &self.namespace, &self.name).ok()
    }
}
