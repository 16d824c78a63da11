//! Answers users' reads over the bus, impersonating each user.

use std::{collections::HashMap, sync::Arc};

use berth_bus::{
    Role,
    audit::with_new_id,
    fetch::{Answer, Fetch, FetchError, Fetched, Query},
    subjects,
};
use berth_kube::{Api, Error, ObjectExt, Resource};
use berth_model::{
    Any, Audit, DnsLabel, Key, Kind,
    audit::{Entry, FETCHED},
    kinds::AccessRequest,
    well_known,
};
use futures::StreamExt;
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::watcher::Watcher;

/// How many of one user's fetches are sent to the plane at once.
const CONCURRENCY: usize = 32;
/// How many of one user's fetches may be unanswered.
const BACKLOG: usize = 1024;

/// One user's concurrency limits. Each user has their own, so that one user's slow fetches delay nobody else's.
struct Limits {
    running: Semaphore,
    unanswered: Semaphore,
}

impl Default for Limits {
    fn default() -> Self {
        Self { running: Semaphore::new(CONCURRENCY), unanswered: Semaphore::new(BACKLOG) }
    }
}

impl Watcher {
    pub(crate) async fn serve_fetches(&self) -> anyhow::Result<()> {
        let (fetches, mut users) = (self.bus.queries(&self.plane).await?, HashMap::<DnsLabel, Arc<Limits>>::new());
        fetches
            .for_each_concurrent(None, |(user, fetch, responder)| {
                let limits = users.entry(user.clone()).or_default().clone();
                async move { responder.send(self.answer_fetch(&user, fetch, &limits).await).await }
            })
            .await;
        anyhow::bail!("the subscription to fetches has ended")
    }

