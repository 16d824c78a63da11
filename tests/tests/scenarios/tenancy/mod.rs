//! Accounts, spaces, quotas, templates and bundles, on real clusters.

mod bundles;
mod hierarchy;
mod kiosk;
mod outage;
mod quota;
mod routing;
mod spaces;
mod steady_state;
mod templates;

use berth_tests::*;

/// An installation in which everyone may create spaces, and its clusters `a` and `b`.
async fn fleet() -> (Berth, Plane, Target, Target) {
    let (berth, plane) = Berth::up("").await;
    plane.let_everyone("kiosk-edit").await;
    let (a, b) = tokio::join!(Target::import(&berth, "a"), Target::import(&berth, "b"));
    (berth, plane, a, b)
}

/// The message of a refusal with this HTTP status.
#[track_caller]
fn refusal<T: std::fmt::Debug>(code: u16, result: Result<T, berth_kube::Error>) -> String {
    let error = result.unwrap_err();
    assert_eq!(error.code(), Some(code), "{error}");
    error.to_string()
}
