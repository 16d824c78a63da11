//! Grants access through an OpenID Connect issuer, by adding it to the API server's AuthenticationConfiguration.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context as _, bail, ensure};
use berth_host::UserValidationRule;
use berth_kube::{Api, ExecPlugin, Path};
use berth_model::{json::to_text, kinds::*};
use data_encoding::{BASE64URL_NOPAD, HEXLOWER};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use crate::{drivers, plan::Term, target::Target, worker::Worker};

/// How long the API server may take to load a new configuration. It first fetches every issuer's discovery document.
const LOAD_TIMEOUT: Duration = Duration::from_secs(30);
/// From Kubernetes 1.34, this metric has the hash of the configuration that is in force.
const LOADED_METRIC: &str = "apiserver_authentication_config_controller_last_config_info{";

/// An entry under `jwt` in an AuthenticationConfiguration, for which `k8s-openapi` has no type.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Authenticator {
    issuer: Issuer,
    claim_mappings: ClaimMappings,
    user_validation_rules: [UserValidationRule; 1],
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Issuer {
    url: String,
    audiences: [String; 1],
    certificate_authority: String,
}

#[derive(Clone, PartialEq, Serialize)]
struct ClaimMappings {
    username: PrefixedClaim,
    groups: PrefixedClaim,
}

#[derive(Clone, PartialEq, Serialize)]
struct PrefixedClaim {
    claim: String,
    prefix: String,
}

/// Rejects user and group names that start with `system:`. Without this rule, an issuer with an empty prefix could put
/// its users into `system:masters`.
const NO_SYSTEM_NAMES: UserValidationRule = UserValidationRule {
    expression: "!user.username.startsWith('system:') && user.groups.all(g, !g.startsWith('system:'))",
    message: "system: is reserved",
};

fn authenticator(access: &Access) -> Option<Authenticator> {
    let oidc = access.spec.oidc.as_ref()?;
    let claim = |claim: &Option<String>, default: &str, prefix| PrefixedClaim {
        claim: claim.as_deref().filter(|claim| !claim.is_empty()).unwrap_or(default).into(),
        prefix: oidc.prefix(prefix),
    };
    Some(Authenticator {
        issuer: Issuer {
            url: oidc.issuer.clone(),
            audiences: [oidc.client_id.clone()],
            certificate_authority: access.spec.issuer_ca.clone().unwrap_or_default(),
        },
        claim_mappings: ClaimMappings {
            username: claim(&oidc.username_claim, "sub", &oidc.username_prefix),
            groups: claim(&oidc.groups_claim, "groups", &oidc.groups_prefix),
        },
        user_validation_rules: [NO_SYSTEM_NAMES],
    })
}

/// Whether two issuers could give a user or a group the same name, and so get each other's rights.
fn prefixes_overlap(a: &ClaimMappings, b: &ClaimMappings) -> bool {
    [(&a.username, &b.username), (&a.groups, &b.groups)]
        .iter()
        .any(|(a, b)| a.prefix.starts_with(&b.prefix) || b.prefix.starts_with(&a.prefix))
}

/// The exec plugin that logs in with kubelogin.
pub(super) fn kubelogin(oidc: &Oidc) -> ExecPlugin {
    let mut arguments = ["oidc-login", "get-token", "--grant-type=auto"].map(String::from).to_vec();
    arguments.extend([format!("--oidc-issuer-url={}", oidc.issuer), format!("--oidc-client-id={}", oidc.client_id)]);
    arguments.extend(oidc.extra_scopes.iter().map(|scope| format!("--oidc-extra-scope={scope}")));
    ExecPlugin {
        api_version: Some("client.authentication.k8s.io/v1beta1".into()),
        command: Some("kubectl".into()),
        args: Some(arguments),
        ..ExecPlugin::default()
    }
}

impl Worker {
    /// Makes the cluster trust this Access's issuer. If that fails, the issuers of other Accesses stay configured.
    pub(super) async fn trust(
        &self,
        access: &Access,
        cluster: &Cluster,
        target: &Target,
        api: &Api,
    ) -> anyhow::Result<()> {
        let _guard = target.authentication.lock().await;
        let own = authenticator(access).context("the Access names no issuer")?;
        let mut all = self.other_authenticators(access, cluster, target);
        let url = &own.issuer.url;
        ensure!(
            all.iter().all(|other| other.issuer.url != *url || *other == own),
            "the cluster trusts {url:?} for another request, with another client, claims or prefixes. Use the same"
        );
        ensure!(
            !all.iter()
                .any(|other| other.issuer.url != *url && prefixes_overlap(&other.claim_mappings, &own.claim_mappings)),
            "another issuer of the cluster has a prefix that overlaps this one's, so their users could pass for each other"
        );
        let others = all.clone();
        all.push(own.clone());
        let digest = self.configure(cluster, target, all).await?;
        if let Err(error) = await_trust(api, url, &digest).await {
            target.memory().trusted.remove(&access.meta.uid);
            self.configure(cluster, target, others).await?;
            return Err(error);
        }
        target.memory().trusted.insert(access.meta.uid.clone());
        Ok(())
    }

