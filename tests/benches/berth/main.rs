//! The figures of `docs/performance.md`, each beside its baseline from the same run. `make bench` runs it.

mod addons;
mod cold;
mod events;
mod failover;
mod fleet;
mod footprint;
mod growth;
mod hung;
mod nodes;
mod profile;
mod revocation;
mod scheduling;
mod simulated;
mod simulated_plane;
mod snapshots;
mod tenancy;
mod warm;
mod workers;

use std::{process::ExitCode, time::Duration};

fn median(mut samples: Vec<Duration>) -> Duration {
    samples.sort();
    samples[samples.len() / 2]
}

/// Prints a figure with its target, and returns whether that is met.
fn report(what: &str, figure: String, target: &str, is_met: bool) -> bool {
    println!("{what:<58}{figure:>12}   {target}{}", if is_met { "" } else { "   MISSED" });
    is_met
}

/// Prints a time, its baseline and their ratio. Returns whether the ratio is at most `limit`.
fn compare(what: &str, measured: Duration, baseline: Duration, limit: f64) -> bool {
    let ratio = measured.div_duration_f64(baseline);
    report(what, seconds(measured), "", true);
    report("  its baseline", seconds(baseline), "", true);
    report("  times as long", format!("{ratio:.2}"), &format!("at most {limit}"), ratio <= limit)
}

fn seconds(duration: Duration) -> String {
    format!("{:.3} s", duration.as_secs_f64())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let only: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_wanted = |name: &str| only.is_empty() || only.iter().any(|wanted| wanted == name);
    println!("{} on {} cores", berth_tests::program().display(), std::thread::available_parallelism().unwrap());
    let met = [
        !is_wanted("scheduling") || scheduling::measure().await,
        !is_wanted("warm") || warm::measure().await,
        !is_wanted("cold") || cold::measure().await,
        !is_wanted("snapshots") || snapshots::measure_forks().await,
        !is_wanted("sleep") || snapshots::measure_sleep().await,
        !is_wanted("addons") || addons::measure().await,
        !is_wanted("hung") || hung::measure().await,
        !is_wanted("nodes") || nodes::measure().await,
        !is_wanted("workers") || workers::measure().await,
        !is_wanted("revocation") || revocation::measure().await,
        !is_wanted("events") || events::measure().await,
        !is_wanted("tenancy") || tenancy::measure().await,
        !is_wanted("failover") || failover::measure().await,
        !is_wanted("supervision") || failover::measure_supervision().await,
        !is_wanted("growth") || growth::measure().await,
        !is_wanted("fleet") || fleet::measure().await,
        !is_wanted("simulated") || simulated::measure().await,
    ];
    if met.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
