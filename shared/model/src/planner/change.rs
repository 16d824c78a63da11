//! The changes that update the cache, and the error for a read that the cache cannot answer.

use std::sync::Arc;

use crate::{Any, DnsLabel, Key, Meta, Object, kinds::PlaneSpec};

/// The cache cannot answer, because the object's plane is not synced or its state does not parse. This is not the same
/// as absent: acting as if it were could delete something that is in use. A planner returns it with `?`, and is called
/// again when the answer is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unknown;

/// The result of a read from the cache, which fails if the cache cannot answer.
pub type Known<T> = Result<T, Unknown>;

/// A change to one object, from the `state` stream.
#[derive(Clone, Debug)]
pub enum Change {
    /// It exists, in this state.
    Present(Any),
    /// The object was deleted. The metadata is the last that the watcher saw.
    Deleted(Key, Meta),
    /// The object exists, but its JSON cannot be deserialized into its Rust type. Reading it through a view then
    /// returns [`Unknown`], so that it is not mistaken for a deleted object.
    Garbled(Key),
}

impl Change {
    /// The change that a plane's watcher publishes to report that the plane is synced.
    pub fn synced(plane: &DnsLabel) -> Self {
        let spec = PlaneSpec { synced: true, message: String::new() };
        Self::Present(Any::Plane(Arc::new(Object::local(Key::marker(plane), spec))))
    }
}
