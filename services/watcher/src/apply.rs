//! Applies or deletes the manifests in a user's event, impersonating that user.

use std::{sync::Arc, time::Duration};

use berth_bus::events::{Action, Event, ObjectReport, Report};
use berth_kube::{Api, Error, Path, Submission};
use berth_model::{
    DnsLabel,
    manifest::{self, Manifest},
};
use berth_runtime::Backoff;
use tokio::time::{Instant, sleep};

use crate::{
    parsers::Parser,
    refusal::{Refusal, SCHEMA_ERROR},
    retries::{Cause, EVENT_LIMIT, Retries},
    watcher::Watcher,
};

/// The longest `Retry-After` that is obeyed. It is capped because an admission webhook can return any value.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const CRASHES: &str = "given up: the watcher has ended each time that it parsed this event, most likely for lack of \
    memory. Split the event into several, or give the watcher more memory";
const PANIC: &str = "the watcher's parser has failed on this event. The watcher's log has the details";

/// One object of an event, with its [position](Manifest::place) in the event: the document's index, and the path within
/// that document.
type Object = (Submission, (usize, String));

/// The fields that may be at fault in one refused object.
struct SuspectFields {
    /// The object's index in the event's list of objects.
    object: usize,
    document: usize,
    /// The fields' paths within that document.
    paths: Vec<String>,
}

impl Watcher {
    pub(crate) async fn apply(&self, user: &DnsLabel, event: &Event) -> Report {
        self.try_apply(user, event).await.map_or_else(Report::refused, Report::of)
    }

    async fn try_apply(&self, user: &DnsLabel, event: &Event) -> Result<Vec<ObjectReport>, String> {
        let (action, payload) = (event.action()?, Arc::<[u8]>::from(event.payload()));
        let small_parser = self.parsers.for_small(&payload).await;
        let parser = small_parser.unwrap_or(self.parsers.for_large());
        let (turn, copy) = (parser.turn().await, payload.clone());
        let parsing = turn.run(move || parse(&copy, action));
        // If the watcher crashes, only the large event that is being parsed at that moment should be blamed. So the
        // parser's turn is taken above, before crashes are counted. Otherwise events that were merely waiting for the
        // parser would be blamed too.
        let parsed = if small_parser.is_some() {
            parsing.await
        } else {
            event.unless_it_crashes(parsing).await.ok_or(CRASHES)?
        };
        let (mut reports, suspects) = self.submit_all(user, parsed.ok_or(PANIC)??).await;
        // Finding the line numbers takes a second parse. Skip it for a large event that is redelivered, because that
        // parse may be what crashed the previous watcher.
        if !suspects.is_empty() && (small_parser.is_some() || !event.is_redelivered()) {
            add_positions(parser, payload, suspects, &mut reports).await;
        }
        Ok(reports)
    }

    async fn submit_all(&self, user: &DnsLabel, objects: Vec<Object>) -> (Vec<ObjectReport>, Vec<SuspectFields>) {
        let (mut reports, mut suspects, mut retries) = (Vec::new(), Vec::new(), Retries::default());
        for (object, (document, path)) in objects {
            let mut namespace = object.namespace().unwrap_or_default().to_owned();
            let (ok, message) = match self.submit_with_retries(user, &object, &mut namespace, &mut retries).await {
                Ok(done) => (true, done.into()),
                Err(Refusal { message, fields }) => {
                    let paths: Vec<String> = fields.iter().map(|field| format!("{path}{field}")).collect();
                    suspects.extend((!paths.is_empty()).then_some(SuspectFields {
                        object: reports.len(),
                        document,
                        paths,
                    }));
                    (false, message)
                }
            };
            reports.push(ObjectReport {
                kind: format!("{:.253}", object.kind()),
                name: format!("{:.300}", object.name()),
                namespace: format!("{namespace:.300}"),
                ok,
                message,
            });
        }
        (reports, suspects)
    }

    /// Submits one object, and retries until it succeeds or `retries` says to give up.
    async fn submit_with_retries(
        &self,
        user: &DnsLabel,
        object: &Submission,
        namespace: &mut String,
        retries: &mut Retries,
    ) -> Result<&'static str, Refusal> {
        if !retries.begin_object() {
            let message = format!("not tried: the objects before it kept failing for {}s", EVENT_LIMIT.as_secs());
            return Err(Refusal { message, fields: vec![] });
        }
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        let (mut since, mut attempts) = (Instant::now(), 0_u64);
        loop {
            // Get the current connection for each attempt, since its credential may be renewed during a long outage.
            let (watcher_api, api) = (self.api(), self.api().as_bus_user(user));
            let error = match self
                .discovery
                .send_with_own_namespace(&watcher_api, (&api, &self.home(user)), object, namespace)
                .await
            {
                Err(error) if !error.to_string().contains(SCHEMA_ERROR) => error,
                result => return result.map_err(|error| Refusal::from(&error)),
            };
            let elapsed = since.elapsed();
            let cause = cause(&watcher_api, &api, &error).await;
            (since, attempts) = (Instant::now(), attempts + 1);
            if !retries.allow_after(cause, elapsed) {
                let mut refusal = Refusal::from(&error);
                if cause != Cause::Refused {
                    refusal.message += &format!(" (given up after {attempts} attempts, although the plane is ready)");
                }
                return Err(refusal);
            }
            sleep(backoff.fail().max(error.retry_after().unwrap_or_default().min(MAX_RETRY_AFTER))).await;
        }
    }
}

/// Finds out whether an error was caused by the object or by the state of the plane, by making further calls to the
/// plane.
async fn cause(watcher_api: &Api, user: &Api, error: &Error) -> Cause {
    // A plane that is starting can refuse anything, because its RBAC and CRDs are not loaded yet.
    if watcher_api.probe().await.is_err() {
        return Cause::PlaneUnavailable;
    }
    if error.code() != Some(429) {
        return if error.is_outage() { Cause::ServerError } else { Cause::Refused };
    }
    // An overloaded plane still says that it is ready, because probes are exempt from throttling. So make an ordinary
    // call as the user, with a timeout too short for the client to retry it. If that fails too, the plane is throttling
    // all of this user's calls, and not just this object.
    match user.with_timeout(Duration::from_secs(1)).text(&Path::fixed("/version")).await {
        Err(error) if error.is_outage() => Cause::PlaneUnavailable,
        _ => Cause::Throttled,
    }
}

/// Parses and encodes an event's objects. Only the encoded form is kept while they are sent, as it is far smaller.
fn parse(payload: &[u8], action: Action) -> Result<Vec<Object>, String> {
    let encode = |manifest: Manifest| (Submission::new(&manifest, action == Action::Delete), manifest.place);
    Ok(manifest::parse(payload)?.into_iter().map(encode).collect())
}

/// Prefixes each message about a field with that field's line and column in the user's file.
async fn add_positions(
    parser: &Parser,
    payload: Arc<[u8]>,
    suspects: Vec<SuspectFields>,
    reports: &mut [ObjectReport],
) {
    let locate = move || -> Vec<_> {
        let position = manifest::locate(&payload);
        let find = |SuspectFields { object, document, paths }| {
            Some((object, paths.iter().find_map(|path| position(document, path))?))
        };
        suspects.into_iter().filter_map(find).collect()
    };
    for (object, (line, column)) in parser.turn().await.run(locate).await.unwrap_or_default() {
        reports[object].message.insert_str(0, &format!("line {line}, column {column}: "));
    }
}
