//! `berth completion`.

use clap_complete::Shell;

use crate::ui;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  source <(berth completion bash)\n  berth completion fish | source")]
pub struct Completion {
    /// The shell
    shell: Shell,
}

impl Completion {
    pub fn run(self, mut program: clap::Command) -> anyhow::Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, "berth", &mut script);
        ui::data(String::from_utf8_lossy(&script))
    }
}
