//! Propagates trace contexts across writes to the plane, which does not store them. The watcher remembers the span of
//! each object's last write, and publishes the object's next state as a child of it.

use std::collections::HashMap;

use berth_kube::ObjectExt;
use berth_model::{Key, Kind, trace::TraceContext};
use berth_runtime::Span;
use serde_json::Value;

#[derive(Default)]
pub(crate) struct Traces(HashMap<Key, Traced>);

struct Traced {
    /// `None` until the state of a created object has been seen.
    uid: Option<String>,
    latest: TraceContext,
}

impl Traces {
    pub fn latest(&self, key: &Key) -> Option<TraceContext> {
        self.0.get(key).map(|traced| traced.latest)
    }

    /// Records a write before it is made, because the watch can deliver the new state before the write returns.
    pub fn write(&mut self, key: &Key, context: TraceContext) {
        self.0.entry(key.clone()).or_insert(Traced { uid: None, latest: context }).latest = context;
    }

    pub fn forget(&mut self, key: &Key) {
        self.0.remove(key);
    }

    /// Called after a failed write. Drops the entry if the object has never been seen, as after a failed creation,
    /// because no deletion event would ever remove it.
    pub fn failed(&mut self, key: &Key) {
        if self.0.get(key).is_some_and(|traced| traced.uid.is_none()) {
            self.0.remove(key);
        }
    }

    /// The trace context to publish with an object's new state. Only a state from a watch starts a root span, or every
    /// relist would report all objects as new.
    pub fn state(&mut self, key: &Key, object: &Value, deleted: bool, is_from_watch: bool) -> Option<TraceContext> {
        let uid = object.uid().unwrap_or_default();
        let old = self.0.remove(key).filter(|old| old.uid.as_deref().is_none_or(|known_uid| known_uid == uid));
        let (is_new, latest) = (old.as_ref().is_none_or(|old| old.uid.is_none()), old.map(|old| old.latest));
        let (own_root, owner) =
            (TraceContext::root(uid), TraceContext::of_owner(key, object, |other| self.latest(other)));
        let context = match owner.or(own_root.filter(|_| key.kind() == Kind::ClusterRequest)) {
            Some(trace) => trace.or_latest_in_trace(latest),
            None => latest.or(own_root)?,
        };
        if is_from_watch && is_new && Some(context) == own_root {
            Span::root(context, "new", key);
        }
        if !deleted {
            self.0.insert(key.clone(), Traced { uid: Some(uid.into()), latest: context });
        }
        Some(context)
    }
}
