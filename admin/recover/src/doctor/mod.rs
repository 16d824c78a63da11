//! Checks an installation, and names a remedy for each problem. It changes nothing.

mod audit;
mod host;
mod report;
mod servers;
mod version;
mod workers;

use berth_install::{StateFolder, compose::Project};
pub use report::{Finding, Report};

/// Runs every check that applies to what the state folder holds: an installation of `berth up`, the files that Compose
/// exports, or nothing yet.
pub async fn run(state: &StateFolder) -> Report {
    let mut report = Report { checks: vec![], start_remedy: "Run `berth up`" };
    match state.read_settings() {
        Ok(Some(settings)) => {
            host::programs(&mut report, Some(&settings));
            host::processes(&mut report, state, &settings).await;
            host::credentials(&mut report, state, Some(&settings));
            servers::check(&mut report, state, Some(&settings)).await;
        }
        Ok(None) if Project::is_exported_to(state) => {
            report.start_remedy = "Run `docker compose up --wait`";
            let containers = async { Project::of(state).await?.unwrap_or_default().check().await };
            report.add("containers", containers.await, report.start_remedy);
            host::credentials(&mut report, state, None);
            servers::check(&mut report, state, None).await;
        }
        Ok(None) => {
            host::programs(&mut report, None);
            let error = anyhow::anyhow!("{} holds none", state.path.display());
            report.add("installation", Err(error), "Run `berth up`, or set BERTH_DIR");
        }
        Err(error) => _ = report.add("settings", Err(error), "Move the file away, and run `berth restore`"),
    }
    report
}
