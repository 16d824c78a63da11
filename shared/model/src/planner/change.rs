//! What the cache is told, and what it may not know.

use std::sync::Arc;

use crate::{Any, Key, Label, Meta, Object, kinds::PlaneSpec};

/// Something that a plan needs is not known: its plane is not synced, or its state does not parse.
/// The plan is made again when that changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unknown;

/// An answer that may not be known.
pub type Known<T> = Result<T, Unknown>;

/// News of one object.
#[derive(Clone, Debug)]
pub enum Change {
    /// It exists, like this.
    Present(Any),
    /// It is gone. The metadata is its last, as far as the watcher saw.
    Deleted(Key, Meta),
    /// Its state does not parse.
    Garbled(Key),
}

impl Change {
    /// Says that a plane is synced, as its watcher would.
    pub fn synced(plane: &Label) -> Self {
        let spec = PlaneSpec { synced: true, message: String::new() };
        Self::Present(Any::Plane(Arc::new(Object::local(Key::marker(plane), spec))))
    }
}
