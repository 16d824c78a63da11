//! `berth config import`.

use std::path::PathBuf;

use anyhow::Context as _;
use berth_model::manifest;

use crate::ui;

/// Work with the scheduler's configuration
#[derive(clap::Subcommand)]
pub enum Config {
    /// Print the SchedulerConfig for an OpenControlPlane config file, folder or ConfigMap
    #[command(after_help = "Examples:
  berth config import config.yaml > scheduler.yaml
  kubectl get configmap operator-config -o yaml | berth config import - | berth publish -f -")]
    Import {
        /// A file, a folder of them, or - for stdin. Later ones override earlier ones
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
}

impl Config {
    pub fn run(self) -> anyhow::Result<()> {
        let Self::Import { files } = self;
        let mut documents = Vec::new();
        for file in files.iter().map(|path| ui::manifest_files(path)).collect::<anyhow::Result<Vec<_>>>()?.concat() {
            documents.extend(
                manifest::documents(&ui::read_input(&file)?)
                    .map_err(anyhow::Error::msg)
                    .with_context(|| file.display().to_string())?,
            );
        }
        let imported = berth_scheduler::import::convert(documents).map_err(anyhow::Error::msg)?;
        imported
            .dropped
            .iter()
            .for_each(|path| ui::waiting(format!("{path} means nothing to Berth's scheduler, and is left out")));
        ui::data(manifest::to_yaml(&imported.config))
    }
}
