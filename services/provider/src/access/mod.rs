//! Carries an Access out in its target, and takes it back.

mod accounts;
mod inspect;
mod marked;
pub(crate) mod objects;
mod oidc;
mod secrets;
mod token;

use std::time::Duration;

pub(crate) use accounts::watch_accounts;
use anyhow::{Context as _, bail};
use berth_kube::{Api, Login, Resource};
use berth_model::{Failure, Op, Secret, Verdict, Write, kinds::*, marks};
use chrono::Utc;
use futures::future::try_join_all;
pub(crate) use marked::vacate;
use objects::{ACCESS_MARK, CLUSTER_MARK};
use serde_json::json;

use crate::{
    Worker,
    plan::{EXPIRED, revocation_pending},
    target::{Connection, Target},
};

/// Where a warm cluster remembers, outside any plane, whom it has served.
const USE_NAMESPACE: &str = "kube-system";

fn use_mark(identity: &str) -> String {
    format!("berth-used-{identity}")
}

impl Worker {
    pub(crate) async fn grant(&self, access: &Access, cluster: &Cluster) -> Option<Duration> {
        let failed = |fault: &anyhow::Error| {
            let verdict = Verdict::stalled(phase::PENDING, "GrantFailed", format!("{fault:#}"));
            // A renewal that fails leaves the old token working.
            let still_works = access.is_observed()
                && access.status.is_ready()
                && access.status.detail.token_expires_at > Some(Utc::now());
            if still_works { verdict.in_phase(phase::GRANTED).still_ready() } else { verdict }
        };
        let target = self.target(cluster);
        self.attempt(access, &target, self.issue(access, cluster, &target), failed).await
    }

    pub(crate) async fn revoke(&self, access: &Access, cluster: &Cluster) -> Option<Duration> {
        let target = self.target(cluster);
        let work = async {
            let (connection, lane) = (target.await_connection().await?, target.lanes.acquire().await?);
            take_back(&connection.api, access, &target.identity).await?;
            drop(lane);
            self.distrust(access, cluster, &target).await?;
            Ok(match access.meta.is_deleting() {
                true => access
                    .remove_finalizer(marks::ACCESS_FINALIZER)
                    .map(|write| write.audited("withdrawn", "the cluster has confirmed the revocation")),
                false => access.say(
                    &Verdict::stalled(EXPIRED, EXPIRED, "its time to live has passed, and it is revoked"),
                    Utc::now(),
                ),
            })
        };
        self.attempt(access, &target, work, |fault| revocation_pending(&format!("{fault:#}"))).await
    }

