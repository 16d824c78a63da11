//! Reads collections, page by page.

use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::sync::mpsc;

use crate::{Api, Error, Path, api::JSON};

const PAGE: &str = "500";

/// One page of a list. Its objects are parsed only when [`Self::objects`] yields them.
#[derive(Deserialize)]
pub struct Page {
    items: Vec<Box<RawValue>>,
    metadata: ListMeta,
}

impl Page {
    /// The objects, in the server's order.
    pub fn objects(&self) -> impl Iterator<Item = Result<Value, Error>> {
        self.items.iter().map(|item| crate::json::parse(item.get().as_bytes()).map_err(|_| not_a_list()))
    }

    /// The collection's resourceVersion.
    pub fn version(&self) -> &str {
        self.metadata.resource_version.as_deref().unwrap_or_default()
    }

    /// Whether this is the last page.
    pub fn is_last(&self) -> bool {
        self.next().is_empty()
    }

    fn next(&self) -> &str {
        self.metadata.continue_.as_deref().unwrap_or_default()
    }

    /// Fails on anything but a list. If a proxy's error page were read as an empty list, every object would seem
    /// deleted.
    fn parse(body: &[u8]) -> Result<Self, Error> {
        serde_json::from_slice(body).map_err(|_| not_a_list())
    }
}

/// A collection that is being read in the background, up to two pages ahead of the caller. Dropping it stops the
/// reading.
pub struct Pages(mpsc::Receiver<Result<Page, Error>>);

impl Pages {
    /// The next page. After [the last](Page::is_last), or after an error, this returns an error.
    pub async fn take(&mut self) -> Result<Page, Error> {
        self.0.recv().await.unwrap_or_else(|| Err(Error::Transport("the list has no further page".into())))
    }
}

impl Api {
    /// Starts to read a collection at once, so that the server encodes one page while the caller works on another.
    pub fn pages(&self, collection: Path) -> Pages {
        let (api, (sender, receiver)) = (self.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            let mut next = String::new();
            loop {
                let page = tokio::select! {
                    page = api.page_after(&collection, &next) => page,
                    () = sender.closed() => break,
                };
                next = page.as_ref().map(Page::next).unwrap_or_default().into();
                if sender.send(page).await.is_err() || next.is_empty() {
                    break;
                }
            }
        });
        Pages(receiver)
    }

    /// Reads one page of a collection. `next` is the `continue` token: pass an empty one for the first page. The call
    /// updates it, and leaves it empty after the last page. Returns the items and the collection's resourceVersion.
    pub async fn page(&self, collection: &Path, next: &mut String) -> Result<(Vec<Value>, String), Error> {
        let page = self.page_after(collection, next).await?;
        let objects = page.objects().collect::<Result<_, _>>()?;
        *next = page.next().into();
        Ok((objects, page.version().into()))
    }

    /// Reads a whole collection.
    pub async fn list(&self, collection: &Path) -> Result<Vec<Value>, Error> {
        Ok(self.list_with_version(collection).await?.0)
    }

    /// Like [`Self::list`], and also returns the collection's resourceVersion.
    pub async fn list_with_version(&self, collection: &Path) -> Result<(Vec<Value>, String), Error> {
        let (mut all, mut next) = (Vec::new(), String::new());
        loop {
            let (objects, version) = self.page(collection, &mut next).await?;
            all.extend(objects);
            if next.is_empty() {
                return Ok((all, version));
            }
        }
    }

    async fn page_after(&self, collection: &Path, next: &str) -> Result<Page, Error> {
        let path = collection.clone().with("limit", PAGE).with("continue", next);
        Page::parse(&self.exchange(Method::GET, &path, JSON, None).await?.1)
    }
}

fn not_a_list() -> Error {
    Error::Transport("the API server's answer is not a list".into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_page_with_too_deep_an_object_is_read_and_other_answers_are_refused() {
        let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
        let text = format!(r#"{{"items": [{{"a": 1, "b": {deep}}}, {{"a": 2}}], "metadata": {{"continue": "x"}}}}"#);
        let page = Page::parse(text.as_bytes()).unwrap();
        let values: Vec<Value> = page.objects().map(|object| object.unwrap()["a"].clone()).collect();
        assert_eq!((values, page.is_last()), (vec![json!(1), json!(2)], false));
        for answer in ["<html>", "", r#"{"metadata": {}}"#, r#"{"items": [{"a": 1}"#] {
            assert!(Page::parse(answer.as_bytes()).is_err(), "{answer}");
        }
    }
}
