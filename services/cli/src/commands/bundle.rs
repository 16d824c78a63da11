//! `berth bundle`.

use std::{
    io::Read,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context as _, ensure};
use berth_client::BundleChange;
use berth_host::{files, find_program};
use berth_install::StateFolder;
use berth_model::{
    DnsLabel, Selector,
    manifest::{self, MAX_BUNDLE_BYTES, Manifest},
};

use crate::{client::connect_platform, ui};

/// Put an add-on's files on every cluster that matches a selector
///
/// It makes or changes the Bundle of this name. Options that you leave out keep their current values. `berth delete
/// bundle NAME` takes the objects off the clusters again.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth bundle ingress -f ingress-nginx.yaml --clusters tier=prod --batch 25% --wait
  berth bundle monitoring -k overlays/prod --clusters '' --depends-on ingress
  berth bundle ingress --undo", group = clap::ArgGroup::new("input").required(true))]
pub struct Bundle {
    /// The Bundle's name
    name: String,
    /// YAML or JSON files, folders of them with their subfolders, .tar.gz archives, or - for stdin
    #[arg(short = 'f', long = "filename", group = "input", num_args = 1.., value_name = "PATH")]
    files: Vec<PathBuf>,
    /// A folder with a kustomization
    #[arg(short, long, group = "input", value_name = "FOLDER")]
    kustomize: Option<PathBuf>,
    /// Go back to what the clusters had before the last change
    #[arg(long, group = "input", conflicts_with_all = ["clusters", "namespace", "batch", "depends_on"])]
    undo: bool,
    /// The clusters' labels, such as region=eu,gpu. An empty value selects all
    #[arg(long, value_name = "SELECTOR")]
    clusters: Option<Selector>,
    /// The namespace for objects that name none [default: default]
    #[arg(short, long)]
    namespace: Option<DnsLabel>,
    /// Roll changes out to this many clusters at a time, such as 1 or 25%
    #[arg(long, value_name = "COUNT")]
    batch: Option<String>,
    /// Bundles that must be healthy on a cluster first
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    depends_on: Option<Vec<String>>,
    /// Wait until it is applied on the clusters
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, default_value = "10m", value_parser = ui::parse_duration)]
    timeout: Duration,
    /// The platform plane's admin kubeconfig [default: the one in the state folder]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Bundle {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let (name, platform) =
            (&self.name, connect_platform(state, self.kubeconfig.as_deref()).await?.with_timeout(self.timeout));
        if self.undo {
            platform.undo_bundle(name).await?;
            ui::done(format!("the Bundle {name} goes back to its previous version"));
        } else {
            let mut change = BundleChange::default();
            change.objects = self.read()?;
            (change.clusters, change.batch, change.depends_on) = (self.clusters, self.batch, self.depends_on);
            change.namespace = self.namespace.map(|namespace| namespace.to_string());
            let count = change.objects.len();
            platform.put_bundle(name, change).await?;
            ui::done(format!("stored {count} objects in the Bundle {name}"));
        }
        if self.wait {
            match platform.wait_for_bundle(name).await? {
                status if status.clusters == 0 => ui::waiting("no Cluster has the labels in --clusters yet"),
                status if status.asleep > 0 => ui::done(format!(
                    "{} clusters hold it, and {} get it when they wake",
                    status.applied, status.asleep
                )),
                status => ui::done(format!("{} of {} clusters hold it", status.applied, status.clusters)),
            }
        }
        Ok(())
    }

    /// Reads all objects, each with the name of the file that it came from. The total size is checked before anything
    /// is parsed.
    fn read(&self) -> anyhow::Result<Vec<(String, Manifest)>> {
        let mut inputs = Inputs::default();
        self.files.iter().try_for_each(|path| inputs.add_path(path).with_context(|| path.display().to_string()))?;
        if let Some(folder) = &self.kustomize {
            let output =
                Command::new(find_program("kubectl")?).arg("kustomize").arg(std::path::absolute(folder)?).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
            inputs.add(folder.display().to_string(), &output.stdout[..])?;
        }
        // An add-on's CRDs are megabytes of YAML, so its files are parsed in parallel.
        let parse = |(origin, bytes): &(String, Vec<u8>)| {
            let manifests = manifest::parse_large(bytes).map_err(anyhow::Error::msg).with_context(|| origin.clone())?;
            anyhow::Ok(manifests.into_iter().map(|manifest| (origin.clone(), manifest)).collect::<Vec<_>>())
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = inputs
                .texts
                .chunks(inputs.texts.len().div_ceil(64).max(1))
                .map(|texts| scope.spawn(|| texts.iter().map(parse).collect::<Vec<_>>()))
                .collect();
            let parsed = threads.into_iter().flat_map(|thread| thread.join().expect("parsing does not panic"));
            Ok(parsed.collect::<anyhow::Result<Vec<_>>>()?.into_iter().flatten().collect())
        })
    }
}

#[derive(Default)]
struct Inputs {
    texts: Vec<(String, Vec<u8>)>,
    total_bytes: usize,
    /// The canonical paths that have been read, so that no file is read twice if both a folder and its subfolder are
    /// given.
    seen: std::collections::HashSet<PathBuf>,
}

/// Whether a file that was found in a folder or an archive holds objects.
fn holds_objects(file: &Path) -> bool {
    let is_hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    ui::is_manifest(file) && !is_hidden && file.file_stem().is_none_or(|stem| stem != "kustomization")
}

impl Inputs {
    fn add(&mut self, origin: String, source: impl Read) -> anyhow::Result<()> {
        let mut text = Vec::new();
        self.total_bytes += source.take((MAX_BUNDLE_BYTES - self.total_bytes) as u64 + 1).read_to_end(&mut text)?;
        ensure!(
            self.total_bytes <= MAX_BUNDLE_BYTES,
            "the files are too large: a Bundle holds {} MB. Split them into several",
            MAX_BUNDLE_BYTES >> 20
        );
        self.texts.push((origin, text));
        Ok(())
    }

    fn add_path(&mut self, path: &Path) -> anyhow::Result<()> {
        let origin = path.display().to_string();
        if origin == "-" {
            return self.add("stdin".into(), std::io::stdin());
        }
        // A pipe, as from a shell's `<(…)`, has no canonical path.
        if !self.seen.insert(path.canonicalize().unwrap_or(path.into())) {
            return Ok(());
        }
        if path.is_dir() {
            if path.join("kustomization.yaml").exists() {
                ui::waiting(format!("{origin} has a kustomization, which only -k follows"));
            }
            let is_wanted = |entry: &PathBuf| {
                holds_objects(entry)
                    || entry.is_dir()
                        && !entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
            };
            return files::entries(path).into_iter().filter(is_wanted).try_for_each(|entry| self.add_path(&entry));
        }
        let file = std::fs::File::open(path)?;
        if !origin.ends_with(".tar.gz") && !origin.ends_with(".tgz") {
            return self.add(origin, file);
        }
        for entry in tar::Archive::new(flate2::read::GzDecoder::new(file)).entries()? {
            let entry = entry?;
            let name = entry.path()?.into_owned();
            if holds_objects(&name) {
                self.add(format!("{origin}: {}", name.display()), entry)?;
            }
        }
        Ok(())
    }
}
