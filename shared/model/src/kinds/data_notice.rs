//! What a Cluster records about its real cluster's data, so that its owners learn when the data is lost or restored.

use serde_json::{Value, json};

use super::Cluster;
use crate::{Explanation, Reason, Time};

/// The annotations, on a Cluster, that describe its data.
pub mod cluster_data {
    /// The uid of the cluster's namespace `kube-system`. It identifies the cluster's data, since it changes only when
    /// that data is lost. After a loss or a restore, the value is [`AWAITS_EMPTY`] or [`AWAITS_RESTORED`] until the
    /// cluster is reachable again.
    pub const ID: &str = "berth.dev/data-id";
    /// A value of [`ID`]: the loss has been recorded, and the cluster is being recreated empty.
    pub const AWAITS_EMPTY: &str = "lost";
    /// A value of [`ID`]: `berth restore` has restored the data, and the cluster is being started.
    pub const AWAITS_RESTORED: &str = "restored";
    /// `<time> <cause>`: when the data was found to be lost, and why. Removing the annotation clears the notice.
    pub const LOST: &str = "berth.dev/data-lost";
    /// The time of the backup from which the data was restored. Removing the annotation clears the notice.
    pub const RESTORED: &str = "berth.dev/data-restored";
}

impl Cluster {
    /// Whether someone may have stored something in it. An unused warm cluster has nothing to lose.
    pub fn may_hold_data(&self) -> bool {
        self.has_been_ready() && (!self.is_warm() || self.is_already_used())
    }

    /// The merge patch that records a loss. `id` is the new value of [`cluster_data::ID`].
    pub fn data_loss_patch(cause: &str, id: &str, now: Time) -> Value {
        let lost = format!("{} {cause}", now.format("%FT%TZ"));
        let annotations = json!({cluster_data::LOST: lost, cluster_data::RESTORED: null, cluster_data::ID: id});
        json!({"metadata": {"annotations": annotations}})
    }

    /// The notice of lost or restored data for an owner who has had the cluster since `since`. There is no notice of a
    /// loss that was found before then, or of a restore from a backup that was made before then.
    pub fn data_notice(&self, since: Time) -> Option<(Reason, Explanation)> {
        let concerns = |time: &str| time.parse::<Time>().is_ok_and(|time| time >= since);
        let loss = self.meta.annotation(cluster_data::LOST).and_then(|loss| loss.split_once(' '));
        if let Some((time, cause)) = loss.filter(|(time, _)| concerns(time)) {
            let remedy = format!(
                "Put its contents back, or restore a backup that was made with --clusters. \
                 An admin clears this notice by removing {} from the Cluster",
                cluster_data::LOST
            );
            let cause = format!("its data was lost, and it runs without it: at {time}, {cause}");
            return Some((Reason::DataLost, Explanation::new(cause, remedy)));
        }
        let time = self.meta.annotation(cluster_data::RESTORED).filter(|time| concerns(time))?;
        Some((Reason::DataRestored, format!("its data was put back from the backup of {time}").into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_those_who_had_the_cluster_before_its_data_was_lost_are_told() {
        let at = |seconds| Time::from_timestamp(seconds, 0).unwrap();
        let mut stored = Cluster::data_loss_patch("its folder was gone", "new", at(100));
        stored["metadata"]["annotations"][cluster_data::RESTORED] = "1970-01-01T00:05:00Z".into();
        (stored["metadata"]["name"], stored["metadata"]["namespace"]) = (json!("a"), json!("b"));
        stored["metadata"]["uid"] = json!("uid");
        let cluster = Cluster::from_platform(&stored).unwrap();

        let reasons = [100, 101, 301].map(|since| cluster.data_notice(at(since)).map(|(reason, _)| reason));
        assert_eq!(reasons, [Some(Reason::DataLost), Some(Reason::DataRestored), None]);
        assert!(cluster.data_notice(at(0)).unwrap().1.cause().ends_with("00:01:40Z, its folder was gone"));
    }
}
