//! Creating a space: reserve its seat on the Account, make its namespace, and wait until it is open or undo it.

use std::time::Duration;

use berth_kube::{Path, Resource};
use berth_model::{Kind, Label, kinds::*, marks, seating};
use chrono::{SubsecRound, Utc};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{NAMESPACES, wish::Wish};
use crate::{
    Views,
    call::Call,
    sight::{Sight, Sort, show_space},
    wire::Refusal,
};

/// The API server gives a call a minute, in which the undoing must fit too.
const OPENING: Duration = Duration::from_secs(40);
const UNDOING: Duration = Duration::from_secs(10);
/// A space may stall for a moment, as when its Template was applied just before it.
const STALL_PATIENCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(40);

/// Members can read their space's Secrets, so they must not get a namespace that Berth or Kubernetes will use.
fn check_name(name: &str) -> Result<(), Refusal> {
    name.parse::<Label>().map_err(|fault| Refusal::invalid(name, "metadata.name", fault))?;
    if ["clusters", "accessrequests"].contains(&name) || ["kube-", "berth-"].iter().any(|start| name.starts_with(start))
    {
        return Err(Refusal::invalid(
            name,
            "metadata.name",
            "this name is kept for Berth or Kubernetes. Choose another",
        ));
    }
    Ok(())
}

/// The account that a space is for. Only someone who may create namespaces can have none.
fn owner<'a>(sight: &'a Sight, named: &str, is_admin: bool) -> Result<Option<&'a Account>, Refusal> {
    let user = &sight.caller.user;
    if !named.is_empty() {
        let account = sight.accounts.get(named).ok_or_else(|| Refusal::not_found(Sort::Accounts, named))?;
        if account.meta.is_deleting() || !is_admin && !sight.is_member(account) {
            return Err(Refusal::forbidden(format!(
                "{user} is not a member of the account {named}, or it is being deleted"
            )));
        }
        return Ok(Some(account));
    }
    match sight.accounts.values().filter(|account| sight.is_member(account)).collect::<Vec<_>>()[..] {
        [only] => Ok(Some(only)),
        _ if is_admin => Ok(None),
        [] => Err(Refusal::new(400, format!("spec.account is empty, and {user} belongs to no account"))),
        ref several => {
            let names: Vec<&str> = several.iter().map(|account| account.key.name()).collect();
            Err(Refusal::new(400, format!("set spec.account to one of {}", names.join(", "))))
        }
    }
}

fn taken(name: &str) -> Refusal {
    Refusal::exists(format!("a space or namespace named {name:?} already exists. Choose another name"))
}

impl Views {
    pub(crate) async fn create_space(&self, call: &Call, body: &Value) -> Result<Value, Refusal> {
        let wish = Wish::of(body)?;
        check_name(&wish.name)?;
        let is_admin = self.may(&call.caller, "create", NAMESPACES, "").await?;
        let edit = wish.edit(&Markings::default(), Markings::default(), is_admin)?;
        let turn = self.seating.lock().await;
        let (account, cluster) = loop {
            match self.reserve(call, &wish, is_admin).await? {
                Some(seated) => break seated,
                None => sleep(POLL.mul_f64(fastrand::f64())).await,
            }
        };
        drop(turn);

        let mut metadata = json!({"name": wish.name, "finalizers": [marks::TENANCY_FINALIZER]});
        let own = json!({
            "labels": {marks::ACCOUNT: account.as_ref().map_or("", |account| account.key.name())},
            "annotations": {
                marks::ACCOUNT_UID: account.as_ref().map(|account| &account.meta.uid),
                marks::SPACE_CLUSTER: cluster.to_string(),
                marks::INITIALIZING: "true",
            },
        });
        [edit.patch, own].iter().for_each(|patch| json_patch::merge(&mut metadata, patch));
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        match self.api.create(&call.carry(Resource::NAMESPACES.within(""), &["dryRun"]), &namespace).await {
            Ok(stored) if call.is_dry_run() => Ok(show_space(&Space::from_platform(&stored)?, &stored)),
            Ok(stored) => self.await_opening(stored).await,
            // The seat runs out by itself.
            Err(fault) if fault.code() == Some(409) => Err(taken(&wish.name)),
            Err(fault) => Err(fault.into()),
        }
    }

