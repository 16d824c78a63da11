//! Runs a planner on a service's replicas: either on the leader alone, or on all of them with the planes sharded.

use std::convert::Infallible;

use berth_model::{DnsLabel, Planner};

use crate::{Controller, Member, Membership, Service};

/// How many heartbeats a leader may miss before a standby takes over.
const MAX_MISSED_HEARTBEATS: u32 = 5;

impl Service {
    /// Joins the leader election among this role's replicas, under a random id.
    pub async fn join_leader_election(&self) -> anyhow::Result<Member> {
        let id: DnsLabel = uuid::Uuid::new_v4().to_string().parse()?;
        Member::join(self, id, String::new(), MAX_MISSED_HEARTBEATS).await
    }

    /// Runs a planner until SIGTERM or SIGINT. Only the leader plans. A standby keeps its cache current, so that it can
    /// take over at once.
    pub async fn lead<P: Planner<Job = Infallible>>(&self, planner: P) -> anyhow::Result<()> {
        let member = self.join_leader_election().await?;
        let controller = Controller::new(self, planner);
        let updates = self.bus.follow(None, P::READS);
        let work = controller.run(
            updates,
            member.membership(),
            |membership| membership.leading,
            |job| async move { match job {} },
        );
        member.until_stopped(work).await
    }

    /// Like [`Self::lead`], but the planes are sharded across the replicas. `plane_of` says which plane a task belongs
    /// to.
    pub async fn share<P: Planner<Job = Infallible>>(
        &self,
        planner: P,
        plane_of: fn(&P::Task) -> DnsLabel,
    ) -> anyhow::Result<()> {
        let (member, controller) = (self.join_leader_election().await?, Controller::new(self, planner));
        let (own, updates) = (member.id().clone(), self.bus.follow(None, P::READS));
        let is_own = |membership: &Membership, task: &P::Task| membership.has_plane(&own, &plane_of(task));
        let work = controller.run_share(updates, member.membership(), is_own, |job| async move { match job {} });
        member.until_stopped(work).await
    }
}
