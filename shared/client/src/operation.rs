//! A call of several steps that share one deadline: typed reads, writes, and the waits between them.

use std::time::Duration;

use anyhow::{bail, ensure};
use berth_bus::{events::Action, fetch::FetchError};
use berth_model::{Object, Spec, duration};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use crate::{client::Client, progress::Progress};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// The polling interval once change notifications are arriving. Polling is still needed, because notifications are not
/// stored, and one is lost if the connection breaks.
const FALLBACK_POLL: Duration = Duration::from_secs(1);

/// An object that was read from a plane, both typed and as JSON.
pub struct Stored<S: Spec> {
    pub object: Object<S>,
    /// To change the object, publish this. The typed form lacks the fields that the model does not know, and applying
    /// it would remove them.
    pub json: Value,
    /// An AccessRequest's kubeconfig, if the caller asked for it and the request is granted.
    pub kubeconfig: Option<String>,
}

pub struct Operation<'a> {
    pub client: &'a Client,
    started: Instant,
    /// The last `Progress::Waiting` message, so that it is not reported twice.
    waiting_for: String,
    /// Change notifications, which end a pause early. It is in a mutex only to keep the operation `Sync`.
    changes: Mutex<BoxStream<'static, ()>>,
    /// Whether a change notification has arrived. That shows that notifications work, so polling can slow down.
    has_seen_change: bool,
}

impl<'a> Operation<'a> {
    pub fn start(client: &'a Client) -> Self {
        Self {
            client,
            started: Instant::now(),
            waiting_for: String::new(),
            changes: Mutex::new(stream::empty().boxed()),
            has_seen_change: false,
        }
    }

    /// Subscribes to changes, so that [`Self::pause`] returns as soon as the ClusterRequest or the AccessRequest of
    /// this name changes.
    pub async fn follow(&mut self, name: &str) {
        self.changes = Mutex::new(self.client.changes(name).await.ready_chunks(64).map(drop).fuse().boxed());
    }

    fn time_left(&self) -> Duration {
        self.client.timeout.saturating_sub(self.started.elapsed())
    }

    /// Publishes objects as one event, and fails if any is refused.
    pub async fn submit(&self, action: Action, objects: &[Value]) -> anyhow::Result<()> {
        let report = self.client.publish_within(action, serde_json::to_vec(objects)?, self.time_left()).await?;
        ensure!(report.ok, "{}", report.message);
        Ok(())
    }

    /// Sleeps until a change or the next poll, or fails if the time is up. `cause` says what is awaited, and may be
    /// empty.
    pub async fn pause(&mut self, cause: &str) -> anyhow::Result<()> {
        if !cause.is_empty() && cause != self.waiting_for {
            self.waiting_for = cause.into();
            self.client.report(Progress::Waiting(cause.into()));
        }
        ensure!(
            !self.time_left().is_zero(),
            "gave up after {}: {}",
            format_duration(self.client.timeout),
            if self.waiting_for.is_empty() { "no service has answered; see `berth status`" } else { &self.waiting_for }
        );
        // The first polls are quick, because a cluster from a warm pool is granted in a fraction of a second.
        let pause = if self.has_seen_change {
            FALLBACK_POLL
        } else {
            (self.started.elapsed() / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
        };
        tokio::select! {
            Some(()) = self.changes.get_mut().next() => self.has_seen_change = true,
            () = sleep(pause) => {}
        }
        Ok(())
    }

    /// Reads an object in the client's namespace, and retries while the plane is unavailable.
    pub async fn read<S: Spec>(&mut self, name: &str) -> anyhow::Result<Option<Stored<S>>> {
        self.read_with(name, false).await
    }

    /// Like [`Self::read`]. If `kubeconfig` is true, it also reads an AccessRequest's kubeconfig.
    pub async fn read_with<S: Spec>(&mut self, name: &str, kubeconfig: bool) -> anyhow::Result<Option<Stored<S>>> {
        let key = self.client.key(S::KIND, name)?;
        loop {
            let fetched = self.client.fetch_with(S::KIND, key.namespace(), name, kubeconfig).await;
            match (fetched.object, fetched.reason) {
                (_, Some(FetchError::Unavailable)) => self.pause(&fetched.message).await?,
                (_, Some(FetchError::NotFound)) => return Ok(None),
                (Some(json), _) => {
                    let object = Object::parse(key, &serde_json::to_vec(&json)?)?;
                    return Ok(Some(Stored { object, json, kubeconfig: fetched.kubeconfig }));
                }
                (None, _) => bail!("{}", fetched.message),
            }
        }
    }
}

impl Client {
    /// Reads an object in the client's namespace, as in `get::<ClusterRequestSpec>("mine")`; `None` if there is none.
    /// It retries while the plane is unavailable.
    pub async fn get<S: Spec>(&self, name: &str) -> anyhow::Result<Option<Object<S>>> {
        Ok(Operation::start(self).read(name).await?.map(|stored| stored.object))
    }
}

/// Writes a duration as Kubernetes does, such as `1h30m`. It rounds up to seconds, so that a short one is not zero.
pub fn format_duration(duration: Duration) -> String {
    duration::format(chrono::TimeDelta::seconds(duration.as_secs_f64().ceil() as i64))
}
