//! The *wake proxy*: a TCP proxy that listens on the public ports of a cluster that can sleep.
//!
//! Users connect through it, while workers connect to the cluster directly, so it knows when a user was last active.
//! While the cluster sleeps, it accepts connections and keeps them waiting.
//!
//! It makes no decisions itself. The worker sends [`Command::Sleep`] to put the cluster to sleep. After waking the
//! cluster, the worker first revokes any access that expired or was deleted in the meantime, and only then sends
//! [`Command::Open`] to let callers through.

use std::{
    convert::Infallible,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context as _, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::watch,
    time::{sleep, timeout},
};

use crate::files;

/// How long a caller is kept waiting for the cluster to wake.
const LONGEST_WAIT: Duration = Duration::from_secs(180);
/// For this long after waking, a refused connection to the cluster is retried, since the pod behind the port may still
/// be starting.
const WARM_UP: Duration = Duration::from_secs(120);
const TIMEOUT: Duration = Duration::from_secs(10);

/// Whether the cluster's programs should run, and whether callers are let through.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum State {
    /// The programs run, and callers are let through.
    Awake,
    /// The programs are stopped, and callers wait.
    Asleep,
    /// The programs run, but callers still wait.
    Waking,
}

impl State {
    /// The state that is stored in a folder. It is stored as the name of an empty file, so that waking only renames and
    /// deletes that file, which works even on a full disk.
    pub fn stored_in(folder: &Path) -> Self {
        [Self::Asleep, Self::Waking].into_iter().find(|state| state.file(folder).exists()).unwrap_or(Self::Awake)
    }

    fn file(self, folder: &Path) -> PathBuf {
        folder.join(format!("{self:?}").to_lowercase())
    }
}

/// What a worker asks of the proxy.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Only asks for a [`Report`], and changes nothing.
    Report,
    /// Goes to [`State::Asleep`], unless a user has connected or sent traffic within this time.
    Sleep(Duration),
    /// Answers when a caller waits, or the cluster is no longer asleep.
    AwaitCall,
    /// Goes from [`State::Asleep`] to [`State::Waking`].
    Wake,
    /// Goes from [`State::Waking`] to [`State::Awake`].
    Open,
}

/// The answer to a command.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Report {
    /// The state after the command.
    pub state: State,
    /// Whether a user has connected since the cluster fell asleep.
    pub is_called: bool,
}

/// A worker's client for a wake proxy. Commands are sent to the same port as users' API calls. The proxy tells them
/// apart by the first byte, which is `[` for a JSON command and never for TLS.
#[derive(Clone)]
pub struct Remote {
    /// The host and port.
    pub address: String,
    /// The secret that commands must carry.
    pub key: String,
}

impl Remote {
    /// Sends one command.
    pub async fn send(&self, command: Command) -> anyhow::Result<Report> {
        let exchange = async {
            let (mut stream, mut answer) = (TcpStream::connect(&self.address).await?, Vec::new());
            stream.write_all(format!("{}\n", serde_json::to_string(&(&self.key, &command))?).as_bytes()).await?;
            stream.read_to_end(&mut answer).await?;
            serde_json::from_slice::<Result<Report, String>>(&answer)?.map_err(anyhow::Error::msg)
        };
        let limit = if matches!(command, Command::AwaitCall) { 60 * TIMEOUT } else { TIMEOUT };
        timeout(limit, exchange).await.map_err(Into::into).flatten().context("the cluster's wake proxy fails")
    }
}

/// The proxy for all of one cluster's ports.
pub struct WakeProxy {
    folder: PathBuf,
    key: String,
    report: watch::Sender<Report>,
    times: Mutex<Times>,
}

struct Times {
    last_call: Instant,
    opened: Option<Instant>,
}

impl WakeProxy {
    /// A proxy that stores its state in this folder, and starts in the state that it finds there.
    pub fn new(folder: &Path, key: String) -> Arc<Self> {
        let report = watch::Sender::new(Report { state: State::stored_in(folder), is_called: false });
        Arc::new(Self {
            folder: folder.into(),
            key,
            report,
            times: Mutex::new(Times { last_call: Instant::now(), opened: None }),
        })
    }

    /// Resolves once the state meets a condition.
    pub async fn until(&self, holds: impl Fn(State) -> bool) {
        let _ = self.report.subscribe().wait_for(|report| holds(report.state)).await;
    }