    async fn answer_fetch(&self, user: &DnsLabel, query: Result<Query, String>, limits: &Limits) -> Answer {
        let Ok(_unanswered) = limits.unanswered.try_acquire() else {
            return Fetched::miss(
                FetchError::Unavailable,
                format!("{BACKLOG} of this user's fetches are waiting already"),
            )
            .into();
        };
        let _running = limits.running.acquire().await;
        let answer = match query {
            Ok(Query::Object(fetch)) => self.fetch(user, &fetch).await.map(Answer::from),
            Ok(Query::List(fetch)) => self.list(user, fetch).await,
            Ok(Query::Result(id)) => Ok(self.earlier_result(user, &id).await),
            other => {
                let cause = other.err().unwrap_or_default();
                Ok(Fetched::miss(
                    FetchError::Refused,
                    format!(r#"expected {{"kind", "namespace", "name"}} or {{"result"}}: {cause}"#),
                )
                .into())
            }
        };
        answer.unwrap_or_else(|error| {
            Fetched::miss(
                if error.is_outage() { FetchError::Unavailable } else { FetchError::Refused },
                error.to_string(),
            )
            .into()
        })
    }

    /// Resolves a fetch's kind to an API resource, and its namespace to the user's default if it names none.
    async fn locate(&self, user: &DnsLabel, api: &Api, fetch: &Fetch) -> Result<(Resource, String), Error> {
        let resource = match berth_kind(fetch) {
            Some(kind) => kind.into(),
            None => {
                self.discovery.resource(&self.api(), fetch.api_version.as_deref().unwrap_or("v1"), &fetch.kind).await?
            }
        };
        let namespace = match fetch.namespace.clone().filter(|namespace| !namespace.is_empty()) {
            Some(named) => named,
            None => api.default_namespace(&resource, &self.home(user)).await?.into(),
        };
        Ok((resource, namespace))
    }

    async fn fetch(&self, user: &DnsLabel, fetch: &Fetch) -> Result<Fetched, Error> {
        if fetch.kubeconfig && berth_kind(fetch) != Some(Kind::AccessRequest) {
            return Ok(Fetched::miss(FetchError::Refused, "only an AccessRequest has a kubeconfig"));
        }
        let api = self.api().as_bus_user(user);
        let (resource, namespace) = self.locate(user, &api, fetch).await?;
        let Some(object) = api.get(&resource.object(&namespace, &fetch.name)).await? else {
            return Ok(Fetched::miss(FetchError::NotFound, format!("{} {:?} does not exist", fetch.kind, fetch.name)));
        };
        if !fetch.kubeconfig {
            return Ok(Fetched { ok: true, object: Some(object), ..Fetched::default() });
        }
        let (user, request) = (format!("{}{user}", well_known::BUS_USER_PREFIX), self.parse_request(&object)?);
        if let Some(refusal) = request.refusal_to(&user) {
            return Ok(Fetched::miss(FetchError::Refused, refusal));
        }
        let Some(kubeconfig) = api.granted_kubeconfig(&object).await? else {
            // The request is granted, but its private Secret cannot be read yet. Report a temporary error, so that the
            // client retries. After `NotGranted` it would wait for a change to the request, and none will come.
            if request.status.is_ready() && request.is_observed() && request.status.detail.private_secret_ref.is_some()
            {
                return Err(Error::Transport("its Secret cannot be read yet".into()));
            }
            return Ok(Fetched {
                object: Some(object),
                ..Fetched::miss(FetchError::NotGranted, "the request is not granted; its status says why")
            });
        };
        self.record_fetch(well_known::person(&user), request)
            .await
            .map_err(|error| Error::Transport(format!("the audit log cannot be written: {error:#}")))?;
        Ok(Fetched { ok: true, object: Some(object), kubeconfig: Some(kubeconfig), ..Fetched::default() })
    }

    fn parse_request(&self, object: &Value) -> Result<AccessRequest, Error> {
        let parse = || {
            anyhow::Ok(AccessRequest::parse(
                Key::new(&self.plane, Kind::AccessRequest, object.namespace(), object.name())?,
                object.to_string().as_bytes(),
            )?)
        };
        parse().map_err(|error| Error::Transport(format!("the AccessRequest does not parse: {error}")))
    }

    async fn record_fetch(&self, person: &str, request: AccessRequest) -> anyhow::Result<()> {
        let (role, key) = (Role::Watcher(self.plane.clone()), request.key.clone());
        let audit = Audit { action: FETCHED, cause: format!("{person} has read its kubeconfig"), cluster: None };
        let mut record = with_new_id(&Entry::new(
            chrono::Utc::now(),
            role.to_string(),
            &key,
            &audit,
            Some(&Any::AccessRequest(request.into())),
        ));
        record.details.by = Some(person.into());
        self.bus.store_record(subjects::audit(&role, FETCHED), &record).await
    }

    async fn list(&self, user: &DnsLabel, fetch: Fetch) -> Result<Answer, Error> {
        let (api, mut items) = (self.api().as_bus_user(user), Vec::new());
        let kinds = if fetch.kind.is_empty() {
            vec![Kind::ClusterRequest.name(), Kind::AccessRequest.name()]
        } else {
            vec![&*fetch.kind]
        };
        for kind in kinds {
            let (resource, namespace) = self.locate(user, &api, &Fetch { kind: kind.into(), ..fetch.clone() }).await?;
            items.extend(api.list(&resource.within(if namespace == "*" { "" } else { &namespace })).await?);
        }
        // Refuse a list above the bus' maximum message size, because NATS closes the connection of a client that sends
        // one.
        if items.iter().map(|item| item.to_string().len() + 1).sum::<usize>() + 1024 > self.bus.max_payload() {
            return Ok(Fetched::miss(
                FetchError::Refused,
                "the list is too large for one message. Name a kind and a namespace, or use kubectl",
            )
            .into());
        }
        let mut answer = success();
        answer.items = Some(items);
        Ok(answer)
    }

    async fn earlier_result(&self, user: &DnsLabel, id: &str) -> Answer {
        match self.bus.find_result(&self.plane, user, id).await {
            Ok(None) => Fetched::miss(
                FetchError::NotFound,
                "no event with that id has a result: it still waits, was never stored, or is over a day old",
            )
            .into(),
            Ok(result) => {
                let mut answer = success();
                answer.result = result;
                answer
            }
            Err(error) => Fetched::miss(FetchError::Unavailable, format!("cannot read the results: {error:#}")).into(),
        }
    }
}

fn success() -> Answer {
    Fetched { ok: true, ..Fetched::default() }.into()
}

fn berth_kind(fetch: &Fetch) -> Option<Kind> {
    Kind::named(&fetch.kind).filter(|kind| fetch.api_version.as_ref().is_none_or(|given| *given == kind.api_version()))
}
