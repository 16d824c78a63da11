//! Stands in for Kubernetes' namespace controller.

use berth_model::{Key, kinds::SpaceSpec};

use crate::{controller::Controller, planes::Planes};

/// Deletes the objects in a deleted namespace, and removes the namespace once it is empty and has no finalizers.
pub struct NamespaceController;

impl Controller for NamespaceController {
    fn step(&mut self, planes: &mut Planes) -> bool {
        let changes_before = planes.changes().len();
        let deleted = planes.all::<SpaceSpec>().filter(|namespace| namespace.meta.is_deleting());
        let deleted: Vec<(Key, bool)> =
            deleted.map(|namespace| (namespace.key.clone(), !namespace.meta.finalizers.is_empty())).collect();
        for (namespace, has_finalizers) in deleted {
            let is_inside = |key: &&Key| key.plane() == namespace.plane() && key.namespace() == namespace.name();
            let contents: Vec<Key> = planes.objects().keys().filter(is_inside).cloned().collect();
            if contents.is_empty() && !has_finalizers {
                planes.remove(&namespace);
            }
            contents.iter().for_each(|key| planes.delete(key));
        }
        planes.changes().len() > changes_before
    }
}
