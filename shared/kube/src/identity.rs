//! Asks an API server who the caller is, what they may do, and why it has refused their token.

use k8s_openapi::api::{
    authentication::v1::{SelfSubjectReview, TokenReview, TokenReviewSpec},
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
};

use crate::{Api, Error, Login, Resource};

/// A caller, as the server knows them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct User {
    /// Their name.
    pub name: String,
    /// Their groups, without `system:authenticated`.
    pub groups: Vec<String>,
}

impl Api {
    /// The name under which the server knows this user.
    pub async fn user(&self) -> Result<String, Error> {
        Ok(self.whoami().await?.name)
    }

    /// This user's name and groups.
    pub async fn whoami(&self) -> Result<User, Error> {
        let info = self
            .create_as(&SelfSubjectReview::default())
            .await?
            .status
            .and_then(|status| status.user_info)
            .unwrap_or_default();
        let groups = info.groups.into_iter().flatten().filter(|group| group != "system:authenticated").collect();
        Ok(User { name: info.username.unwrap_or_default(), groups })
    }

    /// Applies a service account's token Secret, and returns the token once the controller manager has filled it in.
    pub async fn await_token(&self, secret: &k8s_openapi::api::core::v1::Secret) -> anyhow::Result<String> {
        for _ in 0..600 {
            if let Some(token) = self.apply_as(secret).await?.data.and_then(|mut data| data.remove("token")) {
                return Ok(String::from_utf8(token.0)?);
            }
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
        anyhow::bail!(
            "the service account {} has got no token. Does the controller manager run?",
            secret.metadata.name.as_deref().unwrap_or_default()
        )
    }

    /// The namespace to use for an object that names none. It is `default` if this user may get or patch the resource
    /// there, and otherwise `home`, the user's own namespace.
    pub async fn default_namespace<'a>(&self, resource: &Resource, home: &'a str) -> Result<&'a str, Error> {
        if home == "default" || !resource.namespaced {
            return Ok("default");
        }
        for verb in ["get", "patch"] {
            let attributes = ResourceAttributes {
                verb: Some(verb.into()),
                group: resource.api_version.split_once('/').map(|(group, _)| group.into()),
                resource: Some(resource.plural.to_string()),
                namespace: Some("default".into()),
                ..ResourceAttributes::default()
            };
            let spec =
                SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), non_resource_attributes: None };
            if self
                .create_as(&SelfSubjectAccessReview { spec, ..Default::default() })
                .await?
                .status
                .is_some_and(|status| status.allowed)
            {
                return Ok("default");
            }
        }
        Ok(home)
    }
}

impl Login {
    /// Why the server rejects this token. A 401 response gives no reason, so this creates a TokenReview anonymously,
    /// which a plane that trusts an OpenID Connect issuer allows.
    pub async fn why_refused(&self) -> Option<String> {
        let anonymous = Api::new(&Self { certificate: None, token: None, ..self.clone() }).await.ok()?;
        let spec = TokenReviewSpec { token: Some(self.token.clone()?), audiences: None };
        let status = anonymous.create_as(&TokenReview { spec, ..TokenReview::default() }).await.ok()?.status?;
        status.error.filter(|_| status.authenticated != Some(true))
    }
}
