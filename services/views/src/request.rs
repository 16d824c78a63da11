//! One call, read and checked.

use std::collections::BTreeMap;

use berth_kube::Path;
use berth_model::{
    kinds::{VERSION, VIEWS},
    manifest,
};
use http::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE},
};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::{Value, json};

use crate::{
    Views,
    gate::Gate,
    registration,
    sight::Sort,
    wire::{Form, Refusal},
};

pub(crate) const APPLY: &str = "application/apply-patch+yaml";

#[derive(Clone)]
pub(crate) struct Caller {
    pub user: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

pub(crate) enum Route {
    /// Discovery.
    Document(Value),
    /// A collection, or one object of it.
    Objects(Sort, Option<String>),
}

pub(crate) struct Call {
    pub caller: Caller,
    pub method: Method,
    pub route: Route,
    pub form: Form,
    pub content_type: String,
    pub body: Value,
    query: BTreeMap<String, String>,
}

fn route(path: &str) -> Option<Route> {
    if let Some(document) = registration::document(path) {
        return Some(Route::Document(document));
    }
    let rest = path.strip_prefix(&format!("/apis/{VIEWS}/{VERSION}/"))?;
    let (plural, name) = rest.split_once('/').map_or((rest, None), |(plural, name)| (plural, Some(name)));
    let sort = Sort::ALL.into_iter().find(|sort| sort.plural() == plural)?;
    name.is_none_or(|name| !name.contains('/')).then(|| Route::Objects(sort, name.map(Into::into)))
}

impl Call {
    pub async fn read(request: Request<Incoming>, gate: &Gate) -> Result<Self, Refusal> {
        let (head, body) = request.into_parts();
        let caller = gate.caller(&head.headers).ok_or_else(|| Refusal::new(401, "the call names no user"))?;
        let route =
            route(head.uri.path().trim_end_matches('/')).ok_or_else(|| Refusal::new(404, "there is no such path"))?;
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let query: BTreeMap<String, String> =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let too_large =
            |_| Refusal::new(413, format!("the body is cut off, or has more than {} bytes", manifest::MAX_BYTES));
        let bytes = Limited::new(body, manifest::MAX_BYTES).collect().await.map_err(too_large)?.to_bytes();
        let body = match serde_json::from_slice(&bytes) {
            Ok(body) => body,
            Err(_) => manifest::documents(&bytes).map_err(|fault| Refusal::new(400, fault))?.pop().unwrap_or_default(),
        };
        let form = Form::of(header(ACCEPT), query.get("includeObject").is_some_and(|include| include == "Object"));
        let content_type = header(CONTENT_TYPE).split(';').next().unwrap_or_default().into();
        Ok(Self { caller, method: head.method, route, form, content_type, body, query })
    }

    /// A query parameter; empty if it is absent.
    pub fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub fn flag(&self, name: &str) -> bool {
        ["true", "1"].contains(&self.parameter(name))
    }

    pub fn is_dry_run(&self) -> bool {
        !self.parameter("dryRun").is_empty() || self.method == Method::DELETE && self.body["dryRun"][0].is_string()
    }

    /// A path in the plane with those of these parameters that the call has.
    pub fn carry(&self, path: Path, names: &[&'static str]) -> Path {
        names
            .iter()
            .filter_map(|name| Some((name, self.query.get(*name)?)))
            .fold(path, |path, (name, value)| path.with(name, value))
    }
}

impl Views {
    /// Asks the plane whether the caller may do something to one object or, for `""`, to all.
    pub(crate) async fn may(
        &self,
        caller: &Caller,
        verb: &str,
        (group, resource): (&str, &str),
        name: &str,
    ) -> Result<bool, Refusal> {
        // A RoleBinding in a namespace can give rights on that namespace itself.
        let namespace = if resource == "namespaces" { name } else { "" };
        let attributes =
            json!({"verb": verb, "group": group, "resource": resource, "name": name, "namespace": namespace});
        let spec = json!({"user": caller.user, "groups": caller.groups, "extra": caller.extra, "resourceAttributes": attributes});
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
        let answer =
            self.api.create(&Path::fixed("/apis/authorization.k8s.io/v1/subjectaccessreviews"), &review).await?;
        Ok(answer["status"]["allowed"] == true)
    }

    /// Like [`Self::may`], and a no is a refusal.
    pub(crate) async fn require(
        &self,
        caller: &Caller,
        verb: &str,
        resource: (&str, &str),
        name: &str,
        remedy: &str,
    ) -> Result<(), Refusal> {
        if self.may(caller, verb, resource, name).await? {
            return Ok(());
        }
        Err(Refusal::forbidden(format!("{} cannot {verb} {} {name:?}. {remedy}", caller.user, resource.1)))
    }
}
