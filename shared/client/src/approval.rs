//! Approving or denying another user's AccessRequest.

use anyhow::{Context as _, ensure};
use berth_bus::events::Action;
use berth_model::{
    Reason,
    json::ObjectExt,
    kinds::{AccessApprovalSpec, AccessRequestSpec, Ruling, phase},
    manifest, well_known,
};

use crate::{
    client::Client,
    manifests,
    operation::{Operation, Stored},
    progress::Progress,
};

/// The options for an approval or a denial.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Review {
    /// The request's digest when it was reviewed, which its status shows. The call fails if the request has changed
    /// since. If this is `None`, the decision applies to the request as it is now.
    pub digest: Option<String>,
    /// The reason for the decision, which goes into the audit log.
    pub reason: String,
}

impl Client {
    /// Approves an AccessRequest, and returns the stored approval. It fails if the access-granter does not count the
    /// approval. An approval also stops counting if the request changes afterwards.
    pub async fn approve(&self, name: &str, review: &Review) -> anyhow::Result<AccessApprovalSpec> {
        self.decide(name, review, Ruling::Approve).await
    }

    /// Denies an AccessRequest that needs approval, and returns the stored denial. It outweighs any approvals.
    pub async fn deny(&self, name: &str, review: &Review) -> anyhow::Result<AccessApprovalSpec> {
        self.decide(name, review, Ruling::Deny).await
    }

    async fn decide(&self, name: &str, review: &Review, decision: Ruling) -> anyhow::Result<AccessApprovalSpec> {
        let stored = Operation::start(self).read::<AccessRequestSpec>(name).await?;
        let Stored { object: request, json, .. } =
            stored.with_context(|| format!("there is no AccessRequest named {name}"))?;
        let cluster = request.spec.cluster_ref.as_ref();
        let cluster =
            cluster.with_context(|| format!("{name} does not wait for approval: {}", request.status.message()))?;
        let (digest, approver) = (request.digest(cluster), self.user().await?);
        ensure!(
            review.digest.as_ref().is_none_or(|reviewed| *reviewed == digest),
            "{name} has changed since that digest was taken. Look at it again"
        );
        let user = request
            .user()
            .with_context(|| format!("{name} has no annotation {}, so no approval can count", well_known::REQUESTER))?;
        ensure!(!well_known::is_same_user(user, &approver), "{name} is your own request. Another user has to judge it");
        if decision == Ruling::Deny && request.status.phase == phase::GRANTED {
            self.report(Progress::Warning(format!(
                "{name} is granted, and a denial ends that only if it needed approval. `berth access revoke` always does"
            )));
        }
        // The spec is shown as its author wrote it, without the defaults that the typed form would add.
        self.report(Progress::Step(format!("{user} asks for:\n{}", manifest::to_yaml(&json.spec_as()?).trim_end())));

        let reason = review.reason.clone();
        let spec = AccessApprovalSpec { request: request.requester(), digest, approver, decision, reason };
        // Approvals are stored in the platform plane, whichever plane the request is in.
        let (platform, (key, approval)) =
            (self.in_platform(), manifests::approval(&spec, self.with_groups(Default::default()).await?)?);
        let mut operation = Operation::start(&platform);
        operation.submit(Action::Apply, &[approval]).await?;
        // Wait until the access-granter has seen the AccessApproval, or until the AccessApproval is gone. It is deleted
        // with its request, and a denial may already have caused the request's deletion.
        while let Some(Stored { object: stored, .. }) = operation.read::<AccessApprovalSpec>(key.name()).await? {
            if stored.is_observed() {
                ensure!(
                    stored.status.reason() != Reason::NotCounted,
                    "your decision is recorded, but {}",
                    stored.status.message()
                );
                break;
            }
            operation.pause("").await?;
        }
        Ok(spec)
    }
}
