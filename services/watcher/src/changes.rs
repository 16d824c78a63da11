//! Tells each bus user of the changes to their own requests, so that they need not poll.

use berth_bus::state::StateMessage;
use berth_model::{DnsLabel, Kind, Meta, well_known};
use serde::Deserialize;

use crate::{rbac::UserNamespaces, watcher::Watcher};

/// The fields of a request that show whom it belongs to. The rest is not parsed.
#[derive(Default, Deserialize)]
struct Request {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    annotations: std::collections::BTreeMap<String, String>,
    managed_fields: Vec<Writer>,
}

#[derive(Deserialize)]
struct Writer {
    #[serde(default)]
    manager: String,
}

/// The bus users to notify of a change to a request: its owner, and any user who has written it over the bus, as its
/// `managedFields` show. If the request has no owner, each team whose own namespace contains the request is notified
/// too.
fn recipients(user_namespaces: &UserNamespaces, namespace: &str, Request { metadata }: Request) -> Vec<DnsLabel> {
    let meta = Meta { annotations: metadata.annotations, ..Meta::default() };
    let is_recipient = |(user, own_namespace): &(&DnsLabel, &Option<DnsLabel>)| {
        let is_this_user = |name: &str| name.strip_prefix(well_known::BUS_USER_PREFIX) == Some(&***user);
        let is_owner = match meta.owner() {
            Some(owner) => own_namespace.is_some() && owner == &***user,
            None => own_namespace.as_deref() == Some(namespace),
        };
        // A writer can choose any field manager name, so that name is not proof of identity. For a user who has a
        // namespace of their own, it counts only for requests in that namespace.
        is_owner
            || own_namespace.as_deref().is_none_or(|own_namespace| own_namespace == namespace)
                && metadata.managed_fields.iter().any(|writer| is_this_user(&writer.manager))
    };
    user_namespaces.iter().filter(is_recipient).map(|(user, _)| user.clone()).collect()
}

impl Watcher {
    pub(crate) async fn notify_users(&self, message: &StateMessage) -> anyhow::Result<()> {
        if !matches!(message.key.kind(), Kind::ClusterRequest | Kind::AccessRequest) {
            return Ok(());
        }
        let users = recipients(
            &self.user_namespaces.borrow(),
            message.key.namespace(),
            serde_json::from_slice(&message.payload).unwrap_or_default(),
        );
        for user in users {
            self.bus.publish_change(&user, message).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_with_an_owner_is_not_sent_to_the_rest_of_its_namespace() {
        let user_namespaces: UserNamespaces =
            serde_json::from_value(json!({"admin": null, "ann": "shop", "bob": "shop", "eve": "other"})).unwrap();
        let told = |owner: &str, manager: &str| {
            let request = json!({"metadata": {"annotations": {well_known::REQUESTER: owner}, "managedFields": [{"manager": manager}]}});
            recipients(&user_namespaces, "shop", serde_json::from_value(request).unwrap())
                .iter()
                .map(|user| user.to_string())
                .collect::<Vec<_>>()
        };
        assert_eq!(told("system:serviceaccount:berth-system:berth-user-ann", "kubectl"), ["ann"]);
        assert_eq!(told("", "berth:bus:admin"), ["admin", "ann", "bob"]);
        assert_eq!(told("berth:bus:bob", "berth:bus:eve"), ["bob"]);
    }
}
