//! Gets a token, and proves that it works.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context as _, bail};
use berth_kube::{Api, Login, Path, Resource};
use berth_model::{Time, kinds::Access};
use chrono::{SubsecRound, TimeDelta, Utc};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::objects::{self, Place, Wanted};

const STANDARD_LIFE: TimeDelta = TimeDelta::hours(1);
/// Kubernetes issues none shorter, so a shorter time to live depends on revocation.
const SHORTEST_LIFE: TimeDelta = TimeDelta::minutes(10);
const LONGEST_LIFE: TimeDelta = TimeDelta::hours(24);
const AUTHORIZER_LAG: Duration = Duration::from_secs(10);

pub(super) struct Token {
    pub text: String,
    pub issued: Time,
    pub expires: Time,
}

/// A token for an hour or, if the request asks for a time to live, for that.
pub(super) async fn request(api: &Api, access: &Access) -> anyhow::Result<Token> {
    let issued = Utc::now().trunc_subsecs(0);
    let until_expiry =
        access.spec.expires_at.map(|expiry| (expiry - issued + TimeDelta::seconds(2)).max(SHORTEST_LIFE));
    let life =
        until_expiry.unwrap_or(STANDARD_LIFE).min(if access.spec.lasting_token { LONGEST_LIFE } else { STANDARD_LIFE });
    let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": life.num_seconds()}});
    let answer = api.create(&objects::account(access).path().join("token"), &request).await?;
    let field =
        |name: &str| answer["status"][name].as_str().with_context(|| format!("the cluster's answer has no {name}"));
    let expires: Time = field("expirationTimestamp")?.parse()?;
    // With a clock that is far behind, the token would seem to need renewal at once, for ever.
    if expires < issued + TimeDelta::minutes(1) {
        bail!("the cluster issued a token that ends at {expires}. Check its clock");
    }
    Ok(Token { text: field("token")?.into(), issued, expires })
}

/// For each binding, one thing that it allows; and the names of the bound roles that do not exist.
pub(super) async fn samples(api: &Api, wanted: &BTreeMap<Place, Wanted>) -> anyhow::Result<(Vec<Value>, Vec<String>)> {
    let samples = wanted.iter().filter(|(place, _)| place.is_binding()).map(|(binding, Wanted { body, .. })| async {
        let (resource, namespace) = if body["roleRef"]["kind"] == "Role" {
            (Resource::ROLES, &*binding.namespace)
        } else {
            (Resource::CLUSTER_ROLES, "")
        };
        let place = Place {
            resource,
            namespace: namespace.into(),
            name: body["roleRef"]["name"].as_str().unwrap_or_default().into(),
        };
        let role = match wanted.get(&place) {
            Some(own) => Some(own.body.clone()),
            None => api.get(&place.path()).await?,
        };
        anyhow::Ok((
            role.as_ref().and_then(|role| objects::sample(&role["rules"], &binding.namespace)),
            role.is_none().then_some(place.name),
        ))
    });
    let (samples, missing): (Vec<_>, Vec<_>) = try_join_all(samples).await?.into_iter().unzip();
    Ok((samples.into_iter().flatten().collect(), missing.into_iter().flatten().collect()))
}

/// Waits until the cluster accepts the login and its authorizer has caught up, so that `Granted` means "works now".
pub(super) async fn await_rights(login: &Login, samples: &[Value]) -> anyhow::Result<()> {
    let (api, deadline) = (Api::new(login).await?, Instant::now() + AUTHORIZER_LAG);
    if samples.is_empty() {
        api.get(&Path::fixed("/api")).await?;
    }
    for sample in samples {
        let review =
            json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": sample});
        while api.create(&Path::fixed("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"), &review).await?["status"]
            ["allowed"]
            != true
        {
            if Instant::now() > deadline {
                bail!("the roles are bound, but the cluster does not allow {sample}");
            }
            sleep(Duration::from_millis(5)).await;
        }
    }
    Ok(())
}
