//! Applies one event under its user's RBAC.

use std::{cell::LazyCell, time::Duration};

use berth_bus::events::{Action, Event, ObjectReport, Report};
use berth_kube::{Api, Error};
use berth_model::{
    Label,
    manifest::{self, Manifest},
};
use berth_runtime::Backoff;

use crate::Watcher;

/// How often a server error is taken for an outage although the plane says that it is ready.
/// After that it is the object's fault, or a webhook's, and must not block later events.
const DOUBTS: u32 = 3;
/// How server-side apply starts its complaint about a field. It comes with status 500, like an outage.
const SCHEMA_FAULT: &str = "failed to create typed patch object";

impl Watcher {
    pub(crate) async fn apply(&self, user: &Label, event: &Event) -> Report {
        let (action, manifests) =
            match event.action().and_then(|action| Ok((action, manifest::parse(event.payload())?))) {
                Ok(parsed) => parsed,
                Err(refusal) => return Report::refused(refusal),
            };
        let (api, places) = (self.api().as_bus_user(user), LazyCell::new(|| manifest::locate(event.payload())));
        let mut reports = Vec::new();
        for manifest in manifests {
            let mut namespace = manifest.namespace().unwrap_or_default().to_owned();
            let result = self.persist(&api, action, &manifest, &mut namespace).await;
            let (ok, (document, path)) = (result.is_ok(), &manifest.place);
            let message = result
                .map(String::from)
                .unwrap_or_else(|fault| explain(&fault, |field| places(*document, &format!("{path}{field}"))));
            reports.push(ObjectReport {
                kind: format!("{:.253}", manifest.kind()),
                name: format!("{:.300}", manifest.name()),
                namespace,
                ok,
                message,
            });
        }
        Report::of(reports)
    }

    /// Tries one object until the plane gives an answer of its own.
    async fn persist(
        &self,
        api: &Api,
        action: Action,
        manifest: &Manifest,
        namespace: &mut String,
    ) -> Result<&'static str, Error> {
        let (mut backoff, mut doubts) = (Backoff::new(Duration::from_millis(100), Duration::from_secs(2)), 0);
        loop {
            let fault =
                match self.discovery.submit(&self.api(), api, manifest, action == Action::Delete, namespace).await {
                    Err(fault) if !fault.to_string().contains(SCHEMA_FAULT) => fault,
                    result => return result,
                };
            // A plane that is starting can refuse anything: its RBAC and its CRDs are not loaded yet.
            if self.api().probe().await.is_err() {
                doubts = 0;
            } else if !fault.is_outage() && !backoff.has_failed() || doubts == DOUBTS {
                return Err(fault);
            } else if fault.code() != Some(429) {
                doubts += 1;
            }
            tokio::time::sleep(backoff.fail()).await;
        }
    }
}

/// The server's complaint, after the line and column of the field that it is about.
fn explain(fault: &Error, place: impl Fn(&str) -> Option<(u64, u64)>) -> String {
    let message = fault.to_string();
    let message = message
        .split_once(SCHEMA_FAULT)
        .and_then(|(_, rest)| rest.split_once("): "))
        .map_or(&*message, |(_, cause)| cause);
    let named = message
        .split_whitespace()
        .filter(|word| word.starts_with('.'))
        .map(|word| word.trim_end_matches(':').to_owned());
    let cause = if let Error::Status { details, .. } = fault {
        details["causes"][0]["field"].as_str().map(|field| format!(".{field}"))
    } else {
        None
    };
    let message = message
        .replace("field not declared in schema", "unknown field")
        .replace("\n  .", "; .")
        .replace(":; ", ": ")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    match cause.into_iter().chain(named).find_map(|field| place(&field)) {
        Some((line, column)) => format!("line {line}, column {column}: {message:.1000}"),
        None => format!("{message:.1000}"),
    }
}
