//! Makes the other services' conditional writes.

use berth_bus::{
    Role,
    calls::{Call, DEADLINE, Outcome},
};
use berth_kube::{Path, Resource};
use berth_model::{Failure, Key, Kind, Op, Version, Written, trace::TraceContext};
use berth_runtime::Span;
use futures::StreamExt;
use serde_json::{Value, json};

use crate::{Watcher, permit::permits};

const CONCURRENCY: usize = 256;

impl Watcher {
    pub(crate) async fn serve_calls(&self) -> anyhow::Result<()> {
        let calls = self.bus.calls(&self.plane).await?;
        let serve = |(role, call, responder): (Role, serde_json::Result<Call>, berth_bus::Responder<Outcome>)| async move {
            let mut done = Vec::new();
            let work = tokio::time::timeout(DEADLINE, self.carry_out(&role, call, &responder.traces, &mut done));
            let result = self.pace.call(work).await;
            let failure =
                result.unwrap_or_else(|_| Err(Failure::Away(format!("plane {} does not answer", self.plane)))).err();
            responder.send(Outcome { done, failure }).await;
        };
        calls.for_each_concurrent(CONCURRENCY, serve).await;
        anyhow::bail!("the subscription to calls has ended")
    }

    async fn carry_out(
        &self,
        role: &Role,
        call: serde_json::Result<Call>,
        traces: &[Option<TraceContext>],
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
            done.push(self.perform(&key, op).await.inspect_err(|failure| {
                span.fail(failure);
                self.traces().failed(&key);
            })?);
        }
        Ok(())
    }

    async fn perform(&self, key: &Key, op: Op) -> Result<Written, Failure> {
        let path = Path::from(key);
        match op {
            Op::Create(object) => self.create(key, &object).await,
            Op::Patch(version, patch) => self.patch(&path, &version, patch).await,
            Op::Status(version, status) => self.patch(&path.join("status"), &version, json!({"status": status})).await,
            Op::Delete(version) => expect(self.api().delete(&path, json!(version)).await?),
            Op::Confirm(version) => expect(self.api().get(&path).await?.as_ref().and_then(version_of) == Some(version)),
            Op::ConfirmGone(uid) => expect(
                self.api().get(&path).await?.is_none_or(|live| uid.is_some_and(|uid| live["metadata"]["uid"] != uid)),
            ),
            Op::Deliver(uid, secret) => self.deliver(key, &uid, &secret).await,
            Op::FindDelivered(uid) => self.find_delivered(key, &uid).await,
            Op::Withdraw(uid) => self.withdraw(key, &uid).await,
            Op::ReadSource => self.read_source(key).await,
            Op::ReadCredential(uid) => self.read_credential(key, &uid).await,
            Op::StoreCredential(uid, secret) => self.store_credential(key, &uid, &secret).await,
            Op::DropCredential(uid) => self.drop_credential(key, &uid).await,
        }
    }

    async fn create(&self, key: &Key, object: &Value) -> Result<Written, Failure> {
        let collection = Resource::from(key.kind()).within(key.namespace());
        let mut created = self.api().create(&collection, object).await;
        if key.kind() == Kind::Cluster && created.as_ref().is_err_and(berth_kube::Error::lacks_namespace) {
            let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": key.namespace()}});
            match self.api().create(&Resource::NAMESPACES.within(""), &namespace).await {
                Err(fault) if fault.code() != Some(409) => return Err(fault.into()),
                _ => created = self.api().create(&collection, object).await,
            }
        }
        Ok(Written { version: version_of(&created?), ..Written::default() })
    }

    async fn patch(&self, path: &Path, version: &Version, mut patch: Value) -> Result<Written, Failure> {
        if version.resource_version.is_empty() || !patch.get("metadata").unwrap_or(&patch).is_object() {
            return Err(Failure::Refused("a patch must be an object, and name a resourceVersion".into()));
        }
        patch["metadata"]["uid"] = json!(version.uid);
        patch["metadata"]["resourceVersion"] = json!(version.resource_version);
        match self.api().merge(path, &patch).await {
            Err(fault) if fault.code() == Some(404) => Err(Failure::Conflict),
            // A patch meant for an earlier object of this name can fail validation before its version is compared.
            Err(fault)
                if fault.code() == Some(422)
                    && self.api().get(path).await?.as_ref().and_then(version_of).as_ref() != Some(version) =>
            {
                Err(Failure::Conflict)
            }
            patched => Ok(Written { version: version_of(&patched?), ..Written::default() }),
        }
    }
}

fn version_of(object: &Value) -> Option<Version> {
    let text = |field| Some(object["metadata"][field].as_str()?.to_owned());
    Some(Version { uid: text("uid")?, resource_version: text("resourceVersion")? })
}

fn expect(holds: bool) -> Result<Written, Failure> {
    holds.then(Written::default).ok_or(Failure::Conflict)
}
