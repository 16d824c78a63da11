//! The cost of one event in a fleet of N and of 10 N.

use std::time::{Duration, Instant};

use berth_simulator::growth::{Cost, EVENTS};
use berth_tests::*;

use crate::{median, report};

const ROUNDS: usize = 5;
const CALLS: u32 = 40;

/// Starts an installation with `count` Accounts, each with a space. Also returns the plane as a member of one of them
/// sees it.
async fn with_accounts(count: usize) -> (Berth, Plane) {
    let (berth, plane) = Berth::up("").await;
    plane.let_everyone("kiosk-view").await;
    plane.apply_all((0..count).map(|n| account(&format!("a{n}"), &[&format!("user{n}")], json!({})))).await;
    let space = |n| {
        let mut space = core("Namespace", &format!("s{n}"));
        space["metadata"]["labels"] = json!({berth_model::well_known::ACCOUNT: format!("a{n}")});
        space
    };
    plane.apply_all((0..count).map(space)).await;
    plane.all_in(Kind::Account, count, "Active").await;
    (berth, plane.as_user("user0"))
}

async fn list_spaces(user: &Plane) -> Duration {
    let started = Instant::now();
    for _ in 0..CALLS {
        assert_eq!(names(&user.all(views("spaces"), "").await), ["s0"]);
    }
    started.elapsed() / CALLS
}

fn report_growth(what: &str, small: f64, large: f64) -> bool {
    report(what, format!("{small:.1} → {large:.1}"), "at most 1.5 times", large <= 1.5 * small)
}

pub async fn measure() -> bool {
    let mut met = true;
    for event in EVENTS {
        println!("{}, at {} and {}", event.name, event.size, 10 * event.size);
        let rounds = |size| Vec::from_iter((0..ROUNDS).map(|_| event.cost(size)));
        let (small, large) = (rounds(event.size), rounds(10 * event.size));
        let medians = |count: fn(&Cost) -> f64| {
            [&small, &large].map(|costs| {
                let mut counts: Vec<f64> = costs.iter().map(count).collect();
                counts.sort_by(f64::total_cmp);
                counts[ROUNDS / 2]
            })
        };
        let [plans, writes, reads] =
            [medians(|cost| cost.plans as f64), medians(|cost| cost.writes as f64), medians(|cost| cost.reads as f64)];
        met &= report_growth("  plans", plans[0], plans[1]) & report_growth("  writes", writes[0], writes[1]);
        report("  reads", format!("{:.0} → {:.0}", reads[0], reads[1]), "", true);
        let time = medians(|cost| cost.time.as_secs_f64() * 1000.0);
        report("  ms in the simulator", format!("{:.3} → {:.3}", time[0], time[1]), "", true);
    }
    let ((_few, few), (_many, many)) = (with_accounts(100).await, with_accounts(1000).await);
    let (mut small, mut large) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        small.push(list_spaces(&few).await);
        large.push(list_spaces(&many).await);
    }
    let [small, large] = [small, large].map(|samples| median(samples).as_secs_f64() * 1000.0);
    met & report_growth("ms to list one user's spaces, at 100 and 1,000 Accounts", small, large)
}
