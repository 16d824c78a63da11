//! Adds a request's context to the user's own kubeconfig, and takes it out again.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, bail, ensure};
use berth_client::Client;
use berth_host::files;
use berth_model::{manifest, names};
use serde_json::{Value, json};

use crate::ui;

const SECTIONS: [&str; 3] = ["clusters", "users", "contexts"];
/// The extension that marks a context as Berth's. Its value names the request.
const EXTENSION: &str = "berth.dev/request";

/// The files that kubectl reads.
fn own_files() -> Vec<PathBuf> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<PathBuf> = std::env::split_paths(&listed).filter(|file| !file.as_os_str().is_empty()).collect();
    if listed.is_empty() {
        std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect()
    } else {
        listed
    }
}

fn owner_extension(client: &Client, request: &str) -> Value {
    json!([{"name": EXTENSION, "extension": {"request": names::context(client.plane(), client.namespace(), request)}}])
}

fn read(file: &Path) -> anyhow::Result<Value> {
    let text = if file.exists() { ui::read_input(file)? } else { vec![] };
    let empty = json!({"apiVersion": "v1", "kind": "Config"});
    if text.trim_ascii().is_empty() {
        return Ok(empty);
    }
    // Drop the parser's error, because its message could quote a credential.
    let documents = manifest::documents(&text)
        .ok()
        .filter(|documents| documents.len() <= 1 && documents.iter().all(Value::is_object));
    Ok(documents
        .with_context(|| format!("{} is not a kubeconfig, and is left as it is", file.display()))?
        .pop()
        .unwrap_or(empty))
}

/// Changes a file under the lock that kubectl takes too.
fn edit(file: &Path, change: impl FnOnce(&mut Value) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let lock = file.with_added_extension("lock");
    files::private_dir(file.parent().unwrap_or(file))?;
    let mut pauses = 0..250;
    while let Err(error) = File::create_new(&lock) {
        if error.kind() != std::io::ErrorKind::AlreadyExists || pauses.next().is_none() {
            bail!("cannot take the lock {}: {error}", lock.display());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    let edited = read(file).and_then(|mut config| {
        change(&mut config)?;
        // Resolve a symbolic link first. The write replaces the file, and would otherwise replace the link itself.
        files::write(&file.canonicalize().unwrap_or(file.into()), manifest::to_yaml(&config))
    });
    files::remove(&lock).and(edited.map(drop))
}

fn entries<'a>(config: &'a Value, section: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    config[section].as_array().into_iter().flatten()
}

fn owned_context(config: &Value, owner_extension: &Value) -> Option<Value> {
    entries(config, "contexts")
        .find(|entry| entry["context"]["extensions"] == *owner_extension)
        .map(|entry| entry["name"].clone())
}

fn remove_entries(config: &mut Value, name: &Value) {
    for section in SECTIONS {
        config[section] = entries(config, section).filter(|entry| entry["name"] != *name).cloned().collect();
    }
}

/// Puts an issued kubeconfig into the user's. The current context stays, unless there is none.
pub fn add(client: &Client, request: &str, kubeconfig: &str) -> anyhow::Result<()> {
    let files = own_files();
    let file =
        files.iter().find(|file| file.exists()).or(files.last()).context("neither KUBECONFIG nor HOME is set")?;
    let (mut issued, owner_extension) = (
        manifest::documents(kubeconfig.as_bytes()).map_err(anyhow::Error::msg)?.pop().unwrap_or_default(),
        owner_extension(client, request),
    );
    // Rename the entries after the request, because a kubeconfig from another provider may use any names.
    let name = owner_extension[0]["extension"]["request"].clone();
    let context = &mut issued["contexts"][0]["context"];
    (context["cluster"], context["user"], context["extensions"]) =
        (name.clone(), name.clone(), owner_extension.clone());
    edit(file, |config| {
        let is_taken = SECTIONS.iter().flat_map(|section| entries(config, section)).any(|entry| entry["name"] == name);
        ensure!(
            !is_taken || owned_context(config, &owner_extension).is_some(),
            "{} has entries named {name} that Berth did not add",
            file.display()
        );
        remove_entries(config, &name);
        for section in SECTIONS {
            issued[section][0]["name"] = name.clone();
            config[section] = entries(config, section).cloned().chain([issued[section][0].take()]).collect();
        }
        if config["current-context"].as_str().is_none_or(str::is_empty) {
            config["current-context"] = name.clone();
        }
        Ok(())
    })?;
    ui::done(format!(
        "added to {}. To switch to it: kubectl config use-context {}",
        file.display(),
        name.as_str().unwrap_or_default()
    ));
    Ok(())
}

/// Takes a request's context out of the user's kubeconfigs. A file without it is not touched.
pub fn remove(client: &Client, request: &str) -> anyhow::Result<()> {
    for file in own_files() {
        let Some(name) = read(&file).ok().and_then(|config| owned_context(&config, &owner_extension(client, request)))
        else {
            continue;
        };
        edit(&file, |config| {
            remove_entries(config, &name);
            if config["current-context"] == name {
                config["current-context"] = json!("");
            }
            Ok(())
        })?;
        ui::done(format!("took its context out of {}", file.display()));
    }
    Ok(())
}
