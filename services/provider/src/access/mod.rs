//! Issues an Access in its target, and revokes it.
//!
//! To issue one, the worker creates a service account and its roles and bindings (`objects`, `owned`), gets a token
//! (`token`) or has the API server trust an issuer (`oidc`), and has the watcher write the kubeconfig into the
//! request's Secret. To revoke one, it deletes those objects, bindings first, and then removes the Access's finalizer.

pub(crate) mod objects;
mod oidc;
mod owned;
mod secrets;
mod sweep;
mod token;
mod used_marker;

use std::time::Duration;

use anyhow::{Context as _, bail};
use berth_kube::{Api, Login, ObjectExt, Resource};
use berth_model::{Failure, Op, Readiness, Reason, Secret, Write, kinds::*, names, well_known};
use chrono::Utc;
use futures::future::{try_join, try_join_all};
use objects::ACCESS_UID_LABEL;
pub(crate) use owned::remove_all_grants;
use serde_json::{Value, json};
use token::Check;
pub(crate) use used_marker::first_use;

use crate::{
    deliver::termination,
    plan::{
        is_narrowed,
        status::{revocation_pending, revoked},
    },
    space_quota::AwaitedQuota,
    target::{CALL_TIMEOUT, Connection, Target},
    worker::Worker,
};

impl Worker {
    /// Issues or renews an Access. After a failure, returns how long to wait before the next attempt.
    pub(crate) async fn grant(&self, access: &Access, cluster: &Cluster) -> Option<Duration> {
        let status_on_error = |error: &anyhow::Error| {
            if let Some(quota) = error.downcast_ref::<AwaitedQuota>() {
                return Readiness::reconciling(phase::PENDING, Reason::Waiting, quota.to_string());
            }
            let status = Readiness::stalled(phase::PENDING, Reason::GrantFailed, format!("{error:#}"));
            // If only a renewal has failed, the old token still works, and the Access stays Ready.
            let still_works = access.is_observed()
                && access.status.is_ready()
                && access.status.detail.token_expires_at > Some(Utc::now());
            if still_works { status.in_phase(phase::GRANTED).still_ready() } else { status }
        };
        let target = self.target(cluster);
        self.attempt(access, &target, self.issue(access, cluster, &target), status_on_error).await
    }

    /// Revokes an Access that is deleted or has expired. After a failure, returns how long to wait.
    pub(crate) async fn revoke(&self, access: &Access, cluster: &Cluster) -> Option<Duration> {
        let target = self.target(cluster);
        let is_terminating = std::cell::Cell::new(false);
        let work = async {
            let (connection, permit) = (target.await_connection().await?, target.revoking.acquire().await?);
            delete_objects(&connection.api, access, &target.identity).await?;
            drop(permit);
            if let Some(name) = access.spec.home_namespace.as_ref().filter(|_| access.spec.is_namespace_only())
                && let Some(namespace) = terminating_namespace(&connection.api, access, &target.identity, name).await?
            {
                is_terminating.set(true);
                let blocked = termination::obstacle(&namespace)
                    .map(|cause| Readiness::stalled("Revoking", Reason::DeletionBlocked, cause));
                return Ok(blocked.and_then(|status| access.set_conditions(&status, Utc::now())));
            }
            self.distrust(access, cluster, &target).await?;
            Ok(revoked(access, Utc::now()))
        };
        let retry = self.attempt(access, &target, work, |error| revocation_pending(&format!("{error:#}"))).await;
        retry.or(is_terminating.get().then_some(Duration::from_secs(1)))
    }

    /// Runs `work`, unless the Access is backing off from a failure, and writes the resulting status.
    async fn attempt(
        &self,
        access: &Access,
        target: &Target,
        work: impl Future<Output = anyhow::Result<Option<Write>>>,
        status_on_error: impl Fn(&anyhow::Error) -> Readiness,
    ) -> Option<Duration> {
        if let Some(delay) = target.grant_delay(access) {
            return Some(delay);
        }
        let (write, succeeded) = match work.await {
            Ok(write) => (write, true),
            Err(error) => {
                tracing::warn!("{}: {error:#}", access.key);
                (access.set_conditions(&status_on_error(&error), Utc::now()), false)
            }
        };
        match self.controller.write(write).await {
            Ok(_) | Err(Failure::Conflict) if succeeded => {
                target.grant_done(access);
                None
            }
            _ => Some(target.grant_failed(access)),
        }
    }

