//! Takes the root cause from an object's own conditions.

use berth_model::{Key, Kind, Reason, kinds::*};

use super::finding::{Finding, root};
use crate::{
    fleet::Fleet,
    names::{arguments, title},
    status::Health,
};

/// The cause and the remedy that the object's controller has recorded.
///
/// An earlier release, or a provider that is not Berth's, records no separate remedy. Its whole message is then shown
/// as the cause.
pub(super) fn examine(fleet: &Fleet, key: &Key) -> Finding {
    let status = fleet.status(key);
    if status.health == Health::Fine {
        return Finding::Fine;
    }
    if status.message.is_empty() {
        let remedy = "Wait a moment. If this lasts, `berth doctor` checks the services";
        return root(format!("no service has reported on {} yet", title(key)), remedy);
    }
    let (reason, is_stuck) = (Reason::from(&status.reason), status.health == Health::Stuck);
    let recorded = fleet.graph.get(key).map(|object| object.status().explanation()).unwrap_or_default();
    let (cause, remedy) = match (admin_remedy(fleet, key, &reason, is_stuck), recorded.remedy()) {
        (Some(remedy), _) => (&*status.message, remedy),
        (None, Some(remedy)) => (recorded.cause(), remedy.into()),
        (None, None) if is_stuck => (&*status.message, format!("Correct {}, and publish it again", title(key))),
        (None, None) => (&*status.message, "Wait: this needs no help".into()),
    };
    match reason {
        // The message is the driver's raw output, so add that it comes from the driver, and for which object.
        Reason::DriverFailed => root(format!("the driver fails for {}: {cause}", title(key)), remedy),
        _ => root(cause, remedy),
    }
}

/// Remedies that a condition does not give, mostly because they name a command or another object.
fn admin_remedy(fleet: &Fleet, key: &Key, reason: &Reason, is_stuck: bool) -> Option<String> {
    let object = arguments(key);
    Some(match (key.kind(), reason) {
        (Kind::Cluster, Reason::DriverFailed) => {
            let profile = fleet.get::<ClusterProfileSpec>(&fleet.get::<ClusterSpec>(key)?.spec.profile_key()?)?;
            let config = &profile.spec.provider_config_ref.name;
            format!("Mend the driver, or its settings in the ProviderConfig {config}. The worker tries again by itself")
        }
        (Kind::Cluster, Reason::Unreachable | Reason::Unusable) => {
            format!("Bring the cluster or the way to it back. If it is gone for good, run `berth force-delete {object}`")
        }
        (Kind::Cluster, Reason::UnsupportedVersion) => {
            "Set spec.kubernetes.version to one that its profile offers".into()
        }
        (Kind::ClusterRequest, Reason::UnsupportedVersion | Reason::NoMatchingCluster) => {
            format!("Change what its annotations ask for with `berth annotate {object} --overwrite`")
        }
        (Kind::AccessRequest, Reason::DeniedByApprover) => {
            format!("A denial stands: delete it with `berth delete {object}` and ask again")
        }
        (Kind::SchedulerConfig, Reason::InvalidConfiguration) => {
            "Correct that field, and publish the SchedulerConfig again".into()
        }
        (_, Reason::PoolRefused | Reason::ClusterRefused | Reason::AccessRefused | Reason::WriteRefused) => {
            "Remove what the platform plane objects to, such as a quota or an admission policy. Berth tries again by itself"
                .into()
        }
        (_, Reason::NoSeat) => {
            "Raise the account's limits, or add a cluster that it may use. The space is then placed by itself".into()
        }
        (Kind::Access, _) if is_stuck => {
            "Make what is missing in the cluster, or ask for other rights. The worker tries again by itself".into()
        }
        (Kind::Delivery, _) if is_stuck => {
            let source = title(&fleet.get::<DeliverySpec>(key)?.source_key()?);
            format!("Correct {source}, or clear the obstacle in the cluster. The worker tries again by itself")
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{condition, fleet, key};

    const MESSAGE: &str = "no room. Run away. Add a disk";

    /// The cause and the remedy for a stalled request, whose reason this release does not know.
    fn explained(remedy: Option<&str>) -> [String; 2] {
        let mut conditions =
            vec![condition("Ready", "False", "Novel", MESSAGE), condition("Stalled", "True", "Novel", MESSAGE)];
        conditions.extend(remedy.map(|remedy| condition("ActionRequired", "True", "Novel", remedy)));
        let status = json!({"observedGeneration": 0, "phase": "Pending", "conditions": conditions});
        let key = key("platform", Kind::ClusterRequest, "a");
        let Finding::Root(root) = examine(&fleet([(key.clone(), json!({"status": status}))]), &key) else {
            panic!("a stalled request has a root cause")
        };
        [root.cause, root.remedy]
    }

    #[test]
    fn the_remedy_is_the_recorded_one_whatever_the_cause_looks_like() {
        assert_eq!(explained(Some("Add a disk")), ["no room. Run away", "Add a disk"]);
    }

    #[test]
    fn a_message_from_an_earlier_release_is_shown_whole() {
        assert_eq!(explained(None), [MESSAGE, "Correct ClusterRequest default/a, and publish it again"]);
    }
}
