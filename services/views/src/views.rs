//! What the request handlers share, and how they ask the plane's RBAC about a caller.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use berth_kube::Api;
use berth_runtime::Counter;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};

use crate::{
    error::ApiError,
    front_proxy::{Caller, FrontProxy},
    memberships::Memberships,
};

#[derive(Clone)]
pub(crate) struct Views {
    pub api: Api,
    pub front_proxy: Arc<FrontProxy>,
    pub memberships: Arc<Memberships>,
    /// See [`Self::placement_lock`].
    pub placement_locks: Arc<Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>>,
    pub calls: Counter,
}

impl Views {
    /// The lock that is held while a new space is reserved on an Account. The limit is enforced by the conditional
    /// write and not by this lock, which only keeps one replica's requests from conflicting with one another and
    /// retrying.
    pub fn placement_lock(&self, account: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.placement_locks.lock().unwrap_or_else(PoisonError::into_inner);
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(account).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(account.into(), Arc::downgrade(&lock));
        lock
    }

    /// Asks the plane whether the caller may do something to one object or, if `name` is empty, to all.
    pub async fn is_allowed(
        &self,
        caller: &Caller,
        verb: &str,
        (group, resource): (&str, &str),
        name: &str,
    ) -> Result<bool, ApiError> {
        // A RoleBinding in a namespace can give rights on that Namespace object itself, but the authorizer considers it
        // only if the review names the namespace.
        let namespace = if resource == "namespaces" { name } else { "" };
        let spec = SubjectAccessReviewSpec {
            user: Some(caller.user.clone()),
            groups: Some(caller.groups.clone()),
            extra: Some(caller.extra.clone()),
            resource_attributes: Some(ResourceAttributes {
                verb: Some(verb.into()),
                group: Some(group.into()),
                resource: Some(resource.into()),
                name: Some(name.into()),
                namespace: Some(namespace.into()),
                ..ResourceAttributes::default()
            }),
            ..SubjectAccessReviewSpec::default()
        };
        let review = self.api.create_as(&SubjectAccessReview { spec, ..SubjectAccessReview::default() }).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }

    /// Like [`Self::is_allowed`], but fails with Forbidden and this remedy if the caller is not allowed.
    pub async fn require(
        &self,
        caller: &Caller,
        verb: &str,
        resource: (&str, &str),
        name: &str,
        remedy: &str,
    ) -> Result<(), ApiError> {
        if self.is_allowed(caller, verb, resource, name).await? {
            return Ok(());
        }
        Err(ApiError::forbidden(format!("{} cannot {verb} {} {name:?}. {remedy}", caller.user, resource.1)))
    }
}
