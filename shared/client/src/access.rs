//! Getting the kubeconfig of an AccessRequest.

use anyhow::{Context as _, ensure};
use berth_bus::{events::Action, fetch::FetchError};
use berth_kube::ObjectExt;
use berth_model::{
    Kind,
    kinds::{AccessRequest, AccessRequestSpec, Rights, phase},
    names, well_known,
};

use crate::{
    client::Client,
    manifests::manifest,
    operation::{Operation, Stored},
};

/// A granted AccessRequest with its kubeconfig. It has no `Debug`, so that its credential cannot end up in a log.
#[derive(Clone)]
#[non_exhaustive]
pub struct Grant {
    /// The granted request. Its status says when the token expires.
    pub request: AccessRequest,
    /// The text of its kubeconfig.
    pub kubeconfig: String,
}

impl Client {
    /// Waits until an existing AccessRequest is granted. Call it again for a renewed token.
    ///
    /// Fails if the request is denied or deleted.
    pub async fn wait_for_access(&self, name: &str) -> anyhow::Result<Grant> {
        wait_for_grant(&mut Operation::start(self), name).await
    }

    /// Asks for this user's rights in a space, and waits until they are granted. Each user has one AccessRequest in the
    /// space, which later calls reuse.
    pub async fn request_space_access(&self, space: &str) -> anyhow::Result<Grant> {
        ensure!(self.plane().is_platform(), "spaces live in the platform plane, and this is another's context");
        let (client, user) = (self.clone().with_namespace(space), self.user().await?);
        let mut operation = Operation::start(&client);
        let key = client.key(Kind::AccessRequest, &format!("{}-{}", names::slug(&user, 40), names::hash(&[&user])))?;

        let fetched = client.fetch(Kind::Namespace, "", space).await;
        ensure!(fetched.reason != Some(FetchError::Unavailable), "{}", fetched.message);
        let is_space = fetched.object.is_some_and(|namespace| namespace.label(well_known::ACCOUNT).is_some());
        ensure!(is_space, "{user} has no space named {space}, or no role in it. `kubectl get spaces` lists them");

        // A request in a space that names no rights gets those that the Account gives its members.
        let spec = AccessRequestSpec { token: Some(Rights::default()), ..AccessRequestSpec::default() };
        let request = manifest(&key, self.own_metadata().await?, spec)?;
        operation.submit(Action::Apply, &[request]).await?;
        wait_for_grant(&mut operation, key.name()).await
    }
}

pub(crate) async fn wait_for_grant(operation: &mut Operation<'_>, name: &str) -> anyhow::Result<Grant> {
    loop {
        let stored = operation.read_with::<AccessRequestSpec>(name, true).await?;
        let Stored { object: request, kubeconfig, .. } =
            stored.with_context(|| format!("there is no AccessRequest named {name}, or it has ended"))?;
        if let Some(kubeconfig) = kubeconfig {
            return Ok(Grant { request, kubeconfig });
        }
        // Ignore a denial whose `observedGeneration` is out of date: the changed request may still be granted.
        let is_denied = request.status.phase == phase::DENIED && request.is_observed();
        ensure!(!is_denied, "access is denied: {}", request.status.message());
        operation.pause(request.status.message()).await?;
    }
}
