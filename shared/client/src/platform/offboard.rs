//! Revoking all of one person's access.

use std::collections::BTreeSet;

use berth_kube::{Api, ObjectExt, Path, Resource};
use berth_model::{DnsLabel, Kind, kinds::Account, well_known};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Preconditions;
use serde_json::{Value, json};

use super::{connection::Platform, grants::GrantFilter};

/// What off-boarding has done, and what it has left.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Offboarded {
    /// How many of the person's grants were revoked.
    pub revoked: usize,
    /// How many grants have got a new token, because the person could read the old one.
    pub rotated: usize,
    /// The Accounts that they were taken out of.
    pub accounts: Vec<String>,
    /// The ClusterRequests that they still own, each as its plane, its namespace and its name.
    pub still_owned: Vec<(DnsLabel, String, String)>,
}

impl Platform {
    /// Revokes a person's grants, deletes their pending AccessRequests, removes them from every Account, and replaces
    /// the tokens that they could read. It returns once the clusters have confirmed that.
    ///
    /// `planes` has an admin's connection to each plane in which to look for their requests. If the user is a team,
    /// `home` is the team's plane and namespace, whose tokens are replaced too.
    pub async fn offboard(
        &self,
        user: &str,
        planes: &[(DnsLabel, Api)],
        home: Option<(DnsLabel, DnsLabel)>,
    ) -> anyhow::Result<Offboarded> {
        let (mut done, filter) =
            (Offboarded::default(), GrantFilter { user: Some(user.into()), ..GrantFilter::default() });
        let is_theirs = |request: &Value| {
            request.annotation(well_known::REQUESTER).is_some_and(|owner| well_known::is_same_user(owner, user))
        };
        let mut namespaces: BTreeSet<(String, String)> =
            home.iter().map(|(plane, namespace)| (plane.to_string(), namespace.to_string())).collect();
        let mut awaiting_removal = self.grants(&filter).await?;
        done.revoked = awaiting_removal.len();
        namespaces.extend(
            awaiting_removal
                .iter()
                .map(|access| (access.spec.request.plane.clone(), access.spec.request.namespace.clone())),
        );

        for account in self.list(Kind::Account, "").await? {
            let Account { key, meta, mut spec, status } = Account::from_platform(&account)?;
            let before = spec.subjects.len();
            spec.subjects.retain(|member| member.is_group() || !well_known::is_same_user(&member.principal(), user));
            if spec.subjects.len() < before {
                // Make the patch conditional on the generation, so that a concurrent edit of the members is not lost. A
                // condition on the resourceVersion would often fail, because an Account's status changes often.
                let patch = json!([
                    {"op": "test", "path": "/metadata/generation", "value": meta.generation},
                    {"op": "replace", "path": "/spec/subjects", "value": spec.subjects.iter().map(|member| member.subject()).collect::<Value>()},
                ]);
                self.api.send("PATCH".parse()?, &Path::from(&key), "application/json-patch+json", Some(&patch)).await?;
                namespaces.extend(
                    status.detail.namespaces.into_iter().map(|space| (DnsLabel::platform().to_string(), space.name)),
                );
                done.accounts.push(key.name().into());
            }
        }
        let mut access_requests = Vec::new();
        for (plane, api) in planes {
            for kind in [Kind::AccessRequest, Kind::ClusterRequest] {
                for request in api.list(&Resource::from(kind).within("")).await?.into_iter().filter(is_theirs) {
                    namespaces.insert((plane.to_string(), request.namespace().into()));
                    match kind {
                        Kind::AccessRequest => access_requests
                            .push((api, Resource::from(kind).object(request.namespace(), request.name()))),
                        _ => done.still_owned.push((plane.clone(), request.namespace().into(), request.name().into())),
                    }
                }
            }
        }
        // Rotate the other users' tokens that this person could read, by deleting their Accesses. The access-granter
        // recreates each one with a new service account.
        for access in self.grants(&GrantFilter::default()).await? {
            let request = &access.spec.request;
            let could_read = access.spec.token.is_some()
                && !access.spec.is_private
                && namespaces.contains(&(request.plane.clone(), request.namespace.clone()));
            if could_read && !filter.matches(&access) {
                let same = Preconditions { uid: Some(access.meta.uid.clone()), resource_version: None };
                match self.api.delete_if(&Path::from(&access.key), same).await {
                    Err(error) if error.code() != Some(409) => return Err(error.into()),
                    _ => awaiting_removal.push(access),
                }
                done.rotated += 1;
            }
        }
        // This revokes the user's grants even if their requests are in an unreachable plane. The deletions below remove
        // the requests that have not been granted yet.
        let revoked = self.revoke(&filter, &format!("{} was off-boarded", well_known::person(user))).await;
        for (api, request) in access_requests {
            api.delete_if(&request, Preconditions::default()).await?;
        }
        revoked?;
        self.await_removal(awaiting_removal).await?;
        Ok(done)
    }
}