    /// Does `work` unless the Access is backing off, and writes its result or the verdict on its failure.
    async fn attempt(
        &self,
        access: &Access,
        target: &Target,
        work: impl Future<Output = anyhow::Result<Option<Write>>>,
        failed: impl Fn(&anyhow::Error) -> Verdict,
    ) -> Option<Duration> {
        if let Some(delay) = target.grant_delay(access) {
            return Some(delay);
        }
        let (write, succeeded) = match work.await {
            Ok(write) => (write, true),
            Err(fault) => {
                tracing::warn!("{}: {fault:#}", access.key);
                (access.say(&failed(&fault), Utc::now()), false)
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
        let (connection, lane) = (target.await_connection().await?, target.lanes.acquire().await?);
        let (api, wanted) = (&connection.api, objects::render(access, &target.identity));
        if access.meta.generation > 1 {
            // Narrow before widening.
            marked::prune(api, ACCESS_MARK, &access.meta.uid, |place, object| {
                wanted.get(place).is_some_and(|wanted| wanted.is_met_by(object))
            })
            .await?;
        }
        let put = |bindings: bool| {
            try_join_all(
                wanted
                    .iter()
                    .filter(move |(place, _)| place.is_binding() == bindings)
                    .map(|(place, wanted)| marked::put(api, place, wanted)),
            )
        };
        let prepared = futures::try_join!(put(false), mark_as_used(api, cluster, &target.identity));
        if prepared.is_err() && access.meta.generation > 1 && !(access.is_observed() && access.status.is_ready()) {
            // A binding was allowed for the request's own role. It must not stay on another's of that name.
            marked::prune(api, ACCESS_MARK, &access.meta.uid, |place, _| !place.is_binding()).await?;
        }
        let (made, is_first) = prepared?;
        // An issuer that does not answer must not keep other grants and revocations waiting.
        let lane = access.spec.oidc.is_none().then_some(lane);
        if !is_first {
            // Or the release of this request would destroy the other's data.
            let protect = cluster.patch(json!({"metadata": {"labels": {marks::PROTECTED: "true"}}}));
            self.controller.write(Some(protect).filter(|_| !cluster.meta.flag(marks::PROTECTED))).await?;
            bail!(
                "{} has already served another request, and is now protected. Release this request and ask again",
                cluster.key
            );
        }
        let (mut issued, mut entries) = (Issued::default(), std::collections::BTreeMap::new());
        let mut warning = String::new();
        let account = made.iter().find(|object| object["kind"] == "ServiceAccount");
        let mut check = None;
        let (kubeconfig, what) = match (&access.spec.oidc, account) {
            (Some(oidc), _) => {
                // First, so that nobody is bound if the driver cannot do it.
                self.trust(access, cluster, target, api).await?;
                put(true).await?;
                issued.is_trusted = true;
                let name = format!("{}--{}", cluster.key.namespace(), cluster.key.name());
                let user = (&*oidc.name, oidc::kubelogin(oidc));
                (
                    for_users(&connection, access).to_yaml_as(&name, &format!("{name}--{}", oidc.name), user),
                    format!("trust in {}", oidc.issuer),
                )
            }
            (None, Some(account)) => {
                self.distrust(access, cluster, target).await?;
                let (_, token, (samples, missing)) =
                    futures::try_join!(put(true), token::request(api, access), token::samples(api, &wanted))?;
                warning = missing
                    .iter()
                    .map(|role| format!(". The role {role} does not exist there, and gives no rights until it does"))
                    .collect();
                check = Some((connection.login.with_token(token.text.clone()), samples));
                issued.account_uid = account["metadata"]["uid"].as_str().map(Into::into);
                (issued.issued_at, issued.token_expires_at) = (Some(token.issued), Some(token.expires));
                entries.extend(
                    [("creationTimestamp", token.issued), ("expirationTimestamp", token.expires)]
                        .map(|(key, time)| (key.into(), time.timestamp().to_string())),
                );
                (
                    for_users(&connection, access).with_token(token.text).to_yaml("cluster", &self.me.group),
                    format!("a token that ends at {}", token.expires),
                )
            }
            (None, None) => {
                return Ok(access.say(&Verdict::ready(phase::GRANTED, "Made", "the namespace exists"), Utc::now()));
            }
        };
        drop(lane);

        entries.insert("kubeconfig".into(), kubeconfig);
        // Side by side, since only the status tells anyone that the Secret is ready.
        let delivered = async {
            self.write_secret(access, Secret(entries)).await.context("cannot write the Secret beside the request")
        };
        let checked = try_join_all(check.iter().map(|(login, samples)| token::await_rights(login, samples)));
        (issued.secret_name, _) = futures::try_join!(delivered, checked)?;
        let scope = access.spec.namespace().map(|home| format!("the namespace {home} of ")).unwrap_or_default();
        let remark =
            cluster.meta.annotation(marks::PROVIDER_INFO).map(|remark| format!(", {remark}")).unwrap_or_default();
        let verdict =
            Verdict::ready(phase::GRANTED, "Issued", format!("access to {scope}{}{remark}{warning}", cluster.key));
        Ok(access.report(&verdict, issued, Utc::now()).map(|write| write.audited("issued", what)))
    }

    /// The watcher refuses until it has seen the request's provider label. That is written before the Access, but
    /// comes through another watch.
    async fn write_secret(&self, access: &Access, secret: Secret) -> anyhow::Result<Option<String>> {
        let write = Write::new(
            &access.request_key().context("the Access names no valid request")?,
            Op::Deliver(access.spec.request.uid.clone(), secret),
        );
        for pause in [10, 50, 250, 1000] {
            match self.controller.write([write.clone()]).await {
                Err(Failure::Refused(_) | Failure::Conflict) => tokio::time::sleep(Duration::from_millis(pause)).await,
                result => return Ok(result?.name),
            }
        }
        Ok(self.controller.write([write]).await?.name)
    }
}

/// The cluster as its users reach it, with no credential.
fn for_users(connection: &Connection, access: &Access) -> Login {
    let Login { server, ca, server_name, insecure, .. } = connection.login.clone();
    let server_name = server_name.filter(|_| server == connection.public_url);
    Login {
        server: connection.public_url.clone(),
        ca,
        server_name,
        insecure,
        namespace: access.spec.namespace().map(Into::into),
        ..Login::default()
    }
}

/// A restored plane may take a used cluster for a warm one. The mark in the target outlasts that.
/// Returns whether the present holder is the cluster's first.
async fn mark_as_used(api: &Api, cluster: &Cluster, identity: &str) -> anyhow::Result<bool> {
    if cluster.meta.label(marks::WARM).is_none() {
        return Ok(true);
    }
    let (name, holder) = (use_mark(identity), cluster.meta.annotation(marks::HOLDER).unwrap_or("shared"));
    let mark = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {CLUSTER_MARK: identity}}, "data": {"holder": holder}});
    match api.create(&Resource::CONFIG_MAPS.within(USE_NAMESPACE), &mark).await {
        Err(fault) if fault.code() == Some(409) => {
            let old = api.get(&Resource::CONFIG_MAPS.object(USE_NAMESPACE, &name)).await?.unwrap_or_default();
            Ok(old["data"]["holder"] == holder)
        }
        created => Ok(created.map(|_| true)?),
    }
}

/// When a warm cluster first served a request, if it says.
pub(crate) async fn first_use(api: &Api, identity: &str) -> Option<berth_model::Time> {
    let mark = api.get(&Resource::CONFIG_MAPS.object(USE_NAMESPACE, &use_mark(identity))).await.ok()??;
    mark["metadata"]["creationTimestamp"].as_str()?.parse().ok()
}

async fn take_back(api: &Api, access: &Access, identity: &str) -> anyhow::Result<()> {
    if !access.spec.is_home() {
        return Ok(marked::prune(api, ACCESS_MARK, &access.meta.uid, |_, _| false).await?);
    }
    for (place, wanted) in objects::render(access, identity) {
        if let Some(namespace) = api.get(&place.path()).await?.filter(|namespace| wanted.owns(namespace)) {
            marked::remove(api, &place, &namespace).await?;
        }
    }
    Ok(())
}