    /// Removes this Access's issuer from the API server's configuration, unless another Access still uses it.
    pub(super) async fn distrust(&self, access: &Access, cluster: &Cluster, target: &Target) -> anyhow::Result<()> {
        // Do nothing for an Access whose issuer was never configured. Its cluster's driver may not support issuers, and
        // the error would block the revocation for ever.
        let is_trusted = target.memory().trusted.contains(&access.meta.uid) || access.status.detail.is_trusted;
        if is_trusted {
            let _guard = target.authentication.lock().await;
            self.configure(cluster, target, self.other_authenticators(access, cluster, target)).await?;
            target.memory().trusted.remove(&access.meta.uid);
        }
        Ok(())
    }

    fn other_authenticators(&self, own: &Access, cluster: &Cluster, target: &Target) -> Vec<Authenticator> {
        let trusted = target.memory().trusted.clone();
        self.controller.read(|view| {
            let is_in_force = |other: &&Arc<Access>| {
                other.meta.uid != own.meta.uid
                    && !other.meta.is_deleting()
                    && (trusted.contains(&other.meta.uid) || other.status.detail.is_trusted && other.status.is_ready())
            };
            let others = view
                .keys(Term::AccessesTo(cluster.meta.uid.clone()))
                .filter_map(|key| view.last_seen::<AccessSpec>(key));
            others.filter(is_in_force).filter_map(|other| authenticator(other)).collect()
        })
    }

    /// Has the driver install a configuration with these issuers, and returns the configuration's hash.
    async fn configure(
        &self,
        cluster: &Cluster,
        target: &Target,
        mut authenticators: Vec<Authenticator>,
    ) -> anyhow::Result<String> {
        authenticators.sort_by_key(|authenticator| authenticator.issuer.url.clone());
        authenticators.dedup_by_key(|authenticator| authenticator.issuer.url.clone());
        let config = self.controller.read(|view| {
            let profile = view.last_seen::<ClusterProfileSpec>(&cluster.spec.profile_key()?)?;
            view.last_seen::<ProviderConfigSpec>(&profile.config_key()?).cloned()
        });
        let driver = config
            .as_ref()
            .and_then(|config| drivers::select(&config.spec, &self.options))
            .context("the cluster's ProviderConfig is gone")?;
        let text =
            berth_host::authentication(authenticators.iter().map(serde_json::to_value).collect::<Result<_, _>>()?);
        driver.authenticate(&target.identity, &text).await?;
        Ok(HEXLOWER.encode(&Sha256::digest(&text)))
    }
}

/// Waits until the API server has loaded this configuration and is able to verify the issuer's tokens.
async fn await_trust(api: &Api, url: &str, digest: &str) -> anyhow::Result<()> {
    let part = |claim: &str, value: &str| BASE64URL_NOPAD.encode(to_text(BTreeMap::from([(claim, value)])).as_bytes());
    let unsigned = format!("{}.{}.AAAA", part("alg", "RS256"), part("iss", url));
    let review =
        TokenReview { spec: TokenReviewSpec { token: Some(unsigned), audiences: None }, ..TokenReview::default() };
    let deadline = Instant::now() + LOAD_TIMEOUT;
    loop {
        // We have no real token from the issuer, so send one with a bad signature. The error shows whether the API
        // server got as far as verifying it, which it does only for an issuer that it trusts.
        let answer = api.create_as(&review).await?;
        if answer.status.and_then(|status| status.error).is_some_and(|error| error.contains("oidc: verify token")) {
            let metrics = api.text(&Path::fixed("/metrics")).await?;
            if metrics.lines().find(|line| line.starts_with(LOADED_METRIC)).is_none_or(|line| line.contains(digest)) {
                return Ok(());
            }
        }
        if Instant::now() > deadline {
            bail!(
                "the API server cannot use the issuer {url:?}. It must be reachable over https; give a private authority in the annotation {}",
                berth_model::well_known::ISSUER_CA
            );
        }
        sleep(Duration::from_millis(200)).await;
    }
}
