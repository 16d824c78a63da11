//! Lets people log in to the planes that Berth runs, through the issuers in the state folder's `authentication.yaml`.

use std::{path::Path, time::Duration};

use anyhow::{Context as _, bail, ensure};
use berth_host::{ControlPlane, UserValidationRule, files};
use berth_kube::{Api, Discovery, ObjectExt, ObjectMutExt, Resource};
use berth_model::{
    json::{to_text, to_value},
    manifest, well_known,
};
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::Value;

/// The file's name in the state folder.
pub const FILE: &str = "authentication.yaml";
const LOGIN_ROLE: &str = "berth:login";

/// The admin's own AuthenticationConfiguration. It stays JSON, so that every field reaches the API server as written.
pub struct Issuers(Value);

impl Issuers {
    /// Reads the file in a folder. If the file does not exist, there are no issuers.
    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        let file = folder.join(FILE);
        let text = if file.exists() { std::fs::read(&file)? } else { berth_host::authentication(vec![]).into() };
        Self::parse(&text).with_context(|| file.display().to_string())
    }

    fn parse(text: &[u8]) -> anyhow::Result<Self> {
        let [mut config] = <[Value; 1]>::try_from(manifest::documents(text).map_err(anyhow::Error::msg)?)
            .ok()
            .context("it must hold one document")?;
        ensure!(config.kind() == "AuthenticationConfiguration", "its kind must be AuthenticationConfiguration");
        // Kubernetes 1.33 knows only this version, whose fields are those of v1.
        config.set_api_version("apiserver.config.k8s.io/v1beta1");
        for (index, jwt) in config.get_mut("jwt").and_then(Value::as_array_mut).into_iter().flatten().enumerate() {
            ensure!(
                jwt["issuer"]["url"].as_str().is_some_and(|url| url.starts_with("https://")),
                "jwt[{index}].issuer.url must start with https://"
            );
            // Reserve these prefixes. Otherwise anyone who can choose their name at the issuer could log in as the
            // plane's admin, or as one of Berth's services.
            let reserved = to_value(UserValidationRule {
                expression: "!user.username.startsWith('system:') && !user.username.startsWith('berth:') && user.groups.all(g, !g.startsWith('system:'))",
                message: "names that start with system: or berth: are reserved",
            });
            let admin_rules = jwt["userValidationRules"].as_array().cloned().unwrap_or_default();
            jwt["userValidationRules"] = admin_rules.into_iter().chain([reserved]).collect();
        }
        Ok(Self(config))
    }

    /// Whether a plane's API server has other issuers than these.
    pub fn differ_from(&self, servers: &ControlPlane) -> bool {
        std::fs::read(servers.authentication_file()).is_ok_and(|old| old != self.0.to_string().as_bytes())
    }

    /// Writes the issuers to an API server's configuration, and stops the server if they have changed. A running server
    /// would take up to a minute to reload the file, and would ignore an invalid one.
    pub async fn configure(&self, servers: &ControlPlane) -> anyhow::Result<()> {
        let (file, text) = (servers.authentication_file(), self.0.to_string());
        if files::write(&file, text)? {
            servers.api_server.stop(Duration::ZERO).await?;
        }
        Ok(())
    }

    /// Lists the issuers in a ConfigMap that anyone may read, so that `berth login` needs only the plane's address.
    pub async fn publish(&self, api: &Api) -> anyhow::Result<()> {
        let issuers: Vec<&Value> = self.0["jwt"].as_array().into_iter().flatten().map(|jwt| &jwt["issuer"]).collect();
        if issuers.is_empty() {
            api.delete_if(&Resource::CLUSTER_ROLE_BINDINGS.object("", LOGIN_ROLE), Default::default()).await?;
            return Ok(());
        }
        let metadata = ObjectMeta {
            namespace: Some(well_known::SYSTEM_NAMESPACE.into()),
            name: Some(well_known::ISSUERS.into()),
            ..ObjectMeta::default()
        };
        api.apply_as(&ConfigMap {
            metadata,
            data: Some([("issuers".into(), to_text(issuers))].into()),
            ..ConfigMap::default()
        })
        .await?;
        let Ok(policies) = manifest::documents(include_bytes!("../../../../deploy/policies/with-issuers/login.yaml"))
        else {
            bail!("login.yaml does not parse")
        };
        for policy in policies {
            Discovery::default().apply(api, policy).await?;
        }
        Ok(())
    }
}

/// Under Compose: makes the state volume's file the same as the one in the host's BERTH_DIR.
pub fn copy_from(host: &Path, state: &Path) -> anyhow::Result<()> {
    // Validate the file first, so that an invalid one is reported and not copied.
    Issuers::read(host)?;
    if host.join(FILE).exists() {
        files::write(&state.join(FILE), std::fs::read(host.join(FILE))?).map(drop)
    } else {
        files::remove(&state.join(FILE))
    }
}
