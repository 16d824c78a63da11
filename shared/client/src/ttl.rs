//! Changing when a ClusterRequest expires.

use std::time::Duration;

use anyhow::{Context as _, anyhow, ensure};
use berth_bus::events::Action;
use berth_kube::ObjectMutExt;
use berth_model::{Reason, Time, kinds::ClusterRequestSpec, well_known};

use crate::{
    client::Client,
    operation::{Operation, Stored, format_duration},
};

/// How to move a request's expiry.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Extension {
    /// Adds this to its current expiry. It fails for a request that has none.
    By(Duration),
    /// Sets its time to live, counted from its creation. This may also shorten it.
    Ttl(Duration),
}

/// When a request expires.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Expiry {
    /// When it will be deleted.
    pub time: Time,
    /// Whether its purpose's `maxTTL` has set that time.
    pub is_limited: bool,
}

impl Client {
    /// Sets a ClusterRequest's lease, counted from its creation. `None` removes the lease, so that only the time to
    /// live applies.
    pub async fn renew_lease(&self, name: &str, lease: Option<Duration>) -> anyhow::Result<()> {
        self.annotate_request(name, well_known::LEASE, &lease.map(format_duration).unwrap_or_default()).await
    }

    pub(crate) async fn annotate_request(&self, name: &str, annotation: &str, value: &str) -> anyhow::Result<()> {
        let mut operation = Operation::start(self);
        let stored =
            operation.read::<ClusterRequestSpec>(name).await?.filter(|stored| !stored.object.meta.is_deleting());
        let mut json = stored.with_context(|| format!("there is no request named {name}"))?.json;
        json.set_annotation(annotation, value);
        operation.submit(Action::Apply, &[json]).await
    }

    /// Moves a ClusterRequest's expiry, and waits until the scheduler confirms that.
    ///
    /// The purpose's `maxTTL` may allow less than was asked for. If it allows no more time at all, the call fails
    /// and leaves the request as it was.
    pub async fn extend(&self, name: &str, extension: Extension) -> anyhow::Result<Expiry> {
        let mut operation = Operation::start(self);
        let missing = || format!("there is no request named {name}");
        let stored = operation.read::<ClusterRequestSpec>(name).await?;
        let Stored { object: request, mut json, .. } =
            stored.filter(|stored| !stored.object.meta.is_deleting()).with_context(missing)?;
        let (created, old) = (request.meta.creation_timestamp, request.status.detail.latest_end());
        let wanted = match extension {
            Extension::Ttl(ttl) => created + ttl,
            Extension::By(by) => {
                old.with_context(|| format!("{name} has no end to move. Give it one with --ttl"))? + by
            }
        };
        ensure!(
            wanted > chrono::Utc::now(),
            "{name} is older than that, and would end at once. Use --by, or `berth release`"
        );
        let at_limit = |time: Time| {
            anyhow!(
                "{name} was not extended: it already ends at {}, which is its purpose's maxTTL",
                time.format("%F %T UTC")
            )
        };
        if let Some(old) = old.filter(|old| request.status.reason() == Reason::LimitedByMaxTTL && wanted > *old) {
            return Err(at_limit(old));
        }
        json.set_annotation(well_known::TTL, &format_duration((wanted - created).to_std()?));
        // Remove the lease too. If the `berth run` that renewed it was killed, the request would otherwise still expire
        // when the lease does.
        if request.meta.annotation(well_known::LEASE).is_some() {
            json.set_annotation(well_known::LEASE, "");
        }
        operation.submit(Action::Apply, &[json]).await?;

        // An annotation does not change the generation, so only the new expiry shows that the scheduler has seen it.
        loop {
            let Stored { object, mut json, .. } =
                operation.read::<ClusterRequestSpec>(name).await?.with_context(missing)?;
            let status = object.status;
            let (time, is_limited) =
                (status.detail.latest_end().unwrap_or(created), status.reason() == Reason::LimitedByMaxTTL);
            let has_moved_to_limit = is_limited && time < wanted && Some(time) != old;
            if has_moved_to_limit {
                // Lower the annotation to the time to live that was granted. Otherwise the request would be extended
                // further whenever the maxTTL is raised.
                json.set_annotation(well_known::TTL, &format_duration((time - created).to_std()?));
                operation.submit(Action::Apply, &[json]).await?;
                return Ok(Expiry { time, is_limited });
            }
            if (time - wanted).num_seconds() == 0 {
                return Ok(Expiry { time, is_limited });
            }
            if is_limited && time <= wanted {
                // The request was already at exactly its maxTTL, which its status did not show. Restore the old
                // annotation, or the longer time to live would take effect whenever the maxTTL is raised.
                json["metadata"]["annotations"][well_known::TTL] = request.meta.annotation(well_known::TTL).into();
                operation.submit(Action::Apply, &[json]).await?;
                return Err(at_limit(time));
            }
            operation.pause("").await?;
        }
    }
}
