//! `berth generate`.

use std::path::PathBuf;

use berth_install::generate;

/// Write the CRDs, the services' RBAC rules, and the kinds' reference pages
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth generate deploy --docs docs")]
pub struct Generate {
    /// The folder to write crds/, policies/generated/ and helm/berth/files/ into
    folder: PathBuf,
    /// The folder to write kinds/ into
    #[arg(long, value_name = "FOLDER")]
    docs: Option<PathBuf>,
}

impl Generate {
    pub fn run(self) -> anyhow::Result<()> {
        generate::write_manifests(&self.folder)?;
        self.docs.map_or(Ok(()), |docs| generate::write_reference(&docs))
    }
}
