//! Makes the other services' conditional writes. A *call* is a list of them, made in order until one fails.

use berth_bus::{
    Role,
    calls::{Call, DEADLINE, Outcome},
};
use berth_kube::{ObjectExt, ObjectMutExt, Path, Resource};
use berth_model::{Failure, Key, Kind, Op, Version, Written, audit::Record, trace::TraceContext};
use berth_runtime::Span;
use futures::StreamExt;
use k8s_openapi::{
    api::core::v1::Namespace,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Preconditions},
};
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use crate::{permit::permits, watcher::Watcher};

/// How many calls are worked on at once. Urgent calls have a separate limit of the same size.
const CONCURRENCY: usize = 256;

impl Watcher {
    pub(crate) async fn serve_calls(&self) -> anyhow::Result<()> {
        let calls = self.bus.calls(&self.plane).await?;
        let (normal, urgent) = (&Semaphore::new(CONCURRENCY), &Semaphore::new(CONCURRENCY));
        let serve = |(role, call, responder): (Role, serde_json::Result<Call>, berth_bus::Responder<Outcome>)| async move {
            let (deadline, mut done) = (Instant::now() + DEADLINE, Vec::new());
            let limit = if responder.is_urgent { urgent } else { normal };
            let work = timeout_at(deadline, async {
                let _permit = limit.acquire().await;
                self.perform_all(&role, call, &responder.traces, &responder.records, &mut done).await
            });
            let result = if responder.is_urgent { work.await } else { self.batching.call(work).await };
            let failure =
                result.unwrap_or_else(|_| Err(Failure::Away(format!("plane {} does not answer", self.plane)))).err();
            responder.send_recorded(Outcome { done, failure }).await;
        };
        // Take every call from the subscription at once, without a limit here, or an urgent call would wait behind
        // normal ones. Waiting calls cannot pile up for ever, because each times out at its deadline.
        calls.for_each_concurrent(None, serve).await;
        anyhow::bail!("the subscription to calls has ended")
    }

    async fn perform_all(
        &self,
        role: &Role,
        call: serde_json::Result<Call>,
        traces: &[Option<TraceContext>],
        records: &[Option<Record>],
        done: &mut Vec<Written>,
    ) -> Result<(), Failure> {
        for (key, op) in call.map_err(|_| Failure::Refused("the call does not parse".into()))? {
            match self.groups().as_ref().map(|groups| *key.plane() == self.plane && permits(role, &key, &op, groups)) {
                None => return Err(Failure::Away(format!("plane {} is not synced", self.plane))),
                Some(false) => return Err(Failure::Refused(format!("{role} may not do that to {key}"))),
                Some(true) => {}
            }
            let parent = traces.get(done.len()).copied().flatten().or_else(|| self.traces().latest(&key));
            let mut span = Span::start(parent, op.verb(), &key);
            if let Some(context) = span.context().filter(|_| op.changes_object()) {
                self.traces().write(&key, context);
            }
            let record = records.get(done.len()).and_then(Option::as_ref);
            done.push(self.perform_audited(role, &key, op, record).await.inspect_err(|failure| {
                span.fail(failure);
                self.traces().failed(&key);
            })?);
        }
        Ok(())
    }

    pub(crate) async fn perform(&self, key: &Key, op: Op) -> Result<Written, Failure> {
        let path = Path::from(key);
        match op {
            Op::Create(object) => self.create(key, &object).await,
            Op::Patch(version, patch) => self.patch(&path, &version, patch).await,
            Op::Status(version, status) => self.patch(&path.join("status"), &version, json!({"status": status})).await,
            Op::Delete(Version { uid, resource_version }) => {
                let preconditions = Preconditions { uid: Some(uid), resource_version: Some(resource_version) };
                conflict_unless(self.api().delete_if(&path, preconditions).await?)
            }
            Op::Confirm(version) => {
                conflict_unless(self.api().get(&path).await?.as_ref().and_then(version_of) == Some(version))
            }
            Op::ConfirmGone(uid) => conflict_unless(
                self.api().get(&path).await?.is_none_or(|live| uid.is_some_and(|uid| live.uid() != Some(&uid))),
            ),
            Op::Deliver(uid, secret) => self.write_kubeconfig(key, &uid, &secret).await,
            Op::DeliverPrivately(uid, user, secret) => self.write_private_kubeconfig(key, &uid, &user, &secret).await,
            Op::FindDelivered(uid) => self.find_kubeconfig(key, &uid).await,
            Op::Withdraw(uid) => self.delete_kubeconfig(key, &uid).await,
            Op::ReadContent(part) => self.read_content(key, part).await,
            Op::ReadSource => self.read_source(key).await,
            Op::ReadCredential(uid) => self.read_credential(key, &uid).await,
            Op::StoreCredential(uid, secret) => self.store_credential(key, &uid, &secret).await,
            Op::DropCredential(uid) => self.drop_credential(key, &uid).await,
        }
    }

    async fn create(&self, key: &Key, object: &Value) -> Result<Written, Failure> {
        let collection = Resource::from(key.kind()).within(key.namespace());
        let mut created = self.api().create_for_version(&collection, object).await;
        // A purpose may put its Clusters into a namespace that does not exist yet. Create the namespace, and retry.
        if key.kind() == Kind::Cluster && created.as_ref().is_err_and(berth_kube::Error::lacks_namespace) {
            let metadata = ObjectMeta { name: Some(key.namespace().into()), ..ObjectMeta::default() };
            match self.api().create_as(&Namespace { metadata, ..Namespace::default() }).await {
                Err(error) if error.code() != Some(409) => return Err(error.into()),
                _ => created = self.api().create_for_version(&collection, object).await,
            }
        }
        Ok(Written { version: created?, ..Written::default() })
    }

    /// Applies a merge patch, only if the object still has this uid and resourceVersion.
    async fn patch(&self, path: &Path, version: &Version, mut patch: Value) -> Result<Written, Failure> {
        if version.resource_version.is_empty() || !patch.get("metadata").unwrap_or(&patch).is_object() {
            return Err(Failure::Refused("a patch must be an object, and name a resourceVersion".into()));
        }
        patch.set_uid(&version.uid);
        patch.set_resource_version(&version.resource_version);
        match self.api().merge_for_version(path, &patch).await {
            Err(error) if error.code() == Some(404) => Err(Failure::Conflict),
            // If the object was replaced by another of the same name, the API server can refuse the patch as invalid
            // before it compares the versions. That is a conflict, which the caller retries, and not a refusal.
            Err(error)
                if error.code() == Some(422)
                    && self.api().get(path).await?.as_ref().and_then(version_of).as_ref() != Some(version) =>
            {
                Err(Failure::Conflict)
            }
            patched => Ok(Written { version: patched?, ..Written::default() }),
        }
    }
}

fn version_of(object: &Value) -> Option<Version> {
    Some(Version { uid: object.uid()?.into(), resource_version: object.resource_version()?.into() })
}

fn conflict_unless(condition: bool) -> Result<Written, Failure> {
    condition.then(Written::default).ok_or(Failure::Conflict)
}
