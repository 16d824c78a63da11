//! Listing and revoking the grants that are in force.

use std::time::Duration;

use anyhow::{bail, ensure};
use berth_kube::ObjectExt;
use berth_model::{
    DnsLabel, Kind,
    kinds::{Access, AccessApprovalSpec, Ref, Requester, Ruling},
    well_known,
};
use tokio::time::{Instant, sleep};

use super::connection::Platform;
use crate::manifests;

const POLL: Duration = Duration::from_millis(50);

/// Selects the grants that match all of its fields. The default selects every grant.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct GrantFilter {
    /// The Cluster, as `NAME` or `NAMESPACE/NAME`.
    pub cluster: Option<String>,
    /// The AccessRequest's plane.
    pub plane: Option<DnsLabel>,
    /// The AccessRequest's namespace.
    pub namespace: Option<DnsLabel>,
    /// The AccessRequest's name.
    pub name: Option<String>,
    /// The requesting user. A team matches whether it has used its kubeconfig or its bus context.
    pub user: Option<String>,
}

impl GrantFilter {
    /// Whether the filter selects this Access. An Access that only creates a tenant's namespace is not a grant, and
    /// never matches.
    pub fn matches(&self, access: &Access) -> bool {
        !access.spec.is_namespace_only()
            && self.selects(access.cluster_key().as_ref().map(Ref::from).as_ref(), &access.spec.request)
    }

    /// Whether the filter selects this request's grant on this cluster.
    pub fn selects(&self, cluster: Option<&Ref>, request: &Requester) -> bool {
        let is = |wanted: Option<&str>, actual: &str| wanted.is_none_or(|wanted| wanted == actual);
        self.cluster.as_deref().is_none_or(|wanted| cluster.is_some_and(|cluster| cluster.is_called(wanted)))
            && is(self.plane.as_deref(), &request.plane)
            && is(self.namespace.as_deref(), &request.namespace)
            && is(self.name.as_deref(), &request.name)
            && self
                .user
                .as_deref()
                .is_none_or(|wanted| request.user.as_deref().is_some_and(|user| well_known::is_same_user(user, wanted)))
    }
}

impl Platform {
    /// The grants on the clusters that Berth's own workers serve, including those that are being revoked.
    pub async fn grants(&self, filter: &GrantFilter) -> anyhow::Result<Vec<Access>> {
        let objects = self.list(Kind::Access, "").await?;
        let mut grants = objects.iter().map(Access::from_platform).collect::<Result<Vec<_>, _>>()?;
        grants.retain(|access| filter.matches(access));
        Ok(grants)
    }

    /// Revokes grants and deletes their AccessRequests, and returns how many there were. `reason` is for the audit log.
    ///
    /// It fails unless every cluster confirms in time. After such a failure the revocations stay pending, and complete
    /// without a second call. An empty filter is refused.
    pub async fn revoke(&self, filter: &GrantFilter, reason: &str) -> anyhow::Result<usize> {
        ensure!(*filter != GrantFilter::default(), "an empty filter would revoke every grant. Set one of its fields");
        let pending = self.grants(filter).await?;
        if pending.is_empty() {
            self.check_nothing_is_missed(filter).await?;
        }
        let approver = self.api.user().await?;
        for access in &pending {
            let (key, revocation) = manifests::approval(
                &AccessApprovalSpec {
                    request: access.spec.request.clone(),
                    digest: String::new(),
                    approver: approver.clone(),
                    decision: Ruling::Revoke,
                    reason: reason.into(),
                },
                Default::default(),
            )?;
            self.api.apply(&(&key).into(), &revocation).await?;
        }
        self.await_removal(pending).await
    }

    /// Waits until these Accesses are gone, and returns how many they were. A finalizer keeps each until its cluster
    /// has confirmed the revocation.
    pub(super) async fn await_removal(&self, mut pending: Vec<Access>) -> anyhow::Result<usize> {
        let (count, started) = (pending.len(), Instant::now());
        while let Some(first) = pending.first() {
            ensure!(
                started.elapsed() < self.timeout,
                "{} of {count} revocations are pending, and their tokens may still work. First {}: {}",
                pending.len(),
                first.key,
                first.status.message()
            );
            sleep(POLL).await;
            let mut left = self.grants(&GrantFilter::default()).await?;
            left.retain(|left| pending.iter().any(|revoked| revoked.meta.uid == left.meta.uid));
            pending = left;
        }
        Ok(count)
    }

    /// Called when no grant matches. Fails if a name may be mistyped, or if another provider has issued the
    /// credentials, so that the admin does not believe that access was revoked.
    async fn check_nothing_is_missed(&self, filter: &GrantFilter) -> anyhow::Result<()> {
        if let Some(name) = &filter.name {
            bail!(
                "no grant of Berth's is for a request named {name}; see `berth access list`. \
                 A foreign provider's ends when its request is deleted"
            );
        }
        let Some(wanted) = &filter.cluster else { return Ok(()) };
        let is_served = self.list(Kind::Cluster, "").await?.iter().any(|cluster| {
            let name = Ref { name: cluster.name().into(), namespace: cluster.namespace().into() };
            name.is_called(wanted) && cluster.annotation(well_known::WORKER).is_some()
        });
        ensure!(
            is_served,
            "Berth's workers serve no Cluster named {wanted}. A foreign provider's grants end when their requests are deleted"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use berth_model::{
        Key,
        kinds::{AccessSpec, Requester, Rights},
    };

    use super::*;

    #[test]
    fn every_field_of_a_filter_must_match_and_a_tenants_namespace_is_no_grant() {
        let request = Requester {
            plane: "platform".into(),
            namespace: "team".into(),
            name: "debug".into(),
            ..Default::default()
        };
        let spec = AccessSpec { cluster: "prod".into(), request, token: Some(Rights::default()), ..Default::default() };
        let mut access = Access::local(Key::platform(Kind::Access, "eu", "a").unwrap(), spec);
        let filter = |cluster: &str, namespace| GrantFilter {
            cluster: Some(cluster.into()),
            namespace: Some(DnsLabel::fixed(namespace)),
            ..GrantFilter::default()
        };
        assert!(filter("prod", "team").matches(&access) && filter("eu/prod", "team").matches(&access));
        assert!(!filter("us/prod", "team").matches(&access) && !filter("prod", "eu").matches(&access));

        access.spec.token = None;
        assert!(!GrantFilter::default().matches(&access));
    }
}
