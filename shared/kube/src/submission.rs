//! A user's manifest in the form in which it is sent to an API server.

use berth_model::manifest::{self, Manifest};

use crate::Error;

/// The size limit of a Bundle's manifest. etcd stores at most 1.5 MiB under one key, and a Bundle needs some of that
/// for its status and its managed fields.
const LARGEST_BUNDLE: usize = 1_500_000;

/// One object to apply or delete, checked and encoded. It takes far less memory than its [`Manifest`], and sending it
/// takes next to no processor time.
pub struct Submission {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
    /// What to do, or why the manifest cannot be sent.
    pub(crate) operation: Result<Operation, Error>,
}

pub(crate) enum Operation {
    Apply { json: Box<[u8]> },
    Delete { uid: Option<String> },
}

impl Submission {
    /// Prepares to apply a manifest, or to delete its object.
    pub fn new(manifest: &Manifest, delete: bool) -> Self {
        let operation = || match delete {
            true => Operation::Delete { uid: manifest.uid.clone() },
            false => Operation::Apply { json: manifest::to_json(&manifest.object).into_bytes().into() },
        };
        Self {
            api_version: manifest.api_version().into(),
            kind: manifest.kind().into(),
            namespace: manifest.namespace().map(Into::into),
            name: manifest.name().into(),
            operation: check(manifest).map(|()| operation()),
        }
    }

    /// The `kind`; empty if there is none.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The namespace, if the object gives one.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// The name; empty if there is none.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// Fails if a manifest is not an object for an API server.
pub(crate) fn check(manifest: &Manifest) -> Result<(), Error> {
    let checked = match (manifest.kind(), &manifest.object) {
        ("Config", object) if object.get("clusters").is_some() => {
            Err("this is a kubeconfig; see `berth import`".into())
        }
        ("", object) if object.get("scheduler").is_some() => {
            Err("this is OpenControlPlane's configuration; see `berth config import`".into())
        }
        ("Bundle", object) if manifest.group() == "berth.dev" && object.to_string().len() > LARGEST_BUNDLE => {
            Err(format!(
                "a Bundle may hold {LARGEST_BUNDLE} bytes of manifests. Give the files to `berth bundle`, which takes 32 MB"
            ))
        }
        _ => manifest.check(),
    };
    checked.map_err(Error::invalid)
}
