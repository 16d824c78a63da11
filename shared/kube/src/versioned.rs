//! Writes that return only the object's new version. The rest of the answer is skipped and not parsed, which saves a
//! watcher much of its work in a burst.

use berth_model::Version;
use http::Method;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Api, Error, Path,
    api::{JSON, MANAGER, MERGE_PATCH},
};

impl Api {
    /// Like [`Self::create`]. The version is `None` if the answer has none.
    pub async fn create_for_version(&self, collection: &Path, object: &Value) -> Result<Option<Version>, Error> {
        self.write_for_version(Method::POST, collection, JSON, object).await
    }

    /// Like [`Self::merge`]. The version is `None` if the answer has none.
    pub async fn merge_for_version(&self, path: &Path, patch: &Value) -> Result<Option<Version>, Error> {
        self.write_for_version(Method::PATCH, path, MERGE_PATCH, patch).await
    }

    async fn write_for_version(
        &self,
        method: Method,
        path: &Path,
        content_type: &str,
        body: &Value,
    ) -> Result<Option<Version>, Error> {
        #[derive(Deserialize)]
        struct Answer {
            metadata: Version,
        }
        let path = path.clone().with("fieldManager", MANAGER);
        let (_, answer) = self.exchange(method, &path, content_type, Some(body)).await?;
        Ok(serde_json::from_slice(&answer).ok().map(|answer: Answer| answer.metadata))
    }
}
