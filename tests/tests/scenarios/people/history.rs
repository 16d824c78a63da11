//! What the audit log answers about the past.

use std::collections::BTreeMap;

use berth_tests::*;
use chrono::{SecondsFormat, Utc};

use super::binding;

const FORMULA: &str = "=SUM(A1,\"<b>\")";

#[tokio::test]
async fn past_grants_are_as_a_model_has_them_and_names_stay_text_in_csv() {
    let (berth, plane) = Berth::up("").await;
    StandIn::install(&berth, &plane, "quick").await;
    plane.place(request("held", "quick")).await;
    // `model` maps each granted request to its role. `history` has the time and a copy of `model` after each step.
    let (mut model, mut history) = (BTreeMap::<String, String>::new(), Vec::new());
    for (step, name, role) in [
        ("apply", "a", "view"),
        ("apply", "b", "edit"),
        ("apply", "a", "admin"),
        ("expire", "b", ""),
        ("apply", "c", "view"),
        ("revoke", "a", ""),
        ("apply", "a", "edit"),
        ("delete", "c", ""),
    ] {
        match step {
            "apply" => drop(plane.apply(access(name, "held", role)).await),
            "expire" => drop(plane.patch(Kind::AccessRequest, name, json!({"spec": {"ttl": "1ms"}})).await),
            "revoke" => drop(berth.ok(&format!("access revoke {name}")).await),
            _ => plane.delete(Kind::AccessRequest, name).await,
        }
        if step == "apply" {
            plane.granted(name).await;
            model.insert(name.into(), role.into());
        } else {
            plane.gone(Kind::AccessRequest, name).await;
            model.remove(name);
        }
        history.push((Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true), model.clone()));
    }
    for (time, expected) in history.iter().rev() {
        // An entry is stored a moment after its write.
        eventually(&format!("the grants at {time} are {expected:?}"), async || {
            let listed: Value =
                serde_json::from_str(&berth.ok(&format!("access list --at {time} -o json")).await).unwrap();
            let grant = |item: &Value| {
                (
                    text(&item["spec"]["request"]["name"]).into(),
                    text(&item["spec"]["token"]["roleRefs"][0]["name"]).into(),
                )
            };
            let found: BTreeMap<String, String> = listed["items"].as_array().unwrap().iter().map(grant).collect();
            if found == *expected { Ok(()) } else { Err(found) }
        })
        .await;
    }

    plane.apply(binding("berth:requester", "default", ("User", FORMULA))).await;
    let theirs = annotated(request("theirs", "quick"), "berth.dev/requester", FORMULA);
    eventually("the binding is in force", async || plane.as_user(FORMULA).try_apply(theirs.clone()).await).await;
    let row = r#","'=SUM(A1,""<b>"")",quick,1,"#;
    until("the request is counted", async || {
        berth.ok("usage --since 7d -o csv").await.lines().any(|line| line.starts_with(row))
    })
    .await;
    assert_says(berth.ok("usage --since 2020-01-01 -o json").await, &json!(FORMULA).to_string());
}
