//! Forwards a write to an Account of this API to the stored Account (`config.kiosk.sh`). The API server has already
//! checked the caller's RBAC on this API's resource.

use berth_kube::{ObjectExt, ObjectMutExt};
use berth_model::{Kind, kinds::VIEWS};
use http::Method;
use serde_json::Value;

use crate::{
    error::ApiError,
    kind::{ViewKind, api_version},
    objects::account_view,
    request::{APPLY, ApiRequest},
    views::Views,
};

impl Views {
    pub(crate) async fn forward_account_write(
        &self,
        request: &ApiRequest,
        name: Option<&str>,
    ) -> Result<(u16, Value), ApiError> {
        let resource = ViewKind::Accounts.resource();
        let path = name.map_or_else(|| resource.within(""), |name| resource.object("", name));
        // Server-side apply creates a missing object, and the API server has checked only the verb `patch`. So check
        // here that the caller may also `create`.
        if request.content_type == APPLY && self.api.get(&path).await?.is_none() {
            self.require(&request.caller, "create", (VIEWS, ViewKind::Accounts.plural()), "", "Ask an admin").await?;
        }
        let mut body = request.body.clone();
        if body.api_version() == api_version() {
            body.set_api_version(&Kind::Account.api_version());
        }
        let content_type = if request.method == Method::PATCH { &request.content_type } else { "application/json" };
        let mut path = request.with_query_parameters(path, &["dryRun", "fieldManager", "force"]);
        if request.method != Method::DELETE {
            // Without strict validation, a misspelt `limit` would be dropped silently, and the account would be
            // unlimited.
            path = path.with("fieldValidation", "Strict");
        }
        match self
            .api
            .send(request.method.clone(), &path, content_type, Some(&body).filter(|body| !body.is_null()))
            .await
        {
            Ok((code, stored)) => Ok((code, account_view(stored))),
            Err(error) if error.code() == Some(409) && request.method == Method::POST => {
                Err(ApiError::exists(error.to_string()))
            }
            Err(error) => Err(error.into()),
        }
    }
}
