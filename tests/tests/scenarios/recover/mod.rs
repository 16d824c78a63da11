//! The commands that check, save and mend an installation.

mod backup;
mod brake;
mod cluster_data;
mod force;
mod forgotten;
mod observing;
mod orphans;
mod renewal;

use berth_tests::*;

/// Kills every process that `berth status` lists. Local clusters go on.
async fn crash(berth: &Berth) {
    let status: Value = serde_json::from_str(&berth.ok("status -o json").await).unwrap();
    for process in status["processes"].as_array().unwrap().iter().rev() {
        berth.kill(text(&process["name"])).await;
    }
}

/// The causes in the audit log's entries with this action.
async fn audited(berth: &Berth, action: &str) -> Vec<String> {
    let log = berth.ok("audit -o json").await;
    let entries = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    entries.filter(|entry| entry["action"] == action).map(|entry| text(&entry["cause"]).into()).collect()
}

fn reason(object: &Value) -> &str {
    text(&readiness(object)["reason"])
}
