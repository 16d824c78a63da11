//! Gets a Bundle's stored objects from the platform plane, once for all of a worker's clusters.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use berth_model::{Op, Reason, Write, kinds::Content, manifest::packed, names};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{error::PassError, pass::Pass};

/// How long a Bundle's objects stay cached. They may be large, and are needed only while a change is applied or drift
/// is repaired.
const CACHE_TTL: Duration = Duration::from_secs(60);

type Objects = Arc<Vec<Value>>;

/// The Bundles' stored objects, keyed by the digest of their content.
#[derive(Default)]
pub(crate) struct ContentCache(Arc<Mutex<HashMap<String, Arc<OnceCell<Objects>>>>>);

impl ContentCache {
    fn entry(&self, digest: &str) -> Arc<OnceCell<Objects>> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = entries.entry(digest.into()).or_insert_with(|| {
            let (entries, digest) = (self.0.clone(), digest.to_owned());
            tokio::spawn(async move {
                tokio::time::sleep(CACHE_TTL).await;
                entries.lock().unwrap_or_else(PoisonError::into_inner).remove(&digest);
            });
            Arc::default()
        });
        entry.clone()
    }
}

impl Pass<'_> {
    pub(super) async fn stored_objects(&self) -> Result<Objects, PassError> {
        let Some(content) = &self.delivery.spec.content else { return Ok(Objects::default()) };
        let lost = || {
            PassError::Refused(
                Reason::InvalidBundle,
                "its stored objects are missing or damaged. Run `berth bundle` again".into(),
            )
        };
        let read = async || {
            let mut text = String::new();
            for part in 0..content.parts {
                let secret =
                    self.worker.controller.write([Write::new(&self.delivery.key, Op::ReadContent(part))]).await?.secret;
                text += &secret.unwrap_or_default().0.remove(Content::KEY).unwrap_or_default();
            }
            // If the Delivery changed during these reads, some parts may belong to its new content. Fail with a
            // conflict in that case, so that the digest mismatch is not reported as damage.
            self.latest()?;
            let digest = content.digest.clone();
            let unpack = move || packed::unpack(text.as_bytes()).ok().filter(|_| names::digest(&text) == digest);
            tokio::task::spawn_blocking(unpack).await.ok().flatten().ok_or_else(lost)
        };
        self.worker.contents.entry(&content.digest).get_or_try_init(read).await.cloned()
    }
}