    async fn issue(&self, access: &Access, cluster: &Cluster, target: &Target) -> anyhow::Result<Option<Write>> {
        let limit = if is_narrowed(access) { &target.revoking } else { &target.granting };
        let (connection, permit) = (target.await_connection().await?, limit.acquire().await?);
        let (api, desired) = (&connection.api, objects::render(access, &target.identity));
        if access.meta.generation > 1 {
            // The Access was edited. Remove the rights that it has lost before adding new ones, so that the token never
            // has both the old and the new.
            owned::prune(api, ACCESS_UID_LABEL, &access.meta.uid, |object_ref, object| {
                desired.get(object_ref).is_some_and(|desired| desired.grants_same_rights_as(object))
            })
            .await?;
        }
        // A grant that is Ready and unchanged is only being renewed, and has its bindings already.
        if !(access.is_observed() && access.status.is_ready())
            && let Some(space) = &access.spec.space
            && let Some(quota) = self.awaited_quota(api, cluster, space).await?
        {
            bail!(quota);
        }
        let create = |bindings: bool| {
            try_join_all(
                desired
                    .iter()
                    .filter(move |(object_ref, _)| object_ref.is_binding() == bindings)
                    .map(|(object_ref, desired)| owned::create_or_update(api, object_ref, desired)),
            )
        };
        let prepared = futures::try_join!(create(false), used_marker::write(api, cluster, &target.identity));
        if prepared.is_err() && access.meta.generation > 1 && !(access.is_observed() && access.status.is_ready()) {
            // The error may be that someone else's role has the name of one that this request defines. A binding to
            // that name would then give rights that were never authorized, so remove the bindings.
            owned::prune(api, ACCESS_UID_LABEL, &access.meta.uid, |object_ref, _| !object_ref.is_binding()).await?;
        }
        let (created, is_first_holder) = prepared?;
        // For an OIDC grant, release the concurrency permit now. An issuer that does not answer takes half a minute to
        // fail, and would keep other grants and revocations waiting.
        let permit = access.spec.oidc.is_none().then_some(permit);
        if !is_first_holder {
            // This cluster from a warm pool has already served another request. Mark it as protected, or releasing this
            // request would destroy it together with the earlier user's data.
            let protect = cluster.patch(json!({"metadata": {"labels": {well_known::PROTECTED: "true"}}}));
            self.controller.write(Some(protect).filter(|_| !cluster.meta.flag(well_known::PROTECTED))).await?;
            bail!(
                "{} has already served another request, and is now protected. Release this request and ask again",
                cluster.key
            );
        }
        let (mut issued, mut entries) = (AccessStatus::default(), std::collections::BTreeMap::new());
        let mut warning = String::new();
        let account = created.iter().find(|object| object.kind() == "ServiceAccount");
        let mut check = None;
        let (kubeconfig, credential) = match (&access.spec.oidc, account) {
            (Some(oidc), _) => {
                // Configure the issuer before creating the bindings, so that no binding is left if the driver cannot
                // configure it.
                self.trust(access, cluster, target, api).await?;
                create(true).await?;
                issued.is_trusted = true;
                let name = format!("{}--{}", cluster.key.namespace(), cluster.key.name());
                let (context, plugin) = (format!("{name}--{}", oidc.name), oidc::kubelogin(oidc));
                (
                    user_login(&connection, access).to_yaml_with_plugin(&name, &context, &oidc.name, plugin),
                    format!("trust in {}", oidc.issuer),
                )
            }
            (None, Some(account)) => {
                self.distrust(access, cluster, target).await?;
                let (_, token, (samples, missing)) =
                    futures::try_join!(create(true), token::request(api, access), token::samples(api, &desired))?;
                warning = missing
                    .iter()
                    .map(|role| format!(". The role {role} does not exist there, and gives no rights until it does"))
                    .collect();
                let how = match cluster.meta.label(well_known::WARM) {
                    Some(_) => Check::AboutUser(
                        format!("system:serviceaccount:{}:{}", account.namespace(), account.name()),
                        api,
                    ),
                    None => Check::AsUser(connection.login.with_token(token.text.clone()).into()),
                };
                check = Some((how, samples));
                issued.account_uid = account.uid().map(Into::into);
                (issued.issued_at, issued.token_expires_at) = (Some(token.issued), Some(token.expires));
                entries.extend(
                    [("creationTimestamp", token.issued), ("expirationTimestamp", token.expires)]
                        .map(|(key, time)| (key.into(), time.timestamp().to_string())),
                );
                let Requester { plane, namespace, name, .. } = &access.spec.request;
                let context = names::context(plane, namespace, name);
                (
                    user_login(&connection, access).with_token(token.text).to_yaml(&context, &context),
                    format!("a token that ends at {}", token.expires),
                )
            }
            (None, None) => {
                return Ok(access.set_conditions(
                    &Readiness::ready(phase::GRANTED, Reason::Made, "the namespace exists"),
                    Utc::now(),
                ));
            }
        };
        drop(permit);

        entries.insert("kubeconfig".into(), kubeconfig);
        // Write the Secret while the rights are being checked. That is safe, since clients do not use the Secret until
        // the status is Ready.
        let delivered =
            async { self.write_secret(access, Secret(entries)).await.context("cannot write the request's Secret") };
        let checked = try_join_all(check.iter().map(|(how, samples)| token::await_rights(how, samples)));
        // The request's plane may be unresponsive. Stop waiting for it if the Access is deleted or edited, because the
        // worker cannot act on that change until this job has finished. Cancelling here is safe, because no write to
        // the target is in flight that could be applied after a revocation.
        let access_changed = self.controller.until(|engine| {
            engine.object(&access.key).is_none_or(|latest| latest.meta().generation != access.meta.generation)
        });
        (issued.secret_name, _) = tokio::select! {
            biased;
            () = access_changed => return Ok(None),
            done = try_join(delivered, checked) => done?,
        };
        let scope =
            access.spec.namespace().map(|namespace| format!("the namespace {namespace} of ")).unwrap_or_default();
        let remark =
            cluster.meta.annotation(well_known::PROVIDER_INFO).map(|remark| format!(", {remark}")).unwrap_or_default();
        let status = Readiness::ready(
            phase::GRANTED,
            Reason::Issued,
            format!("access to {scope}{}{remark}{warning}", cluster.key),
        );
        Ok(access.update_status(&status, issued, Utc::now()).map(|write| write.audited("issued", credential)))
    }

