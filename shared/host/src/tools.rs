//! Finds the servers' programs.

use std::{
    collections::BTreeMap,
    env,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
    sync::{Mutex, PoisonError},
};

use anyhow::Context as _;
use berth_model::version;

use crate::files;

/// The folder in `BERTH_TOOLS`, or else the cache folder into which `berth install-tools` installs the programs.
fn tools_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("BERTH_TOOLS").or_else(|| Some(cache()?.join("berth/tools")))
}

/// The absolute path of a program in the tools folder or on `PATH`.
pub fn find_program(name: &str) -> anyhow::Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let is_program =
        |file: &PathBuf| file.metadata().is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0);
    let found =
        tools_folder().into_iter().chain(env::split_paths(&path)).map(|folder| folder.join(name)).find(is_program);
    let found = found.with_context(|| {
        format!("{name} is not installed. Run `berth install-tools`, or put it on PATH or in the folder BERTH_TOOLS")
    })?;
    Ok(std::path::absolute(found)?)
}

/// The programs of one Kubernetes release.
#[derive(Clone, Debug)]
pub struct Kubernetes {
    /// Such as `1.34.3`.
    pub version: String,
    pub(crate) api_server: PathBuf,
    pub(crate) controllers: PathBuf,
}

impl Kubernetes {
    /// The release that is used unless another is asked for.
    pub fn standard() -> anyhow::Result<Self> {
        Self::of(find_program("kube-apiserver")?, find_program("kube-controller-manager")?)
    }

    /// The standard release, then those in `<tools>/kubernetes/*/`, newest first.
    pub fn all() -> Vec<Self> {
        let folders = tools_folder()
            .and_then(|tools| std::path::absolute(tools).ok())
            .map(|tools| files::entries(&tools.join("kubernetes")));
        let read = |folder: &Path| Self::of(folder.join("kube-apiserver"), folder.join("kube-controller-manager")).ok();
        let mut others: Vec<Self> = folders.iter().flatten().filter_map(|folder| read(folder)).collect();
        others.sort_by_key(|release| std::cmp::Reverse(version::numbers(&release.version)));
        Self::standard().into_iter().chain(others).collect()
    }

    /// The `kube-scheduler` in the same folder as this release's API server, or else the one that [`find_program`]
    /// finds.
    pub fn scheduler(&self) -> anyhow::Result<PathBuf> {
        let beside = self.api_server.with_file_name("kube-scheduler");
        if beside.exists() { Ok(beside) } else { find_program("kube-scheduler") }
    }

    fn of(api_server: PathBuf, controllers: PathBuf) -> anyhow::Result<Self> {
        Ok(Self { version: version_of(&api_server)?, api_server, controllers })
    }
}

/// A program's version. Running it to ask takes a tenth of a second, so the answer is cached until the file changes.
fn version_of(program: &Path) -> anyhow::Result<String> {
    static KNOWN: Mutex<BTreeMap<(u64, u64, i64, i64), String>> = Mutex::new(BTreeMap::new());
    let about = || format!("cannot run {}", program.display());
    let file =
        program.metadata().map(|file| (file.dev(), file.ino(), file.ctime(), file.ctime_nsec())).with_context(about)?;
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(version) = known.get(&file) {
        return Ok(version.clone());
    }
    let output = Command::new(program).arg("--version").output().with_context(about)?;
    let numbers = String::from_utf8_lossy(&output.stdout).split_whitespace().find_map(version::numbers);
    let numbers = numbers.with_context(|| format!("{} does not print its version", program.display()))?;
    Ok(known.entry(file).or_insert(numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(".")).clone())
}
