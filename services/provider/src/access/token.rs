//! Requests a service account's token, and checks that it has its rights.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context as _, bail};
use berth_kube::{Api, Login, Path, Resource};
use berth_model::{Time, kinds::Access};
use chrono::{SubsecRound, TimeDelta, Utc};
use futures::future::try_join_all;
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    authorization::v1::{
        NonResourceAttributes, ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
        SubjectAccessReview, SubjectAccessReviewSpec,
    },
    rbac::v1::PolicyRule,
};
use tokio::time::{Instant, sleep};

use super::objects::{self, Desired, ObjectRef, RbacFields};

const STANDARD_LIFE: TimeDelta = TimeDelta::hours(1);
/// Kubernetes issues no token with a shorter lifetime. If an Access expires sooner, its token stops working because the
/// worker revokes the grant.
const SHORTEST_LIFE: TimeDelta = TimeDelta::minutes(10);
const LONGEST_LIFE: TimeDelta = TimeDelta::hours(24);
/// How long the API server's RBAC cache may take to learn of a new binding.
const AUTHORIZER_LAG: Duration = Duration::from_secs(10);

pub(super) struct Token {
    pub text: String,
    pub issued: Time,
    pub expires: Time,
}

/// Requests a token that is valid until the Access expires, but for at least ten minutes and at most an hour. With
/// `lastingToken`, the upper limit is a day. If the Access never expires, the token is valid for an hour.
pub(super) async fn request(api: &Api, access: &Access) -> anyhow::Result<Token> {
    let issued = Utc::now().trunc_subsecs(0);
    let until_expiry =
        access.spec.expires_at.map(|expiry| (expiry - issued + TimeDelta::seconds(2)).max(SHORTEST_LIFE));
    let life =
        until_expiry.unwrap_or(STANDARD_LIFE).min(if access.spec.lasting_token { LONGEST_LIFE } else { STANDARD_LIFE });
    let spec = TokenRequestSpec { expiration_seconds: Some(life.num_seconds()), ..TokenRequestSpec::default() };
    let request = serde_json::to_value(TokenRequest { spec, ..TokenRequest::default() })?;
    let answer = api.create(&objects::service_account(access).path().join("token"), &request).await?;
    let status = serde_json::from_value::<TokenRequest>(answer)?.status.filter(|status| !status.token.is_empty());
    let status = status.context("the cluster's answer has no token")?;
    let expires = Time::from_timestamp(status.expiration_timestamp.0.as_second(), 0)
        .context("the token's expiry is out of range")?;
    // If the cluster's clock is far behind, every new token would seem to have expired, and be renewed in an endless
    // loop.
    if expires < issued + TimeDelta::minutes(1) {
        bail!("the cluster issued a token that ends at {expires}. Check its clock");
    }
    Ok(Token { text: status.token, issued, expires })
}

/// For each binding, builds a *sample*: an access review of one action that the binding should allow. Also returns the
/// names of the bound roles that do not exist.
pub(super) async fn samples(
    api: &Api,
    desired: &BTreeMap<ObjectRef, Desired>,
) -> anyhow::Result<(Vec<SelfSubjectAccessReviewSpec>, Vec<String>)> {
    let bindings = desired.iter().filter_map(|(binding, desired)| Some((binding, desired.rbac.role_ref.as_ref()?)));
    let samples = bindings.map(|(binding, role_ref)| async {
        let role = match &*role_ref.kind {
            "Role" => ObjectRef::new(Resource::ROLES, &binding.namespace, &role_ref.name),
            _ => ObjectRef::new(Resource::CLUSTER_ROLES, "", &role_ref.name),
        };
        let rules = match desired.get(&role) {
            Some(own) => own.rbac.rules.clone(),
            None => match api.get(&role.path()).await? {
                Some(existing) => RbacFields::of(&existing).rules,
                None => return Ok((None, Some(role.name))),
            },
        };
        anyhow::Ok((rules.iter().flatten().find_map(|rule| sample(rule, &binding.namespace)), None))
    });
    let (samples, missing): (Vec<_>, Vec<_>) = try_join_all(samples).await?.into_iter().unzip();
    Ok((samples.into_iter().flatten().collect(), missing.into_iter().flatten().collect()))
}

/// An access review of one action that a rule allows when it is bound in `namespace`. An empty `namespace` means the
/// whole cluster.
fn sample(rule: &PolicyRule, namespace: &str) -> Option<SelfSubjectAccessReviewSpec> {
    let first = |list: &Option<Vec<String>>| list.as_ref()?.first().cloned();
    let verb = Some(rule.verbs.first()?.clone());
    let Some(resource) = first(&rule.resources) else {
        // A rule for `nonResourceURLs` takes effect only through a ClusterRoleBinding, so there is nothing to check in
        // a namespace.
        let path = Some(first(&rule.non_resource_urls).filter(|_| namespace.is_empty())?);
        let non_resource_attributes = Some(NonResourceAttributes { verb, path });
        return Some(SelfSubjectAccessReviewSpec { non_resource_attributes, resource_attributes: None });
    };
    let (resource, subresource) = resource.split_once('/').unwrap_or((&resource, ""));
    let attributes = ResourceAttributes {
        verb,
        group: Some(first(&rule.api_groups)?),
        resource: Some(resource.into()),
        subresource: Some(subresource.into()),
        name: first(&rule.resource_names),
        namespace: Some(namespace.into()),
        ..ResourceAttributes::default()
    };
    Some(SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), non_resource_attributes: None })
}

/// How a new token's rights are checked.
pub(super) enum Check<'a> {
    /// With a SelfSubjectAccessReview that uses the token. This also shows that any proxy in front of the API server
    /// accepts the token.
    AsUser(Box<Login>),
    /// With a SubjectAccessReview of this user, on the worker's existing connection. This saves a TLS handshake, so
    /// that a cluster from a warm pool is handed out sooner.
    AboutUser(String, &'a Api),
}

/// Waits until the cluster allows the action of each access review in `samples`. The authorizer works from a cache, so
/// without this a user's first command could be refused just after their request says Granted.
pub(super) async fn await_rights(check: &Check<'_>, samples: &[SelfSubjectAccessReviewSpec]) -> anyhow::Result<()> {
    let api = match check {
        Check::AsUser(login) => &Api::new(login).await?,
        Check::AboutUser(_, api) => *api,
    };
    let deadline = Instant::now() + AUTHORIZER_LAG;
    if samples.is_empty() {
        api.get(&Path::fixed("/api")).await?;
    }
    let is_allowed = async |spec: SelfSubjectAccessReviewSpec| {
        let status = match check {
            Check::AsUser(_) => api.create_as(&SelfSubjectAccessReview { spec, ..Default::default() }).await?.status,
            Check::AboutUser(user, _) => {
                let SelfSubjectAccessReviewSpec { resource_attributes, non_resource_attributes } = spec;
                let spec = SubjectAccessReviewSpec {
                    user: Some(user.clone()),
                    resource_attributes,
                    non_resource_attributes,
                    ..Default::default()
                };
                api.create_as(&SubjectAccessReview { spec, ..Default::default() }).await?.status
            }
        };
        anyhow::Ok(status.is_some_and(|status| status.allowed))
    };
    for sample in samples {
        while !is_allowed(sample.clone()).await? {
            if Instant::now() > deadline {
                bail!("the roles are bound, but the cluster does not allow {}", serde_json::to_value(sample)?);
            }
            sleep(Duration::from_millis(2)).await;
        }
    }
    Ok(())
}
