//! Writes made from a cached object. Each is conditional on the uid and resourceVersion that were cached, so a planner
//! with a stale cache gets a conflict and overwrites nothing.

use serde_json::{Value, json};

use crate::{Kind, Object, Op, Readiness, Spec, Time, Write, json::to_value, well_known};

impl<S: Spec> Object<S> {
    /// A merge patch. Lists are replaced whole, which is safe because the write is conditional.
    pub fn patch(&self, patch: Value) -> Write {
        Write::new(&self.key, Op::Patch(self.meta.version(), patch))
    }

    /// A merge patch that replaces the whole spec. It sets the fields that `spec` omits to null, so that they are
    /// removed.
    pub fn replace_spec(&self, spec: &S) -> Write
    where
        S: serde::Serialize,
    {
        let mut spec = to_value(spec);
        null_removed_keys(&mut spec, &to_value(&self.spec));
        self.patch(json!({"spec": spec}))
    }

    /// Deletes the object if it is still as it was read.
    pub fn delete(&self) -> Write {
        Write::new(&self.key, Op::Delete(self.meta.version()))
    }

    /// A guard: the writes after it in its chain happen only if a live read shows the object unchanged.
    pub fn confirm(&self) -> Write {
        Write::new(&self.key, Op::Confirm(self.meta.version()))
    }

    /// The object's finalizers, with `finalizer` appended unless it is already among them.
    pub fn finalizers_with(&self, finalizer: &str) -> Vec<String> {
        let added = (!self.meta.has_finalizer(finalizer)).then(|| finalizer.to_owned());
        self.meta.finalizers.iter().cloned().chain(added).collect()
    }

    /// Adds a finalizer; `None` if the object already has it.
    pub fn add_finalizer(&self, finalizer: &str) -> Option<Write> {
        (!self.meta.has_finalizer(finalizer))
            .then(|| self.patch(json!({"metadata": {"finalizers": self.finalizers_with(finalizer)}})))
    }

    /// Removes a finalizer; `None` if the object does not have it.
    pub fn remove_finalizer(&self, finalizer: &str) -> Option<Write> {
        let kept: Vec<&String> = self.meta.finalizers.iter().filter(|own| *own != finalizer).collect();
        self.meta.has_finalizer(finalizer).then(|| self.patch(json!({"metadata": {"finalizers": kept}})))
    }

    /// Removes the operation annotation if it is `reconcile`, to show that the requested reconcile has happened.
    pub fn acknowledge_reconcile(&self) -> Option<Write> {
        (self.meta.annotation(well_known::OPERATION) == Some("reconcile"))
            .then(|| self.patch(json!({"metadata": {"annotations": {well_known::OPERATION: null}}})))
    }

    /// Writes a reconcile's outcome and the kind's own status fields; `None` if the status would not change.
    pub fn update_status(&self, readiness: &Readiness, detail: S::Detail, now: Time) -> Option<Write> {
        let status = self.status.after(readiness, detail, self.meta.generation, now);
        (status != self.status).then(|| self.set_status(to_value(status)))
    }

    /// The write that stores a status. A Namespace's status cannot hold Berth's fields, so for a Namespace the status
    /// is stored in an annotation.
    fn set_status(&self, mut status: Value) -> Write {
        if S::KIND == Kind::Namespace {
            return self.patch(json!({"metadata": {"annotations": {well_known::SPACE_STATUS: status.to_string()}}}));
        }
        // These statuses contain maps, from which a merge patch removes a key only if it sets that key to null.
        if [Kind::AccountQuota, Kind::Delivery].contains(&S::KIND) {
            null_removed_keys(&mut status, &to_value(&self.status));
        }
        Write::new(&self.key, Op::Status(self.meta.version(), status))
    }

    /// Like [`Self::update_status`], keeping the kind's own status fields.
    pub fn set_conditions(&self, readiness: &Readiness, now: Time) -> Option<Write> {
        self.update_status(readiness, self.status.detail.clone(), now)
    }
}

/// Adds a null to the merge patch `new` for each key that only `old` has, so that the patch removes that key.
fn null_removed_keys(new: &mut Value, old: &Value) {
    if let (Value::Object(new), Value::Object(old)) = (new, old) {
        old.iter().for_each(|(key, old)| null_removed_keys(new.entry(key).or_insert(Value::Null), old));
    }
}
