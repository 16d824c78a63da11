//! Writes to a Space, which become writes to its namespace in the platform plane.

mod create;
mod desired;
pub mod preview;

use berth_kube::{ObjectExt, Path};
use berth_model::{json::to_value, kinds::*, well_known};
use create::NAMESPACES;
use desired::DesiredSpace;
use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, Preconditions};
use serde_json::{Value, json};

use crate::{
    error::ApiError,
    kind::ViewKind,
    objects::space_view,
    request::{APPLY, ApiRequest},
    views::Views,
};

/// How many times an edit is tried. The tenancy service writes to the namespace too, and the caller should not see a
/// conflict that comes from that.
const ATTEMPTS: usize = 5;

/// The Space that a PUT or PATCH asks for.
fn requested(request: &ApiRequest, mut visible: Value) -> Result<Value, ApiError> {
    match &*request.content_type {
        _ if request.method == Method::PUT => return Ok(request.body.clone()),
        "application/json-patch+json" => {
            let patch: json_patch::Patch =
                serde_json::from_value(request.body.clone()).map_err(|error| ApiError::new(400, error.to_string()))?;
            json_patch::patch(&mut visible, &patch).map_err(|error| ApiError::new(400, error.to_string()))?;
        }
        // A Space has no lists to merge, so a strategic merge patch and an apply do the same as a merge patch.
        _ => json_patch::merge(&mut visible, &request.body),
    }
    Ok(visible)
}

impl Views {
    pub(crate) async fn change_space(&self, request: &ApiRequest, name: &str) -> Result<(u16, Value), ApiError> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            let (stored, visible) = match self.get(&request.caller, ViewKind::Spaces, name).await {
                Err(missing) if missing.code == 404 && request.content_type == APPLY => {
                    if request.body.name() != name {
                        return Err(ApiError::new(400, "the name in the body is not the one in the URL"));
                    }
                    self.require(
                        &request.caller,
                        "create",
                        (VIEWS, ViewKind::Spaces.plural()),
                        "",
                        "An admin can bind kiosk-edit",
                    )
                    .await?;
                    return Ok((201, self.create_space(request, &request.body).await?));
                }
                found => found?,
            };
            match self.edit_space(request, stored, visible).await {
                Err(conflict) if conflict.code == 409 && attempts.next().is_some() => {}
                // The space exists, but its members cannot use it yet. This happens when a client's create timed out
                // and it applies again. Wait as a creation does, or the client would go on too early.
                Ok(stored) if !request.is_dry_run() && stored.annotation(well_known::INITIALIZING).is_some() => {
                    return Ok((200, self.await_opening(stored).await?));
                }
                stored => {
                    return stored.and_then(|stored| Ok((200, space_view(&Space::from_platform(&stored)?, &stored))));
                }
            }
        }
    }

    async fn edit_space(&self, request: &ApiRequest, stored: Value, visible: Value) -> Result<Value, ApiError> {
        let (space, old, new) =
            (Space::from_platform(&stored)?, DesiredSpace::parse(&visible)?, requested(request, visible)?);
        let (desired, name) = (DesiredSpace::parse(&new)?, space.key.name());
        desired.check_immutable_fields(&space)?;
        if new.resource_version().is_some_and(|given| !["", &space.meta.resource_version].contains(&given)) {
            return Err(ApiError::new(409, format!("the space {name} has changed; read it again")));
        }
        if desired.metadata() == old.metadata() {
            return Ok(stored);
        }
        let verb = if request.method == Method::PUT { "update" } else { "patch" };
        let is_admin = self.is_allowed(&request.caller, verb, NAMESPACES, name).await?;
        let mut edit = desired.edit(old.metadata(), space.members_markings(), is_admin)?;
        if edit.needs_admin && !is_admin {
            return Err(ApiError::forbidden(format!(
                "a member can change only the annotation {} of a space",
                well_known::QUOTA_WANTED
            )));
        }
        json_patch::merge(&mut edit.patch, &to_value(space.meta.version()));
        Ok(self
            .api
            .merge(
                &request.with_query_parameters(Path::from(&space.key), &["dryRun"]),
                &json!({"metadata": edit.patch}),
            )
            .await?)
    }

    pub(crate) async fn delete_space(&self, request: &ApiRequest, name: &str) -> Result<Value, ApiError> {
        let (stored, visible) = self.get(&request.caller, ViewKind::Spaces, name).await?;
        let space = Space::from_platform(&stored)?;
        // Deleting a space that is already being deleted succeeds without a check of RBAC, because the members'
        // RoleBinding may be gone by now.
        if space.meta.is_deleting() {
            return Ok(visible);
        }
        let remedy = format!("Members can if their account's spec.space.clusterRole is {SPACE_ADMIN}");
        self.require(&request.caller, "delete", NAMESPACES, name, &remedy).await?;
        // The uid precondition keeps a newer space of the same name from being deleted. The caller's own preconditions
        // are merged in.
        let given = request.delete_options.preconditions.clone().unwrap_or_default();
        let options = to_value(DeleteOptions {
            preconditions: Some(Preconditions { uid: given.uid.or(Some(space.meta.uid.clone())), ..given }),
            dry_run: request.is_dry_run().then(|| vec!["All".into()]),
            ..DeleteOptions::default()
        });
        let (_, remaining) =
            self.api.send(Method::DELETE, &Path::from(&space.key), "application/json", Some(&options)).await?;
        Ok(Space::from_platform(&remaining).map_or(visible, |space| space_view(&space, &remaining)))
    }
}
