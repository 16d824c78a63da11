//! Notifies a waiting call when its request changes, so that it need not poll as often.

use berth_kube::Resource;
use berth_model::Kind;
use futures::{
    StreamExt, TryStreamExt,
    future::ready,
    stream::{self, BoxStream},
};

use crate::client::{Client, Transport};

impl Client {
    /// A stream with an item for each change to the ClusterRequest or the AccessRequest of this name. It may miss
    /// changes, and stays empty for a user who may not watch them.
    pub(crate) async fn changes(&self, name: &str) -> BoxStream<'static, ()> {
        let (kinds, namespace, name) =
            ([Kind::ClusterRequest, Kind::AccessRequest], self.namespace().to_owned(), name.to_owned());
        match &self.transport {
            Transport::Bus { bus, user } => {
                let changed = stream::iter(bus.changes(self.plane(), user).await).flatten();
                changed.filter(move |key| ready(key.namespace() == namespace && key.name() == name)).map(drop).boxed()
            }
            Transport::Direct(api) => {
                let watch = |kind| {
                    let path =
                        Resource::from(kind).within(&namespace).with("fieldSelector", &format!("metadata.name={name}"));
                    let api = api.clone();
                    // A watch from resourceVersion "0" starts with the object's current state, so nothing is missed
                    // while it opens.
                    stream::once(async move { api.watch(&path, "0").await }).try_flatten().boxed()
                };
                let events = stream::select_all(kinds.map(watch));
                events
                    .filter(|event| ready(event.as_ref().is_ok_and(|event| event.change != "BOOKMARK")))
                    .map(drop)
                    .boxed()
            }
        }
    }
}
