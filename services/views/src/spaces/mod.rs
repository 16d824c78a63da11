//! Writes to a Space, which become writes to its namespace in the platform plane.

mod create;
mod wish;

use berth_kube::Path;
use berth_model::{kinds::*, marks};
use http::Method;
use serde_json::{Value, json};
use wish::Wish;

use crate::{
    Views,
    call::{APPLY, Call},
    sight::{Sort, show_space},
    wire::Refusal,
};

const NAMESPACES: (&str, &str) = ("", "namespaces");
/// The tenancy service writes to the namespace too.
const ATTEMPTS: usize = 5;

/// The Space that a PUT or PATCH asks for.
fn wanted(call: &Call, mut shown: Value) -> Result<Value, Refusal> {
    match &*call.content_type {
        _ if call.method == Method::PUT => return Ok(call.body.clone()),
        "application/json-patch+json" => {
            let patch: json_patch::Patch =
                serde_json::from_value(call.body.clone()).map_err(|fault| Refusal::new(400, fault.to_string()))?;
            json_patch::patch(&mut shown, &patch).map_err(|fault| Refusal::new(400, fault.to_string()))?;
        }
        // A Space has no lists to merge, so the other sorts of patch agree.
        _ => json_patch::merge(&mut shown, &call.body),
    }
    Ok(shown)
}

impl Views {
    pub(crate) async fn change_space(&self, call: &Call, name: &str) -> Result<(u16, Value), Refusal> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            let (stored, shown) = match self.get(&call.caller, Sort::Spaces, name).await {
                Err(missing) if missing.code == 404 && call.content_type == APPLY => {
                    if call.body["metadata"]["name"] != name {
                        return Err(Refusal::new(400, "the name in the body is not the one in the URL"));
                    }
                    self.require(
                        &call.caller,
                        "create",
                        (VIEWS, Sort::Spaces.plural()),
                        "",
                        "An admin can bind kiosk-edit",
                    )
                    .await?;
                    return Ok((201, self.create_space(call, &call.body).await?));
                }
                found => found?,
            };
            match self.edit_space(call, stored, shown).await {
                Err(conflict) if conflict.code == 409 && attempts.next().is_some() => {}
                // A client that gave up on a creation and applies again must not be told that it is done.
                Ok(stored)
                    if !call.is_dry_run() && stored["metadata"]["annotations"][marks::INITIALIZING].is_string() =>
                {
                    return Ok((200, self.await_opening(stored).await?));
                }
                stored => {
                    return stored.and_then(|stored| Ok((200, show_space(&Space::from_platform(&stored)?, &stored))));
                }
            }
        }
    }

    async fn edit_space(&self, call: &Call, stored: Value, shown: Value) -> Result<Value, Refusal> {
        let (space, old, new) = (Space::from_platform(&stored)?, Wish::of(&shown)?, wanted(call, shown)?);
        let (wish, name) = (Wish::of(&new)?, space.key.name());
        let moves = wish.cluster.as_ref().is_some_and(|wanted| {
            space
                .cluster()
                .is_none_or(|own| own.name != wanted.name || !["", &own.namespace].contains(&&*wanted.namespace))
        });
        let changes = [
            ("metadata.name", wish.name != name),
            ("spec.account", !["", space.account()].contains(&&*wish.account)),
            ("spec.cluster", moves),
        ];
        if let Some((field, _)) = changes.iter().find(|(_, has_changed)| *has_changed) {
            return Err(Refusal::invalid(name, field, "it cannot change. Create another space"));
        }
        if new["metadata"]["resourceVersion"]
            .as_str()
            .is_some_and(|given| !["", &space.meta.resource_version].contains(&given))
        {
            return Err(Refusal::new(409, format!("the space {name} has changed; read it again")));
        }
        if wish.markings() == old.markings() {
            return Ok(stored);
        }
        let verb = if call.method == Method::PUT { "update" } else { "patch" };
        let is_admin = self.may(&call.caller, verb, NAMESPACES, name).await?;
        let mut edit = wish.edit(old.markings(), space.members_markings(), is_admin)?;
        if edit.is_admins && !is_admin {
            return Err(Refusal::forbidden(format!(
                "a member can change only the annotation {} of a space",
                marks::QUOTA_WANTED
            )));
        }
        json_patch::merge(&mut edit.patch, &json!(space.meta.version()));
        Ok(self.api.merge(&call.carry(Path::from(&space.key), &["dryRun"]), &json!({"metadata": edit.patch})).await?)
    }

    pub(crate) async fn delete_space(&self, call: &Call, name: &str) -> Result<Value, Refusal> {
        let (stored, shown) = self.get(&call.caller, Sort::Spaces, name).await?;
        let space = Space::from_platform(&stored)?;
        // By then the members' binding may be gone.
        if space.meta.is_deleting() {
            return Ok(shown);
        }
        let remedy = format!("Members can if their account's spec.space.clusterRole is {SPACE_ADMIN}");
        self.require(&call.caller, "delete", NAMESPACES, name, &remedy).await?;
        let mut options =
            json!({"preconditions": {"uid": space.meta.uid}, "dryRun": call.is_dry_run().then_some(["All"])});
        json_patch::merge(
            &mut options["preconditions"],
            &call.body["preconditions"].as_object().cloned().unwrap_or_default().into(),
        );
        let (_, left) =
            self.api.send(Method::DELETE, &Path::from(&space.key), "application/json", Some(&options)).await?;
        Ok(Space::from_platform(&left).map_or(shown, |space| show_space(&space, &left)))
    }
}
