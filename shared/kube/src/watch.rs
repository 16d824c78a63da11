//! Watches a collection.

use std::{io, time::Duration};

use futures::{AsyncBufReadExt, Stream, StreamExt, TryStreamExt, stream::BoxStream};
use http::Method;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use crate::{
    Api, Error, ObjectExt, Path,
    api::{ErrorBody, JSON},
};

/// A healthy watch gets a bookmark every minute, so one that is silent for this long has a dead connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(150);
/// The `timeoutSeconds` of each watch request, after which the server closes it.
const TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// How far the server's clock and ours may drift apart within [`TIMEOUT`].
const MAX_CLOCK_DRIFT: Duration = Duration::from_secs(30);

/// One line of a watch.
#[derive(Debug, Deserialize)]
pub struct WatchEvent {
    /// `ADDED`, `MODIFIED`, `DELETED` or `BOOKMARK`.
    #[serde(rename = "type")]
    pub change: String,
    /// The object.
    pub object: Value,
}

impl WatchEvent {
    fn parse(line: &str) -> Result<Self, Error> {
        let event: Self = crate::json::parse(line.as_bytes()).map_err(Error::transport)?;
        match &*event.change {
            "ERROR" => {
                let status = ErrorBody::deserialize(event.object).unwrap_or_default();
                Err(Error::Transport(format!("the watch failed: {:?}", status.message.unwrap_or_default())))
            }
            _ => Ok(event),
        }
    }
}

/// A watch that is resumed with a new request each time that the server times it out.
struct Watch {
    api: Api,
    collection: Path,
    timeout: Duration,
    /// The resourceVersion up to which every change has been seen. Bookmarks keep it fresh while nothing changes.
    version: String,
    opened: Instant,
    lines: BoxStream<'static, io::Result<String>>,
}

impl Watch {
    async fn open(api: Api, collection: Path, version: String, timeout: Duration) -> Result<Self, Error> {
        let path = collection.clone().with("watch", "true").with("resourceVersion", &version);
        let path = path.with("allowWatchBookmarks", "true").with("timeoutSeconds", &timeout.as_secs().to_string());
        let body = api.open(api.request(Method::GET, &path, JSON, vec![])?, api.deadline()).await?.into_body();
        let lines = body.into_data_stream().map_err(io::Error::other).into_async_read().lines().boxed();
        Ok(Self { api, collection, timeout, version, opened: Instant::now(), lines })
    }

    /// Whether there is a resourceVersion to resume from. A watch from `""` or `"0"` starts with the existing objects
    /// in no particular order, so their resourceVersions cannot be used for that.
    fn has_version(&self) -> bool {
        !["", "0"].contains(&&*self.version)
    }

    async fn next(&mut self) -> Result<WatchEvent, Error> {
        loop {
            let line = timeout(IDLE_TIMEOUT, self.lines.next()).await;
            if let Some(line) = line.map_err(|_| Error::Transport("a watch has gone silent".into()))? {
                let event = WatchEvent::parse(&line.map_err(Error::transport)?)?;
                if event.change == "BOOKMARK" || self.has_version() {
                    self.version = event.object.resource_version().unwrap_or_default().into();
                }
                return Ok(event);
            }
            // Resume only if the watch has reached its timeout. A server that closes it earlier may be shutting down
            // for a restore. Its resourceVersions would then go backwards, and a watch from ours would miss changes
            // without any error.
            if !self.has_version() || self.opened.elapsed().abs_diff(self.timeout) > MAX_CLOCK_DRIFT {
                return Err(Error::Transport("the API server closed the watch".into()));
            }
            *self = Self::open(self.api.clone(), self.collection.clone(), self.version.clone(), self.timeout).await?;
        }
    }
}

impl Api {
    /// Watches a collection from a resourceVersion. From `""`, it starts with the objects that exist. When the server
    /// times the watch out, it is resumed from its last event or bookmark. The stream's last item is always an error,
    /// after which the caller must list again.
    pub async fn watch(
        &self,
        collection: &Path,
        from: &str,
    ) -> Result<impl Stream<Item = Result<WatchEvent, Error>> + use<>, Error> {
        let watch = Watch::open(self.clone(), collection.clone(), from.into(), TIMEOUT).await?;
        Ok(futures::stream::unfold(Some(watch), async |watch| {
            let mut watch = watch?;
            let event = watch.next().await;
            let rest = event.is_ok().then_some(watch);
            Some((event, rest))
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::mock::{self, response};

    /// Watches a server that sends one event for each request and then ends it. Returns the requests' first lines.
    async fn requests(from: &str, timeout: Duration, change: &str) -> Vec<String> {
        let event = json!({"type": change, "object": {"metadata": {"resourceVersion": "7"}}});
        let responses = vec![response("200 OK", &format!("{event}\n")), response("410 Gone", "")];
        let (api, requests) = mock::serve(responses).await;
        let mut watch = Watch::open(api, Path::fixed("/things"), from.into(), timeout).await.unwrap();
        assert_eq!(watch.next().await.unwrap().change, change);
        watch.next().await.unwrap_err();
        requests.try_iter().map(|request| request.lines().next().unwrap().into()).collect()
    }

    #[tokio::test]
    async fn a_watch_that_times_out_goes_on_from_its_bookmark() {
        for (from, change) in [("", "BOOKMARK"), ("3", "BOOKMARK"), ("3", "MODIFIED")] {
            let requests = requests(from, Duration::ZERO, change).await;
            assert!(requests[1].contains("resourceVersion=7&allowWatchBookmarks=true"), "{requests:?}");
        }
    }

    #[tokio::test]
    async fn a_watch_does_not_go_on_after_an_early_end_or_from_an_initial_object() {
        assert_eq!(requests("3", TIMEOUT, "BOOKMARK").await.len(), 1);
        assert_eq!(requests("", Duration::ZERO, "ADDED").await.len(), 1);
    }
}
