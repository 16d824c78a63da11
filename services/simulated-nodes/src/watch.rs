//! Calls a reconciler for each change to the objects of one kind.

use std::{collections::HashMap, convert::Infallible, pin::pin, time::Duration};

use berth_kube::{Api, Error, Resource, Typed, Watched};
use futures::StreamExt;
use tokio::time::{MissedTickBehavior, interval, sleep};

/// How soon a call that has failed is tried again.
pub(crate) const RETRY: Duration = Duration::from_secs(1);

/// Reconciles every object, and again whenever it changes or its reconcile has failed. It reopens the watch after an
/// error, so it survives restarts of the API server.
pub(crate) async fn reconcile_all<K: Typed>(
    api: &Api,
    mut reconcile: impl AsyncFnMut(&K) -> Result<(), Error>,
) -> Infallible {
    loop {
        if let Err(error) = watch(api, &mut reconcile).await {
            tracing::warn!("the watch of {} starts again: {error}", K::URL_PATH_SEGMENT);
        }
        sleep(RETRY).await;
    }
}

async fn watch<K: Typed>(api: &Api, reconcile: &mut impl AsyncFnMut(&K) -> Result<(), Error>) -> Result<(), Error> {
    let mut events = pin!(api.watch_as::<K>(&Resource::of::<K>().within("")).await?);
    // The objects to retry, by uid. They are set aside here, so that one whose writes are refused does not block the
    // others.
    let mut failed = HashMap::new();
    let mut retries = interval(RETRY);
    retries.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let (due, is_retry): (Vec<K>, _) = tokio::select! {
            // Handle watch events before retries, or slow retries would starve them.
            biased;
            event = events.next() => match event.transpose()? {
                Some(Watched::Applied(object)) => (vec![object], false),
                Some(Watched::Deleted(object)) => {
                    failed.remove(&object.metadata().uid);
                    continue;
                }
                None => return Ok(()),
            },
            _ = retries.tick(), if !failed.is_empty() => (failed.drain().map(|(_, object)| object).collect(), true),
        };
        for object in due {
            let uid = object.metadata().uid.clone();
            failed.remove(&uid);
            // A conflict or a missing object needs no retry, because the watch is about to deliver the change.
            let Some(error) = reconcile(&object).await.err().filter(|error| !matches!(error.code(), Some(404 | 409)))
            else {
                continue;
            };
            if !is_retry {
                tracing::warn!("{} will be tried again: {error}", berth_kube::Path::of(&object));
            }
            failed.insert(uid, object);
        }
    }
}
