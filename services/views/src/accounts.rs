//! Writes to an Account go to the stored one. The API server has checked the caller's RBAC on the view.

use berth_model::{Kind, kinds::VIEWS};
use http::Method;
use serde_json::Value;

use crate::{
    Views,
    call::{APPLY, Call},
    sight::{Sort, as_view},
    wire::{self, Refusal},
};

impl Views {
    pub(crate) async fn pass_on(&self, call: &Call, name: Option<&str>) -> Result<(u16, Value), Refusal> {
        let resource = Sort::Accounts.resource();
        let path = name.map_or_else(|| resource.within(""), |name| resource.object("", name));
        if call.content_type == APPLY && self.api.get(&path).await?.is_none() {
            self.require(&call.caller, "create", (VIEWS, Sort::Accounts.plural()), "", "Ask an admin").await?;
        }
        let mut body = call.body.clone();
        if body["apiVersion"] == wire::api_version() {
            body["apiVersion"] = Kind::Account.api_version().into();
        }
        let content_type = if call.method == Method::PATCH { &call.content_type } else { "application/json" };
        let mut path = call.carry(path, &["dryRun", "fieldManager", "force"]);
        if call.method != Method::DELETE {
            // A misspelt limit must not pass for none.
            path = path.with("fieldValidation", "Strict");
        }
        match self.api.send(call.method.clone(), &path, content_type, Some(&body).filter(|body| !body.is_null())).await
        {
            Ok((code, stored)) => Ok((code, as_view(stored))),
            Err(fault) if fault.code() == Some(409) && call.method == Method::POST => {
                Err(Refusal::exists(fault.to_string()))
            }
            Err(fault) => Err(fault.into()),
        }
    }
}
