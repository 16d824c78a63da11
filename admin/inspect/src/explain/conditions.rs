//! Takes the root cause from an object's own `Ready` condition.

use berth_model::{Key, Kind, kinds::*};

use super::finding::{Finding, root};
use crate::{
    fleet::Fleet,
    names::{arguments, scope_flags, title},
    status::{Health, ObjectStatus},
};

/// How the services' messages start their remedies.
const ADVICE: &[&str] = &[
    "Add ",
    "An AccessPolicy with",
    "An admin",
    "Another user",
    "Ask ",
    "Check ",
    "Choose ",
    "Correct ",
    "Create ",
    "Delete ",
    "Give ",
    "Go ",
    "If ",
    "Publish ",
    "Put ",
    "Raise ",
    "Release ",
    "Remove ",
    "Restore ",
    "Run ",
    "Set ",
    "Use ",
    "Write ",
];

/// The status' message, as a cause and a remedy.
pub(super) fn examine(fleet: &Fleet, key: &Key) -> Finding {
    let ObjectStatus { health, reason, message, .. } = fleet.status(key);
    if health == Health::Fine {
        return Finding::Fine;
    }
    if message.is_empty() {
        let remedy = "Wait a moment. If this lasts, `berth doctor` checks the services";
        return root(format!("no service has reported on {} yet", title(key)), remedy);
    }
    let starts_advice = |at: &usize| ADVICE.iter().any(|advice| message[at + 2..].starts_with(advice));
    let own = message.match_indices(". ").map(|(at, _)| at).find(starts_advice);
    // A driver's or a server's words are quoted, and may hold anything.
    let (cause, remedy) = match (remedy(fleet, key, &reason), own) {
        (Some(remedy), _) => (&*message, remedy),
        (None, Some(at)) => (&message[..at], message[at + 2..].into()),
        (None, None) if health == Health::Stuck => (&*message, format!("Correct {}, and publish it again", title(key))),
        (None, None) => (&*message, "Wait: this needs no help".into()),
    };
    root(
        if reason == "DriverFailed" { format!("the driver fails for {}: {cause}", title(key)) } else { cause.into() },
        remedy,
    )
}

/// For the reasons whose messages give none.
fn remedy(fleet: &Fleet, key: &Key, reason: &str) -> Option<String> {
    let again = || format!("delete it with `berth delete {}` and ask again", arguments(key));
    Some(match (key.kind(), reason) {
        (Kind::Cluster, "DriverFailed") => {
            let profile = fleet.get::<ClusterProfileSpec>(&fleet.get::<ClusterSpec>(key)?.spec.profile_key()?)?;
            let config = &profile.spec.provider_config_ref.name;
            format!("Mend the driver, or its settings in the ProviderConfig {config}. The worker tries again by itself")
        }
        (Kind::Cluster, "Unreachable" | "Unusable") => format!(
            "Bring the cluster or the way to it back. If it is gone for good, run `berth force-delete cluster/{}{}`",
            key.name(),
            scope_flags(key)
        ),
        (Kind::Cluster, "UnsupportedVersion") => "Set spec.kubernetes.version to one that its profile offers".into(),
        (Kind::ClusterRequest, "UnsupportedVersion" | "NoMatchingCluster") => {
            format!("Change what its annotations ask for with `berth annotate {} --overwrite`", arguments(key))
        }
        (Kind::AccessRequest, "DeniedByApprover") => format!("A denial stands: {}", again()),
        (Kind::SchedulerConfig, "InvalidConfiguration") => "Correct that field, and publish the SchedulerConfig again".into(),
        (Kind::SchedulerConfig, "PoolRefused") | (_, "ClusterRefused" | "AccessRefused" | "WriteRefused") => {
            "Remove what the platform plane objects to, such as a quota or an admission policy. Berth tries again by itself"
                .into()
        }
        (Kind::Access, _) if fleet.status(key).health == Health::Stuck => {
            "Make what is missing in the cluster, or ask for other rights. The worker tries again by itself".into()
        }
        (Kind::Delivery, _) if fleet.status(key).health == Health::Stuck => {
            let source = fleet.get::<DeliverySpec>(key)?.source_key()?;
            format!("Correct {}, or clear the obstacle in the cluster. The worker tries again by itself", title(&source))
        }
        _ => return None,
    })
}
