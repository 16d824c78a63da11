//! One Cluster: it is held while it has spaces, and gets its Bundles and, if it is a child plane, its accounts.

use berth_model::{Key, Kind, Known, Plan, kinds::*, marks};

use crate::{Steps, Term, View, bundle, child};

pub(crate) fn plan(view: &View, key: &Key) -> Known<Steps> {
    let Some(cluster) = view.get::<ClusterSpec>(key)? else { return Ok(Plan::idle()) };
    // A Delivery whose space is missing stands for a namespace with someone's data, and a child's account may have spaces.
    let sent = [Kind::Namespace, Kind::Account].map(|kind| view.count(Term::SentTo(key.clone(), kind)));
    let hold = match view.count(Term::SpacesOn(key.clone())) + sent[0] + sent[1] {
        0 => cluster.remove_finalizer(marks::SPACES_FINALIZER),
        _ => cluster.add_finalizer(marks::SPACES_FINALIZER).filter(|_| !cluster.meta.is_deleting()),
    };
    let writes = bundle::distribute(view, cluster)?.into_iter().chain(child::distribute(view, cluster)?);
    Ok(writes.fold(Plan::of(hold), |plan, write| plan.and([write])))
}