    /// Writes the kubeconfig's Secret, with a few retries. The watcher refuses the write until it has seen the provider
    /// label on the request. That label is set before the Access is created, but reaches the watcher through another
    /// watch, and may be late.
    async fn write_secret(&self, access: &Access, secret: Secret) -> anyhow::Result<Option<String>> {
        let Requester { uid, user, .. } = access.spec.request.clone();
        let op = match user.filter(|_| access.spec.is_private) {
            Some(user) => Op::DeliverPrivately(uid, user, secret),
            None => Op::Deliver(uid, secret),
        };
        let write = Write::new(&access.request_key().context("the Access names no valid request")?, op);
        for pause in [10, 50, 250, 1000] {
            match self.controller.write([write.clone()]).await {
                Err(Failure::Refused(_) | Failure::Conflict) => tokio::time::sleep(Duration::from_millis(pause)).await,
                result => return Ok(result?.name),
            }
        }
        Ok(self.controller.write([write]).await?.name)
    }
}

/// The cluster's address and TLS settings for a user's kubeconfig, without any credential.
fn user_login(connection: &Connection, access: &Access) -> Login {
    let Login { server, ca, server_name, insecure, proxy, .. } = connection.login.clone();
    let server_name = server_name.filter(|_| server == connection.public_url);
    Login {
        server: connection.public_url.clone(),
        ca,
        server_name,
        insecure,
        // Leave the proxy out if its URL holds a password, or if it comes from the worker's own environment.
        proxy: proxy
            .filter(|url| !url.contains('@') && connection.login.proxy_from_environment().as_ref() != Some(url)),
        namespace: access.spec.namespace().map(Into::into),
        ..Login::default()
    }
}

/// Reads a tenant's namespace after [`delete_objects`]. Returns it while it is terminating, and otherwise `None`.
///
/// If the Access is not Ready, the call that creates the namespace may still be in flight: the cluster may have hung,
/// or the cluster's previous worker may have sent the call. Nothing would delete a namespace that appears after the
/// Access is gone. So this waits for as long as such a call can take, and deletes once more.
async fn terminating_namespace(
    api: &Api,
    access: &Access,
    identity: &str,
    name: &str,
) -> anyhow::Result<Option<Value>> {
    let path = Resource::NAMESPACES.object("", name);
    let mut namespace = api.get(&path).await?;
    if !access.status.is_ready() && !namespace.as_ref().is_some_and(ObjectExt::is_deleting) {
        tokio::time::sleep(CALL_TIMEOUT).await;
        delete_objects(api, access, identity).await?;
        namespace = api.get(&path).await?;
    }
    Ok(namespace.filter(ObjectExt::is_deleting))
}

async fn delete_objects(api: &Api, access: &Access, identity: &str) -> anyhow::Result<()> {
    // First delete the bindings that the spec names, by name, so that the rights are gone as soon as possible. Finding
    // them by label, as `prune` does below, is slower: a list waits up to 100 ms for the API server's cache, and takes
    // longer the more grants the cluster has.
    let desired = objects::render(access, identity);
    let named = desired.iter().filter(|(object_ref, _)| access.spec.is_namespace_only() || object_ref.is_binding());
    try_join_all(named.map(|(object_ref, desired)| async move {
        match api.get(&object_ref.path()).await?.filter(|object| desired.owns(object)) {
            Some(object) => owned::remove(api, object_ref, &object).await,
            None => Ok(()),
        }
    }))
    .await?;
    if !access.spec.is_namespace_only() {
        owned::prune(api, ACCESS_UID_LABEL, &access.meta.uid, |_, _| false).await?;
    }
    Ok(())
}
