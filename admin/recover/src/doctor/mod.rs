//! Checks an installation, and names a remedy for each problem. It changes nothing.

mod host;
mod report;
mod servers;
mod version;

use berth_install::{Home, compose::Project};
pub use report::{Finding, Report};

/// Runs every check that applies to what the state folder holds: an installation of `berth up`, the files that Compose
/// exports, or nothing yet.
pub async fn run(home: &Home) -> Report {
    let mut report = Report { checks: vec![], start_remedy: "Run `berth up`" };
    match home.read_settings() {
        Ok(Some(settings)) => {
            host::programs(&mut report, Some(&settings));
            host::processes(&mut report, home, &settings).await;
            host::credentials(&mut report, home, Some(&settings));
            servers::check(&mut report, home, Some(&settings)).await;
        }
        Ok(None) if Project::is_exported_to(home) => {
            report.start_remedy = "Run `docker compose up --wait`";
            let containers = async { Project::of(home).await?.unwrap_or_default().check().await };
            report.add("containers", containers.await, report.start_remedy);
            host::credentials(&mut report, home, None);
            servers::check(&mut report, home, None).await;
        }
        Ok(None) => {
            host::programs(&mut report, None);
            let error = anyhow::anyhow!("{} holds none", home.folder.display());
            report.add("installation", Err(error), "Run `berth up`, or set BERTH_DIR");
        }
        Err(error) => _ = report.add("settings", Err(error), "Move the file away, and run `berth restore`"),
    }
    report
}
