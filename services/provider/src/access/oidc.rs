//! Access through an OpenID Connect issuer: the API server is told to trust it, and its users are bound.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, bail, ensure};
use berth_kube::{Api, Path};
use berth_model::kinds::*;
use data_encoding::{BASE64URL_NOPAD, HEXLOWER};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use crate::{Worker, drivers, plan::Term, target::Target};

/// The API server takes a new configuration only once it has read every issuer's discovery document.
const LOADING: Duration = Duration::from_secs(30);
/// From Kubernetes 1.34, it shows the hash of the configuration in force.
const LOADED_METRIC: &str = "apiserver_authentication_config_controller_last_config_info{";

fn authenticator(access: &Access) -> Option<Value> {
    let oidc = access.spec.oidc.as_ref()?;
    let claim = |claim: &Option<String>, default: &str, prefix: &Option<String>| json!({"claim": claim.as_deref().filter(|claim| !claim.is_empty()).unwrap_or(default), "prefix": oidc.prefix(prefix)});
    Some(json!({
        "issuer": {"url": oidc.issuer, "audiences": [oidc.client_id], "certificateAuthority": access.spec.issuer_ca.as_deref().unwrap_or_default()},
        "claimMappings": {"username": claim(&oidc.username_claim, "sub", &oidc.username_prefix), "groups": claim(&oidc.groups_claim, "groups", &oidc.groups_prefix)},
        // With an empty prefix, an issuer could otherwise make its users system:masters.
        "userValidationRules": [{"expression": "!user.username.startsWith('system:') && user.groups.all(g, !g.startsWith('system:'))", "message": "system: is reserved"}],
    }))
}

fn shares_names(a: &Value, b: &Value) -> bool {
    ["username", "groups"].iter().any(|claim| {
        let [a, b] =
            [a, b].map(|authenticator| authenticator["claimMappings"][claim]["prefix"].as_str().unwrap_or_default());
        a.starts_with(b) || b.starts_with(a)
    })
}

/// A kubeconfig's user that logs in with kubelogin.
pub(super) fn kubelogin(oidc: &Oidc) -> Value {
    let mut arguments = ["oidc-login", "get-token", "--grant-type=auto"].map(String::from).to_vec();
    arguments.extend([format!("--oidc-issuer-url={}", oidc.issuer), format!("--oidc-client-id={}", oidc.client_id)]);
    arguments.extend(
        oidc.extra_scopes
            .iter()
            .map(|scope| format!("--oidc-extra-scope={scope}"))
            .chain(["--oidc-pkce-method=auto".into()]),
    );
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "kubectl", "args": arguments}})
}

impl Worker {
    /// Makes the cluster trust this Access's issuer. A failure leaves the others' issuers as they were.
    pub(super) async fn trust(
        &self,
        access: &Access,
        cluster: &Cluster,
        target: &Target,
        api: &Api,
    ) -> anyhow::Result<()> {
        let _turn = target.authentication.lock().await;
        let own = authenticator(access).context("the Access names no issuer")?;
        let mut all = self.other_authenticators(access, cluster, target);
        let url = &own["issuer"]["url"];
        ensure!(
            all.iter().all(|other| other["issuer"]["url"] != *url || *other == own),
            "the cluster trusts {url} for another request, with another client, claims or prefixes. Use the same"
        );
        ensure!(
            !all.iter().any(|other| other["issuer"]["url"] != *url && shares_names(other, &own)),
            "another issuer of the cluster has a prefix that overlaps this one's, so their users could pass for each other"
        );
        let others = all.clone();
        all.push(own.clone());
        let digest = self.configure(cluster, target, all).await?;
        if let Err(fault) = await_trust(api, url, &digest).await {
            target.memory().trusted.remove(&access.meta.uid);
            self.configure(cluster, target, others).await?;
            return Err(fault);
        }
        target.memory().trusted.insert(access.meta.uid.clone());
        Ok(())
    }

    /// Ends the trust in this Access's issuer, unless another needs it.
    pub(super) async fn distrust(&self, access: &Access, cluster: &Cluster, target: &Target) -> anyhow::Result<()> {
        // An Access that never got that far may be on a cluster whose driver cannot do it.
        let is_trusted = target.memory().trusted.contains(&access.meta.uid) || access.status.detail.is_trusted;
        if is_trusted {
            let _turn = target.authentication.lock().await;
            self.configure(cluster, target, self.other_authenticators(access, cluster, target)).await?;
            target.memory().trusted.remove(&access.meta.uid);
        }
        Ok(())
    }

    fn other_authenticators(&self, own: &Access, cluster: &Cluster, target: &Target) -> Vec<Value> {
        let trusted = target.memory().trusted.clone();
        self.controller.read(|view| {
            let is_in_force = |other: &&Arc<Access>| {
                other.meta.uid != own.meta.uid
                    && !other.meta.is_deleting()
                    && (trusted.contains(&other.meta.uid) || other.status.detail.is_trusted && other.status.is_ready())
            };
            let others =
                view.keys(Term::On(cluster.meta.uid.clone())).filter_map(|key| view.last_seen::<AccessSpec>(key));
            others.filter(is_in_force).filter_map(|other| authenticator(other)).collect()
        })
    }

    /// Hands the configuration to the driver, and returns its hash.
    async fn configure(
        &self,
        cluster: &Cluster,
        target: &Target,
        mut authenticators: Vec<Value>,
    ) -> anyhow::Result<String> {
        authenticators.sort_by_key(|authenticator| authenticator["issuer"]["url"].to_string());
        authenticators.dedup_by_key(|authenticator| authenticator["issuer"]["url"].clone());
        let config = self.controller.read(|view| {
            let profile = view.last_seen::<ClusterProfileSpec>(&cluster.spec.profile_key()?)?;
            view.last_seen::<ProviderConfigSpec>(&profile.config_key()?).cloned()
        });
        let driver = config
            .as_ref()
            .and_then(|config| drivers::select(&config.spec, &self.options))
            .context("the cluster's ProviderConfig is gone")?;
        let text = berth_host::authentication(authenticators);
        driver.authenticate(&target.identity, &text).await?;
        Ok(HEXLOWER.encode(&Sha256::digest(&text)))
    }
}

/// Waits until the API server has this configuration, and checks the issuer's tokens.
async fn await_trust(api: &Api, url: &Value, digest: &str) -> anyhow::Result<()> {
    let part = |value: Value| BASE64URL_NOPAD.encode(value.to_string().as_bytes());
    let unsigned = format!("{}.{}.AAAA", part(json!({"alg": "RS256"})), part(json!({"iss": url})));
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": unsigned}});
    let deadline = Instant::now() + LOADING;
    loop {
        // There is no token of the issuer to try. But only a trusted issuer's gets as far as being verified.
        let answer = api.create(&Path::fixed("/apis/authentication.k8s.io/v1/tokenreviews"), &review).await?;
        if answer["status"]["error"].as_str().is_some_and(|error| error.contains("oidc: verify token")) {
            let metrics = api.text(&Path::fixed("/metrics")).await?;
            if metrics.lines().find(|line| line.starts_with(LOADED_METRIC)).is_none_or(|line| line.contains(digest)) {
                return Ok(());
            }
        }
        if Instant::now() > deadline {
            bail!(
                "the API server cannot use the issuer {url}. It must be reachable over https; give a private authority in the annotation {}",
                berth_model::marks::ISSUER_CA
            );
        }
        sleep(Duration::from_millis(200)).await;
    }
}
