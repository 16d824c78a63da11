//! Adds a request's context to the user's own kubeconfig, and takes it out again.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, bail, ensure};
use berth_client::Client;
use berth_host::files;
use berth_model::{json::to_value, manifest, names};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::ui;

/// The extension that marks a context as Berth's. Its value names the request.
const EXTENSION: &str = "berth.dev/request";

/// The files that kubectl reads: those in KUBECONFIG, or else `~/.kube/config`.
fn kubeconfig_files() -> Vec<PathBuf> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<PathBuf> = std::env::split_paths(&listed).filter(|file| !file.as_os_str().is_empty()).collect();
    if listed.is_empty() {
        std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect()
    } else {
        listed
    }
}

/// A user's kubeconfig. kube's type is not used, because it refuses or drops fields that the file must keep.
#[derive(Default, Serialize, Deserialize)]
struct Kubeconfig {
    clusters: Option<Vec<Entry>>,
    users: Option<Vec<Entry>>,
    contexts: Option<Vec<Entry>>,
    #[serde(rename = "current-context", skip_serializing_if = "Option::is_none")]
    current_context: Option<Value>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// A named cluster, user or context.
#[derive(Serialize, Deserialize)]
struct Entry {
    /// Not always a string: a name such as `123` may have been typed without quotes.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    name: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<Context>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct Context {
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extensions: Option<Value>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// The `extensions` that mark a context as added by Berth under `name`.
fn owner_extensions(name: &str) -> Value {
    #[derive(Serialize)]
    struct NamedExtension<'a> {
        name: &'a str,
        extension: Owner<'a>,
    }
    #[derive(Serialize)]
    struct Owner<'a> {
        request: &'a str,
    }
    to_value([NamedExtension { name: EXTENSION, extension: Owner { request: name } }])
}

impl Kubeconfig {
    fn sections(&mut self) -> [&mut Vec<Entry>; 3] {
        [&mut self.clusters, &mut self.users, &mut self.contexts].map(Option::get_or_insert_default)
    }

    /// Whether it has the context that Berth added under `name`. The user may have renamed that context.
    fn has_added(&self, name: &str) -> bool {
        self.contexts.iter().flatten().any(|context| context.was_added_as(name))
    }

    /// Removes the cluster, the user and the context that Berth added under `name`. The context is found by its marker,
    /// because `kubectl config rename-context` renames it and leaves the other two as they are.
    fn remove_added(&mut self, name: &str) {
        let current = self.current_context.clone();
        let [clusters, users, contexts] = self.sections();
        clusters.retain(|cluster| cluster.name != name);
        users.retain(|user| user.name != name);
        let removed: Vec<Entry> = contexts.extract_if(.., |context| context.was_added_as(name)).collect();
        if removed.iter().any(|context| Some(&context.name) == current.as_ref()) {
            self.current_context = Some("".into());
        }
    }
}

impl Entry {
    fn was_added_as(&self, name: &str) -> bool {
        self.context.as_ref().is_some_and(|context| context.extensions == Some(owner_extensions(name)))
    }
}

fn read(file: &Path) -> anyhow::Result<Kubeconfig> {
    let text = if file.exists() { ui::read_input(file)? } else { vec![] };
    parse(&text).with_context(|| format!("{} is not a kubeconfig, and is left as it is", file.display()))
}

fn parse(text: &[u8]) -> Option<Kubeconfig> {
    // Drop the parser's error, because its message could quote a credential.
    let documents = if text.trim_ascii().is_empty() { vec![] } else { manifest::documents(text).ok()? };
    match &documents[..] {
        [] => {
            let rest = [("apiVersion", "v1"), ("kind", "Config")].map(|(key, value)| (key.into(), value.into()));
            Some(Kubeconfig { rest: Map::from_iter(rest), ..Kubeconfig::default() })
        }
        [document] => Kubeconfig::deserialize(document).ok(),
        _ => None,
    }
}

/// Edits a kubeconfig while holding `<file>.lock`, the lock that kubectl takes too.
fn edit(file: &Path, change: impl FnOnce(&mut Kubeconfig) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let lock = file.with_added_extension("lock");
    files::private_dir(file.parent().unwrap_or(file))?;
    let mut retries = 0..250;
    while let Err(error) = File::create_new(&lock) {
        if error.kind() != std::io::ErrorKind::AlreadyExists || retries.next().is_none() {
            bail!("cannot take the lock {}: {error}", lock.display());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    let edited = read(file).and_then(|mut config| {
        change(&mut config)?;
        // Resolve a symbolic link first. The write replaces the file, and would otherwise replace the link itself.
        files::write(&file.canonicalize().unwrap_or(file.into()), manifest::to_yaml(&to_value(config)))
    });
    files::remove(&lock).and(edited.map(drop))
}

/// Merges an issued kubeconfig into the user's. The new context becomes the current one only if no current context is
/// set.
pub fn add(client: &Client, request: &str, kubeconfig: &str) -> anyhow::Result<()> {
    let files = kubeconfig_files();
    let file =
        files.iter().find(|file| file.exists()).or(files.last()).context("neither KUBECONFIG nor HOME is set")?;
    let mut issued = parse(kubeconfig.as_bytes()).context("the kubeconfig that was issued does not parse")?;
    let name = names::context(client.plane(), client.namespace(), request);
    edit(file, |config| {
        let is_taken = config.sections().iter().any(|section| section.iter().any(|entry| entry.name == name));
        let is_context_taken =
            config.contexts.iter().flatten().any(|context| context.name == name && !context.was_added_as(&name));
        ensure!(
            !is_context_taken && (!is_taken || config.has_added(&name)),
            "{} has entries named {name:?} that Berth did not add",
            file.display()
        );
        let entry_name = Value::from(&*name);
        config.sections().into_iter().for_each(|section| section.retain(|entry| entry.name != name));
        for (section, issued) in config.sections().into_iter().zip(issued.sections()) {
            // Rename the entries after the request, because a kubeconfig from another provider may use any names.
            let Some(mut entry) = issued.drain(..).next() else { continue };
            entry.name = entry_name.clone();
            if let Some(context) = &mut entry.context {
                (context.cluster, context.user) = (Some(entry_name.clone()), Some(entry_name.clone()));
                context.extensions = Some(owner_extensions(&name));
            }
            section.push(entry);
        }
        if config.current_context.as_ref().and_then(Value::as_str).is_none_or(str::is_empty) {
            config.current_context = Some(entry_name);
        }
        Ok(())
    })?;
    ui::done(format!("added to {}. To switch to it: kubectl config use-context {name}", file.display()));
    Ok(())
}

/// Takes a request's context out of the user's kubeconfigs. A file without it is not touched.
pub fn remove(client: &Client, request: &str) -> anyhow::Result<()> {
    let added_as = names::context(client.plane(), client.namespace(), request);
    for file in kubeconfig_files() {
        if !read(&file).is_ok_and(|config| config.has_added(&added_as)) {
            continue;
        }
        edit(&file, |config| {
            config.remove_added(&added_as);
            Ok(())
        })?;
        ui::done(format!("took its context out of {}", file.display()));
    }
    Ok(())
}
