//! Carries W3C trace context in NATS headers.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use async_nats::{HeaderMap, Message};
use berth_model::{Change, Key, trace::TraceContext};

use crate::headers::header;

pub(crate) const PARENT_HEADER: &str = "traceparent";
/// One call's operations may belong to different traces. This header has one `traceparent` for each, separated by
/// commas, and empty where there is none.
const PER_OPERATION_HEADER: &str = "Berth-Traceparents";

/// For each object in a feed, the trace context that came with its latest state.
#[derive(Clone, Default)]
pub(crate) struct Traces(Arc<Mutex<HashMap<Key, TraceContext>>>);

impl Traces {
    fn lock(&self) -> MutexGuard<'_, HashMap<Key, TraceContext>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, key: &Key) -> Option<TraceContext> {
        self.lock().get(key).copied()
    }

    pub fn record(&self, change: &Change, message: &Message) {
        match (change, header(message, PARENT_HEADER).and_then(|context| context.parse().ok())) {
            (Change::Present(object), Some(context)) => self.lock().insert(object.key().clone(), context),
            (Change::Present(object), None) => self.lock().remove(object.key()),
            (Change::Deleted(key, _) | Change::Garbled(key), _) => self.lock().remove(key),
        };
    }
}

pub(crate) fn call_headers(contexts: &[Option<TraceContext>]) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if let Some(first) = contexts.iter().flatten().next() {
        headers.insert(PARENT_HEADER, first.to_string());
    }
    if contexts.len() > 1 {
        let each = contexts.iter().map(|context| context.map(|context| context.to_string()).unwrap_or_default());
        headers.insert(PER_OPERATION_HEADER, each.collect::<Vec<_>>().join(","));
    }
    headers
}

pub(crate) fn call_contexts(message: &Message) -> Vec<Option<TraceContext>> {
    let each = header(message, PER_OPERATION_HEADER).or(header(message, PARENT_HEADER));
    each.into_iter().flat_map(|each| each.split(',')).map(|context| context.parse().ok()).collect()
}
