//! `berth down`.

use berth_host::{ControlPlane, files};
use berth_provider::drivers::Found;
use futures::future::try_join_all;

use crate::ui;
use berth_install::{
    Home,
    compose::{Project, Services},
    processes,
};

/// Stop it all, local clusters too
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth down\n  berth down --purge")]
pub struct Down {
    /// Also delete all data and the local clusters. Under Compose, or after `up --nodes`, the docker clusters go too. Release other drivers' clusters first: they would be forgotten
    #[arg(long)]
    purge: bool,
}

impl Down {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        if Project::is_exported_to(home) {
            return self.under_compose(home).await;
        }
        if home.read_settings().is_ok_and(|settings| settings.is_none()) {
            ui::done(format!("{} holds no installation of `berth up`; nothing to stop", home.folder.display()));
            return Ok(());
        }
        let _lock = home.lock()?;
        ui::acting("stopping Berth");
        // The workers first, or they would restart their clusters.
        processes::stop_others(home, &[]).await?;
        let clusters = files::entries(&berth_provider::Options::clusters_folder(&home.folder));
        let planes = files::entries(&home.folder.join("planes"));
        let planes = planes
            .iter()
            .filter_map(|folder| folder.file_name()?.to_str()?.parse().ok())
            .map(|plane| home.control_plane(&plane));
        let servers: Vec<ControlPlane> =
            clusters.iter().map(|folder| ControlPlane::self_contained(folder)).chain(planes).collect();
        futures::try_join!(processes::stop_bus(home), try_join_all(servers.iter().map(ControlPlane::stop)))?;
        let has_nodes =
            home.read_settings().is_ok_and(|settings| settings.is_some_and(|settings| settings.nodes.is_some()));
        if !self.purge {
            let containers = if has_nodes { ", its clusters in Docker run on" } else { "" };
            ui::done(format!("Berth has stopped. Its data stays{containers}, and `berth up` goes on from it"));
            return Ok(());
        }
        // Before the files go, since only they say which containers are this installation's.
        for cluster in if has_nodes { Found::containers(&home.folder, None).await? } else { vec![] } {
            ui::acting(format!("removing {}", cluster.place));
            cluster.destroy(&home.folder).await?;
        }
        Home::OWN.iter().try_for_each(|name| files::remove(&home.folder.join(name)))?;
        // This fails, rightly, if anything of the operator's is left in it.
        let _ = std::fs::remove_dir(&home.folder);
        ui::done("Berth has stopped, and its data is deleted");
        Ok(())
    }

    async fn under_compose(self, home: &Home) -> anyhow::Result<()> {
        let missing = format!("no container of Compose has {} as its BERTH_DIR", home.folder.display());
        match (Services::exporting_to(home).await?, self.purge) {
            (Some(services), true) => services.purge(home).await?,
            (Some(services), false) => {
                ui::acting("stopping Berth");
                services.stop().await?;
                ui::done(
                    "Berth has stopped. Its data stays, its clusters run on, and `docker compose up --wait` starts it",
                );
            }
            (None, true) => anyhow::bail!(
                "nothing was removed: {missing}. `docker compose run --rm purge --yes` removes a project that is down"
            ),
            (None, false) => ui::done(format!("{missing}; nothing to stop")),
        }
        Ok(())
    }
}