    /// Serves one port. `backend` returns the address to forward a connection to, and `is_api` says whether this is the
    /// API server's port.
    pub async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        is_api: bool,
        backend: impl Fn() -> anyhow::Result<SocketAddr> + Clone + Send + Sync + 'static,
    ) -> Infallible {
        loop {
            let Ok((caller, _)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (proxy, backend) = (self.clone(), backend.clone());
            tokio::spawn(async move {
                let mut first = [0];
                // On the API port, wait for the first byte, so that a port scan which sends nothing does not wake the
                // cluster. That is not possible on other ports, whose protocol may have the server speak first.
                if is_api && timeout(TIMEOUT, caller.peek(&mut first)).await?? == 0 {
                    return Ok(());
                }
                if first == *b"[" { proxy.handle_command(caller).await } else { proxy.forward(caller, backend).await }
            });
        }
    }

    fn times(&self) -> MutexGuard<'_, Times> {
        self.times.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn handle_command(&self, mut worker: TcpStream) -> anyhow::Result<()> {
        let mut line = String::new();
        timeout(TIMEOUT, BufReader::new(&mut worker).take(1024).read_line(&mut line)).await??;
        let (key, command): (String, Command) = serde_json::from_str(&line)?;
        ensure!(Sha256::digest(key) == Sha256::digest(&self.key), "the key is wrong");
        if matches!(command, Command::AwaitCall) {
            let (mut reports, mut nothing) = (self.report.subscribe(), [0]);
            tokio::select! {
                _ = reports.wait_for(|report| report.is_called || report.state != State::Asleep) => {}
                _ = worker.read(&mut nothing) => {}
            }
        }
        let answer = self.apply_command(command).map_err(|error| format!("{error:#}"));
        Ok(worker.write_all(&serde_json::to_vec(&answer)?).await?)
    }

    /// Applies a command. The new state is written to disk before it takes effect, so that a restart never lets a
    /// caller through too early.
    fn apply_command(&self, command: Command) -> anyhow::Result<Report> {
        let (mut times, mut report) = (self.times(), *self.report.borrow());
        let file = |state: State| state.file(&self.folder);
        match (command, report.state) {
            (Command::Sleep(after), State::Awake) if times.last_call.elapsed() >= after => {
                files::write(&file(State::Asleep), "")?;
                report.state = State::Asleep;
            }
            (Command::Wake, State::Asleep) => {
                fs::rename(file(State::Asleep), file(State::Waking))?;
                report.state = State::Waking;
            }
            (Command::Open, State::Waking) => {
                files::remove(&file(State::Waking))?;
                times.opened = Some(Instant::now());
                if report.is_called {
                    times.last_call = Instant::now();
                }
                report = Report { state: State::Awake, is_called: false };
            }
            _ => return Ok(report),
        }
        self.report.send_replace(report);
        Ok(report)
    }

    async fn forward(
        &self,
        mut caller: TcpStream,
        backend: impl Fn() -> anyhow::Result<SocketAddr>,
    ) -> anyhow::Result<()> {
        self.times().last_call = Instant::now();
        self.report
            .send_if_modified(|report| report.state != State::Awake && !std::mem::replace(&mut report.is_called, true));
        timeout(LONGEST_WAIT, self.until(|state| state == State::Awake)).await?;
        let mut server = loop {
            self.times().last_call = Instant::now();
            match timeout(Duration::from_secs(1), TcpStream::connect(backend()?)).await {
                Ok(Ok(server)) => break server,
                _ => ensure!(self.times().opened.is_some_and(|opened| opened.elapsed() < WARM_UP), "nothing listens"),
            }
            sleep(Duration::from_millis(100)).await;
        };
        caller.set_nodelay(true).and(server.set_nodelay(true))?;
        let ((from_caller, to_caller), (from_server, to_server)) = (caller.split(), server.split());
        tokio::select! {
            copied = futures::future::try_join(self.copy(from_caller, to_server), self.copy(from_server, to_caller)) => copied.map(drop),
            () = self.until(|state| state != State::Awake) => Ok(()),
        }
    }

    /// Copies one direction of a connection. Only traffic counts as use of the cluster, and an open connection alone
    /// does not, because clients keep idle connections open for a long time.
    async fn copy(&self, mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> anyhow::Result<()> {
        let mut bytes = vec![0; 1 << 14];
        while let length @ 1.. = from.read(&mut bytes).await? {
            self.times().last_call = Instant::now();
            to.write_all(&bytes[..length]).await?;
        }
        Ok(to.shutdown().await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_caller_waits_until_the_worker_opens_and_only_the_key_commands() {
        let (folder, bind) = (tempfile::tempdir().unwrap(), async || TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (front, back) = (bind().await, bind().await);
        let (remote, backend) = (
            Remote { address: front.local_addr().unwrap().to_string(), key: "key".into() },
            back.local_addr().unwrap(),
        );
        tokio::spawn(WakeProxy::new(folder.path(), "key".into()).serve(front, true, move || Ok(backend)));
        assert_eq!(remote.send(Command::Sleep(Duration::MAX)).await.unwrap().state, State::Awake);
        assert_eq!(remote.send(Command::Sleep(Duration::ZERO)).await.unwrap().state, State::Asleep);
        let mut caller = TcpStream::connect(&remote.address).await.unwrap();
        caller.write_all(b"x").await.unwrap();
        assert!(remote.send(Command::AwaitCall).await.unwrap().is_called);
        remote.send(Command::Wake).await.unwrap();
        assert!(Remote { key: "other".into(), ..remote.clone() }.send(Command::Open).await.is_err());
        assert_eq!(State::stored_in(folder.path()), State::Waking);
        assert!(futures::FutureExt::now_or_never(back.accept()).is_none());
        remote.send(Command::Open).await.unwrap();
        assert_eq!(back.accept().await.unwrap().0.read_u8().await.unwrap(), b'x');
    }
}
