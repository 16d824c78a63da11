//! Computes what this service would store if an admin applied a Space, for `berth diff`. It does no I/O.

use berth_model::{json::to_value, kinds::*};
use serde_json::{Value, json};

use super::{
    create::{check_name, choose_account, choose_cluster, name_taken, new_namespace},
    desired::DesiredSpace,
};
use crate::{error::ApiError, front_proxy::Caller, objects::space_view, visibility::Visibility};

/// The namespace that would be created for a new Space, or why the Space would be refused.
pub fn create<'a>(
    space: &Value,
    admin: &str,
    accounts: impl Iterator<Item = &'a Account>,
    clusters: impl Iterator<Item = &'a Cluster>,
) -> Result<Value, String> {
    let visibility = Visibility {
        caller: Caller { user: admin.into(), groups: Vec::new(), extra: Default::default() },
        sees_all: true,
        accounts: accounts.map(|account| (account.key.name().to_owned(), account.clone())).collect(),
    };
    let namespace = || -> Result<Value, ApiError> {
        let desired = DesiredSpace::parse(space)?;
        check_name(&desired.name)?;
        let edit = desired.edit(&MetadataTemplate::default(), MetadataTemplate::default(), true)?;
        let account = choose_account(&visibility, &desired.account, true)?;
        let placements = account.map_or(&[][..], |account| &account.status.detail.namespaces);
        let cluster = choose_cluster(&visibility, account, placements, clusters, &desired)?;
        Ok(to_value(new_namespace(&desired.name, &edit.patch, account, &cluster)?))
    };
    namespace().map_err(|error| error.message)
}

/// What applying a Space that exists would change. Only its labels and annotations can be changed.
pub struct Edit {
    /// The Space as users see it now.
    pub old: Value,
    /// The Space with the applied manifest merged in.
    pub new: Value,
    /// The merge patch for its namespace.
    pub patch: Value,
}

/// Applies a Space to the namespace that has its name, or says why that would be refused.
pub fn edit(namespace: &Value, applied: &Value) -> Result<Edit, String> {
    let edit = || -> Result<Edit, ApiError> {
        let space = Space::from_platform(namespace)?;
        if !space.is_space() {
            return Err(name_taken(space.key.name()));
        }
        let old = space_view(&space, namespace);
        let mut new = old.clone();
        json_patch::merge(&mut new, applied);
        let desired = DesiredSpace::parse(&new)?;
        desired.check_immutable_fields(&space)?;
        let edit = desired.edit(DesiredSpace::parse(&old)?.metadata(), space.members_markings(), true)?;
        let patch = json!({"metadata": edit.patch});
        Ok(Edit { old, new, patch })
    };
    edit().map_err(|error| error.message)
}
