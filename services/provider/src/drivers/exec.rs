//! The `exec` driver, which runs an admin's own program to create and delete clusters on any platform.

use std::{fs, path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context as _, bail};
use berth_host::files;
use berth_kube::Login;
use berth_model::{
    json::{Document, api_time, named, to_text},
    kinds::{Cluster, ClusterSpec, ExecConfig, Kubernetes},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Serialize;
use serde_json::{Map, Value};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
    time::sleep,
};

use super::{Driver, DriverInput, Operation, Progress, Provisioned, Removal};
use crate::options::Options;

/// The exit code `EX_TEMPFAIL`, by which the program says that it has not finished and must be called again.
const ASK_AGAIN: i32 = 75;
/// How many bytes are kept from the end of the program's stdout.
const KEPT_OUTPUT: usize = 1 << 20;
/// How many bytes are kept from the end of the program's stderr.
const KEPT_ERRORS: usize = 1500;
/// How long to keep reading after the program has ended. It may have left a server behind that holds its output open,
/// so the end of the output may never come.
const OUTPUT_GRACE: Duration = Duration::from_millis(200);

pub(super) struct Exec<'a> {
    pub config: &'a ExecConfig,
    pub options: &'a Options,
}

/// What the program reads from its standard input.
#[derive(Serialize)]
struct Request<'a> {
    cluster: Document<ClusterSpec>,
    parameters: &'a Map<String, Value>,
}

impl<'a> Request<'a> {
    fn of(input: &'a DriverInput) -> Self {
        let Cluster { key, meta, spec, .. } = input.cluster;
        let metadata = ObjectMeta {
            namespace: Some(key.namespace().into()),
            uid: Some(meta.uid.clone()),
            generation: Some(meta.generation),
            creation_timestamp: api_time(meta.creation_timestamp),
            labels: Some(meta.labels.clone()),
            annotations: Some(meta.annotations.clone()),
            ..named(key.name())
        };
        // The program gets the version that was chosen for the cluster, which the spec may give only in part.
        let chosen = input.version.map(|version| Kubernetes { version: Some(version.into()) });
        let spec = ClusterSpec { kubernetes: chosen.or(spec.kubernetes.clone()), ..spec.clone() };
        let cluster = Document::new(key.kind().api_version(), key.kind().name(), metadata, spec);
        Self { cluster, parameters: &input.parameters }
    }
}

/// A running driver program. It is recorded in a file, so that if this worker is killed, the next one on this host does
/// not start a second copy. Dropping this before the program has ended kills the program and its children.
struct Run {
    record: PathBuf,
    pid: Option<i32>,
}

impl Run {
    /// A process's pid and start time, which identify it even if the pid is reused. `None` once it has ended.
    fn fingerprint(pid: i32) -> Option<String> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        (*fields.first()? != "Z").then_some(format!("{pid} {}", fields.get(19)?))
    }

    /// Waits for the program that a killed worker left running.
    async fn after_predecessor(record: PathBuf) -> Self {
        let recorded = fs::read_to_string(&record).ok();
        let mut run =
            Self { record, pid: recorded.as_ref().and_then(|recorded| recorded.split(' ').next()?.parse().ok()) };
        while run.pid.is_some_and(|pid| Self::fingerprint(pid) == recorded) {
            sleep(Duration::from_millis(100)).await;
        }
        run.pid = None;
        run
    }

    fn started(&mut self, pid: Option<u32>) {
        self.pid = pid.and_then(|pid| pid.try_into().ok());
        // Ignore a failure to write the record. A worker without a writable folder runs in a container, where the
        // program dies with the worker anyway.
        let _ = self.pid.and_then(Self::fingerprint).map(|fingerprint| files::write(&self.record, fingerprint));
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.pid.and_then(Pid::from_raw).map(|group| kill_process_group(group, Signal::KILL));
        let _ = fs::remove_file(&self.record);
    }
}

/// Reads to the end, keeping the last `limit` bytes.
async fn keep_tail(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>, limit: usize) {
    let (Some(mut pipe), mut buffer) = (pipe, vec![0; 1 << 16]) else { return };
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        kept.extend(&buffer[..count]);
        kept.drain(..kept.len().saturating_sub(limit));
    }
}

impl Exec<'_> {
    /// Runs the program with `verb` as its argument, and returns its stdout.
    async fn run(&self, verb: &str, input: &DriverInput<'_>) -> anyhow::Result<Progress<Vec<u8>>> {
        let name = &self.config.program;
        if name.contains('/') || name.starts_with('.') {
            bail!("{name:?} is not the name of a file in the drivers folder");
        }
        let request = to_text(Request::of(input)) + "\n";

        let mut run =
            Run::after_predecessor(self.options.folder.join("run").join(format!("driver-{}", input.identity))).await;
        let program = self.options.folder.join("drivers").join(name);
        let mut command = Command::new(&program);
        command
            .arg(verb)
            .env("BERTH_CLUSTER", input.identity)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let mut child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
        run.started(child.id());

        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (mut output, mut errors) = (Vec::new(), Vec::new());
        let feed = async {
            if let Some(mut stdin) = stdin {
                // Ignore a failed write, since a program need not read its input.
                let _ = stdin.write_all(request.as_bytes()).await;
            }
        };
        let ended = async {
            let _ = child.wait().await;
            sleep(OUTPUT_GRACE).await;
        };
        tokio::select! {
            _ = async { tokio::join!(feed, keep_tail(stdout, &mut output, KEPT_OUTPUT), keep_tail(stderr, &mut errors, KEPT_ERRORS)) } => {}
            () = ended => {}
        }
        let status = child.wait().await?;
        run.pid = None;
        let errors: String =
            String::from_utf8_lossy(&errors).trim().chars().filter(|c| !c.is_control() || *c == '\n').collect();
        match status.code() {
            Some(0) => Ok(Progress::Done(output)),
            Some(ASK_AGAIN) => {
                Ok(Progress::Waiting(format!("{name} {verb} asks to be called again. {errors}").trim().into()))
            }
            _ => bail!("{name} {verb} failed ({status}): {errors}"),
        }
    }
}

impl Driver for Exec<'_> {
    fn ensure<'a>(&'a self, input: &'a DriverInput) -> Operation<'a, Provisioned> {
        Box::pin(async {
            Ok(match self.run("ensure", input).await? {
                Progress::Waiting(cause) => Progress::Waiting(cause),
                Progress::Done(output) => {
                    let login = Login::parse(&output)
                        .with_context(|| format!("{} ensure must print an admin kubeconfig", self.config.program))?;
                    Progress::Done(Provisioned::new(login, None))
                }
            })
        })
    }

    fn delete<'a>(&'a self, input: &'a DriverInput) -> Operation<'a, Removal> {
        Box::pin(async {
            Ok(match self.run("delete", input).await? {
                Progress::Waiting(cause) => Progress::Waiting(cause),
                Progress::Done(_) => Progress::Done(Removal::Removed),
            })
        })
    }

    fn description(&self) -> &'static str {
        "made by a driver program"
    }
}