    /// Picks a cluster and enters the space on its Account. `None` means that the Account has changed meanwhile.
    async fn reserve(
        &self,
        call: &Call,
        wish: &Wish,
        is_admin: bool,
    ) -> Result<Option<(Option<Account>, Ref)>, Refusal> {
        let (own, clusters) = (Resource::NAMESPACES.object("", &wish.name), Sort::Clusters.resource().within(""));
        let ((sight, _), (clusters, _)) =
            futures::try_join!(self.sight(&call.caller, Sort::Spaces), self.all(&clusters))?;
        let account = owner(&sight, &wish.account, is_admin)?;
        if self.api.get(&own).await?.is_some() {
            return Err(taken(&wish.name));
        }
        let mut seats = account.map(|account| account.status.detail.namespaces.clone()).unwrap_or_default();
        let spec = account.map(|account| account.spec.clone()).unwrap_or_default();
        if spec.space.limit.is_some() || spec.clusters.is_some() || seats.iter().any(|seat| seat.name == wish.name) {
            seats = self.occupied(seats).await?;
        }
        if seats.iter().any(|seat| seat.name == wish.name) {
            return Err(Refusal::exists(format!("a space named {:?} is being created", wish.name)));
        }
        let clusters: Vec<Cluster> =
            clusters.iter().filter_map(|cluster| Cluster::from_platform(cluster).ok()).collect();
        let all_seats = || sight.accounts.values().flat_map(|account| &account.status.detail.namespaces);
        let load = |cluster: &Ref| all_seats().filter(|seat| seat.cluster == *cluster).count();
        let name = account.map_or("", |account| account.key.name());
        let cluster = match seating::choose((name, &spec), &seats, &clusters, wish.cluster.as_ref(), load) {
            Ok(cluster) => Ref::from(&cluster.key),
            Err(seating::Refusal::Forbidden(cause)) => return Err(Refusal::forbidden(cause)),
            Err(seating::Refusal::Unavailable(cause)) => return Err(Refusal::new(409, cause)),
        };
        if let Some(account) = account.filter(|_| !call.is_dry_run()) {
            seats.push(Seat {
                name: wish.name.clone(),
                cluster: cluster.clone(),
                pending_since: Some(Utc::now().trunc_subsecs(3)),
            });
            let status = json!({"observedGeneration": account.status.observed_generation, "phase": account.status.phase, "namespaces": seats});
            let patch = json!({"metadata": account.meta.version(), "status": status});
            match self.api.merge(&Path::from(&account.key).join("status"), &patch).await {
                Err(fault) if fault.code() == Some(409) => return Ok(None),
                patched => drop(patched?),
            }
        }
        Ok(Some((account.cloned(), cluster)))
    }

    /// The seats that are reserved or have a space, so that one whose space has just gone is free at once.
    async fn occupied(&self, mut seats: Vec<Seat>) -> Result<Vec<Seat>, Refusal> {
        let (spaces, _) =
            self.all(&Resource::from(Kind::Namespace).within("").with("labelSelector", marks::ACCOUNT)).await?;
        seats.retain(|seat| {
            seat.pending_since.is_some() || spaces.iter().any(|space| space["metadata"]["name"] == seat.name)
        });
        Ok(seats)
    }

    /// Returns a new space once its members can use it. One that cannot open is deleted.
    pub(super) async fn await_opening(&self, mut stored: Value) -> Result<Value, Refusal> {
        let first = Space::from_platform(&stored)?;
        let (path, deadline, mut stalled_since) = (Path::from(&first.key), Instant::now() + OPENING, None);
        loop {
            let space = Space::from_platform(&stored)?;
            let (status, is_late) = (&space.status, Instant::now() > deadline);
            let is_new = space.meta.annotations.contains_key(marks::INITIALIZING);
            if space.meta.is_deleting() || space.meta.uid != first.meta.uid {
                return Err(Refusal::new(409, format!("the space was deleted before it opened: {}", status.message())));
            }
            if status.is_ready() || status.detail.is_open && is_late || !is_new && status.phase != space_phase::OPENING
            {
                return Ok(show_space(&space, &stored));
            }
            stalled_since = status.is_stalled().then(|| stalled_since.unwrap_or_else(Instant::now));
            let has_failed = status.reason() == NAMESPACE_TAKEN
                || stalled_since.is_some_and(|since| since.elapsed() > STALL_PATIENCE);
            if (has_failed || is_late) && !status.detail.is_open && self.undo(&space).await? {
                let cause = Some(status.message())
                    .filter(|cause| !cause.is_empty())
                    .unwrap_or("the tenancy service does not answer");
                let message = format!("the space {} could not be opened, and is deleted: {cause}", space.key.name());
                return Err(Refusal::new(if has_failed { 409 } else { 504 }, message));
            }
            sleep(POLL).await;
            stored = self
                .api
                .get(&path)
                .await?
                .ok_or_else(|| Refusal::new(409, "the space was deleted before it opened"))?;
        }
    }

    /// Deletes a space unless it has changed, and waits a little until its name is free.
    async fn undo(&self, space: &Space) -> Result<bool, Refusal> {
        let (path, deadline) = (Path::from(&space.key), Instant::now() + UNDOING);
        match self.api.delete(&path, json!(space.meta.version())).await {
            Err(fault) if fault.code() == Some(409) => return Ok(false),
            deleted => deleted?,
        };
        while Instant::now() < deadline
            && self.api.get(&path).await?.is_some_and(|left| left["metadata"]["uid"] == space.meta.uid)
        {
            sleep(5 * POLL).await;
        }
        Ok(true)
    }
}
