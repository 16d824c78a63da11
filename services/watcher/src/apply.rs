//! Applies or deletes the manifests in a user's event, impersonating that user.

use std::{cell::LazyCell, time::Duration};

use berth_bus::events::{Action, Event, ObjectReport, Report};
use berth_kube::{Api, Error};
use berth_model::{
    DnsLabel,
    manifest::{self, Manifest},
};
use berth_runtime::Backoff;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::StatusDetails;
use serde::Deserialize;

use crate::watcher::Watcher;

/// How often an error is retried although the plane reports that it is ready. After that the object or a webhook is the
/// likely cause, and more retries would block the user's later events.
const SERVER_ERROR_RETRIES: u32 = 3;
/// The start of server-side apply's message about a wrong field. It comes with status 500, and would otherwise be
/// retried as an outage.
const SCHEMA_ERROR: &str = "failed to create typed patch object";

impl Watcher {
    pub(crate) async fn apply(&self, user: &DnsLabel, event: &Event) -> Report {
        let (action, manifests) =
            match event.action().and_then(|action| Ok((action, manifest::parse(event.payload())?))) {
                Ok(parsed) => parsed,
                Err(refusal) => return Report::refused(refusal),
            };
        let (api, positions) = (self.api().as_bus_user(user), LazyCell::new(|| manifest::locate(event.payload())));
        let mut reports = Vec::new();
        for manifest in manifests {
            let mut namespace = manifest.namespace().unwrap_or_default().to_owned();
            let result = self.submit_with_retries(&api, action, &manifest, &mut namespace).await;
            let (ok, (document, path)) = (result.is_ok(), &manifest.place);
            let message = result.map(String::from).unwrap_or_else(|error| {
                describe_error(&error, |field| positions(*document, &format!("{path}{field}")))
            });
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

    /// Submits one object, and retries for as long as the plane is not ready.
    async fn submit_with_retries(
        &self,
        api: &Api,
        action: Action,
        manifest: &Manifest,
        namespace: &mut String,
    ) -> Result<&'static str, Error> {
        let (mut backoff, mut retries) = (Backoff::new(Duration::from_millis(100), Duration::from_secs(2)), 0);
        loop {
            let error =
                match self.discovery.submit(&self.api(), api, manifest, action == Action::Delete, namespace).await {
                    Err(error) if !error.to_string().contains(SCHEMA_ERROR) => error,
                    result => return result,
                };
            // A plane that is starting can refuse anything, because its RBAC and CRDs are not loaded yet. So an error
            // is final only if the plane is ready.
            if self.api().probe().await.is_err() {
                retries = 0;
            } else if !error.is_outage() && !backoff.has_failed() || retries == SERVER_ERROR_RETRIES {
                return Err(error);
            } else if error.code() != Some(429) {
                retries += 1;
            }
            tokio::time::sleep(backoff.fail()).await;
        }
    }
}

/// The server's message on one line, after the line and column of the field in the user's file.
fn describe_error(error: &Error, position: impl Fn(&str) -> Option<(u64, u64)>) -> String {
    let message = error.to_string();
    let message = message
        .split_once(SCHEMA_ERROR)
        .and_then(|(_, rest)| rest.split_once("): "))
        .map_or(&*message, |(_, cause)| cause);
    let named = message
        .split_whitespace()
        .filter(|word| word.starts_with('.'))
        .map(|word| word.trim_end_matches(':').to_owned());
    let cause = if let Error::Status { details, .. } = error {
        let causes = StatusDetails::deserialize(details).ok().and_then(|details| details.causes);
        causes.and_then(|causes| Some(format!(".{}", causes.first()?.field.as_ref()?)))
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
    match cause.into_iter().chain(named).find_map(|field| position(&field)) {
        Some((line, column)) => format!("line {line}, column {column}: {message:.1000}"),
        None => format!("{message:.1000}"),
    }
}
