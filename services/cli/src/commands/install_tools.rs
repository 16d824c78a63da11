//! `berth install-tools`.

/// Install NATS, etcd, Kubernetes' servers and kubectl into BERTH_TOOLS or a cache folder, without root
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth install-tools\n  berth install-tools kubernetes-1.33")]
pub struct InstallTools {
    /// Only these programs. kubernetes-1.NN adds a further release for local clusters
    programs: Vec<String>,
}

impl InstallTools {
    pub fn run(self) -> anyhow::Result<()> {
        berth_install::host::tools::install(&self.programs)
    }
}
