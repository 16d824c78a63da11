//! `berth generate`.

use std::{fs, path::PathBuf};

use anyhow::Context as _;
use berth_model::{Label, crd, manifest};
use serde_json::{Value, json};

/// Write the CRDs, and the chart's copy of the watcher's RBAC rules
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth generate deploy")]
pub struct Generate {
    /// The folder to write crds/ and helm/berth/files/ into
    folder: PathBuf,
}

impl Generate {
    pub fn run(self) -> anyhow::Result<()> {
        let write = |path: String, document: &Value| {
            let file = self.folder.join(path);
            let text = format!(
                "# Written by `berth generate`. Change the Rust source instead.\n{}",
                manifest::to_yaml(document)
            );
            fs::create_dir_all(file.with_file_name(""))
                .and_then(|()| fs::write(&file, text))
                .with_context(|| format!("cannot write {}", file.display()))
        };
        for crd in crd::for_plane(&Label::platform()) {
            write(format!("crds/{}.yaml", crd["metadata"]["name"].as_str().unwrap_or_default()), &crd)?;
        }
        let rules = |plane| berth_watcher::rbac::rules(&Label::fixed(plane));
        write(
            "helm/berth/files/watcher-rules.yaml".into(),
            &json!({"platform": rules("platform"), "tenant": rules("tenant")}),
        )
    }
}
