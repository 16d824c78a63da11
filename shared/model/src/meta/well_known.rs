//! The labels, annotations and finalizers that Berth reads or writes.

#[allow(deprecated)]
pub use crate::deprecated::HOME_FINALIZER;

/// Annotation: `ignore` suspends all work on an object, and `reconcile` asks for one reconcile.
pub const OPERATION: &str = "openmcp.cloud/operation";
/// Label: the provider, which for Berth's own drivers is the provider group.
pub const PROVIDER: &str = "clusters.openmcp.cloud/provider";
/// Label on an AccessRequest: its cluster's profile.
pub const PROFILE: &str = "clusters.openmcp.cloud/profile";
/// Label on a Cluster: the version that it runs.
pub const RUNNING_VERSION: &str = "clusters.openmcp.cloud/k8sversion";
/// Annotation on a Cluster: a human-readable note from its provider.
pub const PROVIDER_INFO: &str = "clusters.openmcp.cloud/providerinfo";
/// Label on a Cluster: `"true"` deletes it when its last request is deleted.
pub const DELETE_WITHOUT_REQUESTS: &str = "clusters.openmcp.cloud/delete-without-requests";
/// Label on a ClusterRequest: `"true"` gives its cluster an unpredictable name.
pub const RANDOMIZE_NAME: &str = "clusters.openmcp.cloud/randomize-cluster-name";
/// Prefix of the labels and annotations that a request passes on to its Exclusive cluster.
pub const COPIED_PREFIX: &str = "metadata.open-control-plane.io/";

/// The scheduler's finalizer on a ClusterRequest.
pub const REQUEST_FINALIZER: &str = "clusters.openmcp.cloud/request";
/// Prefix of the finalizer, ending in a request's uid, that binds it to a Cluster.
pub const TENANT_FINALIZER: &str = "request.clusters.openmcp.cloud/";
/// The workers' finalizer on a Cluster or a ProviderConfig.
pub const PROVIDER_FINALIZER: &str = "berth.dev/provider";
/// The finalizer that holds an AccessRequest or an Access until the target has confirmed revocation.
pub const ACCESS_FINALIZER: &str = "berth.dev/access";
/// The finalizer that holds a ClusterRequest until the deletion of its namespace on a Shared cluster has been
/// requested.
pub const NAMESPACE_FINALIZER: &str = "berth.dev/namespace";

/// The finalizer that holds a space, a Bundle, an AccountQuota or a TemplateInstance until its Deliveries are gone.
pub const TENANCY_FINALIZER: &str = "berth.dev/tenancy";
/// The finalizer that holds a Delivery until its cluster has confirmed that its objects are gone.
pub const DELIVERY_FINALIZER: &str = "berth.dev/delivery";
/// The finalizer that keeps a Cluster running while it has spaces.
pub const SPACES_FINALIZER: &str = "berth.dev/spaces";

/// Annotation on a ClusterRequest: its time to live, counted from creation.
pub const TTL: &str = "berth.dev/ttl";
/// Annotation on a ClusterRequest: its lease, as a duration counted from creation. The request expires then, unless its
/// holder renews the lease by raising the value. An empty value means no lease.
pub const LEASE: &str = "berth.dev/lease";
/// Annotation on a ClusterRequest: `<lease> <time>`. It records the value of [`LEASE`] that the scheduler found
/// expired, and when it found that.
pub const LEASE_LAPSED: &str = "berth.dev/lease-lapsed";
/// Annotation on a ClusterRequest: the ClusterSnapshot, in its namespace, that its cluster starts from. On a Cluster it
/// is `<namespace>/<name>`.
pub const SNAPSHOT: &str = "berth.dev/snapshot";
/// Annotation on a Cluster: the uid of its [`SNAPSHOT`], by which the worker finds the data.
pub const SNAPSHOT_UID: &str = "berth.dev/snapshot-uid";
/// Annotation on a Cluster: how long it must get no API calls before it is put to sleep.
pub const SLEEP_AFTER: &str = "berth.dev/sleep-after";
/// Annotation on a ClusterRequest, which is copied to its Exclusive Cluster. A new value asks the worker to write the
/// servers' logs to the cluster's Secret [`LOGS_SECRET`]. The worker sets the same value on that Secret, so that the
/// client can tell the new logs from earlier ones.
pub const LOGS_WANTED: &str = "berth.dev/logs-wanted";
/// The Secret, in a cluster's `kube-system`, to which the worker writes the logs that [`LOGS_WANTED`] asks for.
pub const LOGS_SECRET: &str = "berth-logs";
/// Annotation on [`LOGS_SECRET`]: why it holds no logs.
pub const LOGS_ERROR: &str = "berth.dev/error";
/// Label on an object that a worker has made in a cluster for a grant: the cluster's [`IDENTITY`].
pub const GRANTED_IN: &str = "berth.dev/cluster";
/// Annotation on a ClusterRequest: a label selector that its cluster must match.
pub const WANTED_LABELS: &str = "berth.dev/cluster-labels";
/// Annotation on a ClusterRequest: the Kubernetes version that its cluster must run.
pub const WANTED_VERSION: &str = "berth.dev/kubernetes-version";
/// Annotation: orders objects that have the same `creationTimestamp`, which has only whole seconds. It only breaks
/// ties, so it cannot move an object ahead of one that was created in an earlier second.
pub const ARRIVAL: &str = "berth.dev/arrival";

/// Annotation on an AccessRequest: `"true"` ties its lifetime to that of the ClusterRequest in its `requestRef`. On a
/// Shared cluster it then gets the role `admin` in the tenant's namespace, whatever it asks for.
pub const PAIRED: &str = "berth.dev/paired";

/// Annotation on a request: the user who created it, and so owns it. The plane's admission policy rejects any other
/// user's name.
pub const REQUESTER: &str = "berth.dev/requester";
/// Annotation on a request or an AccessApproval: the groups of the user who wrote it, one on each line. The plane's
/// admission policy rejects a group that the user is not in.
pub const GROUPS: &str = "berth.dev/groups";
/// Annotation on a ClusterRequest: a comma-separated list of the users whom its owner allows to request access to its
/// cluster.
pub const SHARED_WITH: &str = "berth.dev/shared-with";
/// Annotation on a request: the user who is forcing its deletion, although they are not its owner.
pub const FORCED_BY: &str = "berth.dev/forced-by";
/// Annotation on an AccessRequest: a user who has read its kubeconfig straight from the plane. The access-granter moves
/// it into the audit log.
pub const FETCHED_BY: &str = "berth.dev/fetched-by";
/// Annotation on a ClusterRequest: the Account that it is made for. It cannot change.
pub const FOR_ACCOUNT: &str = "berth.dev/account";
/// Annotation on a space: the ClusterRequest, as `<namespace>/<name>/<uid>`, whose namespace on a Shared cluster it is.
pub const FOR_REQUEST: &str = "berth.dev/request";
/// Annotation on an AccessRequest: the certificate authority of its OpenID Connect issuer, as PEM.
pub const ISSUER_CA: &str = "berth.dev/oidc-ca";
/// Annotation on an AccessRequest: Berth has passed it to a third-party provider. Berth deletes such a request when it
/// is no longer allowed.
pub const HANDED_OVER: &str = "berth.dev/handed-over";
/// Annotation on an Access: the last generation that reduced its rights or its lifetime. The worker applies that
/// generation with urgent priority.
pub const NARROWED: &str = "berth.dev/narrowed";

/// Prefix of the annotation, ending in a request's uid, that names a tenant's plane. Absent for `platform`.
pub const TENANT_PLANE: &str = "tenant.berth.dev/";
/// Annotation on an Exclusive Cluster: `<plane>/<uid>` of the only request that may ever hold it.
pub const HOLDER: &str = "berth.dev/holder";
/// Label on a Cluster: `"true"` while it is in a warm pool, and `"claimed"` once it has been assigned to a request.
pub const WARM: &str = "berth.dev/warm";
/// Annotation on a warm Cluster: the purpose whose pool it belongs to.
pub const POOL: &str = "berth.dev/pool";
/// Annotation on a warm Cluster: a digest of the template that it was made from.
pub const TEMPLATE: &str = "berth.dev/template";
/// Annotation on a warm Cluster: `"true"` if it has served a request. After a restore it is `"unknown"` until its
/// worker has checked. With either value, the cluster is neither assigned nor deleted.
pub const USED: &str = "berth.dev/used";
/// Label or annotation on a Cluster: `"true"` stops new tenants from being assigned to it.
pub const CORDONED: &str = "berth.dev/cordoned";
/// Annotation on a Cluster: `"true"` deletes it once it has no tenant and no space.
pub const DRAINING: &str = "berth.dev/draining";
/// Annotation on a Shared Cluster: how it differs from its purpose's template. The scheduler sets it.
pub const OUTDATED: &str = "berth.dev/outdated";
/// Annotation on a warm Cluster: `"true"` makes it Ready only once its Bundles are healthy.
pub const AWAITS_HEALTH: &str = "berth.dev/awaits-health";
/// Annotation on a Bundle: its contents before and after the last change by `berth bundle`, as JSON.
pub const PREVIOUS: &str = "berth.dev/previous";
/// The prefix of the names of Berth's ResourceQuotas. Templates may not use it.
pub const QUOTA_PREFIX: &str = "berth-";
/// Label or annotation on a Cluster: `"true"` keeps it from being destroyed.
pub const PROTECTED: &str = "berth.dev/protected";
/// Annotation on a Cluster: the worker that has claimed it.
pub const WORKER: &str = "berth.dev/worker";
/// Annotation on a Cluster: the host that has its data. Only that host's workers may claim it.
pub const HOST: &str = "berth.dev/host";
/// Annotation on a Cluster: the real cluster's name, stored before creation starts.
pub const IDENTITY: &str = "berth.dev/identity";
/// Annotation on a ClusterProfile that Berth made: its parameters as JSON.
pub const PARAMETERS: &str = "berth.dev/parameters";

/// Label on a Cluster: `"true"` lets the Accounts that have no `spec.clusters` create spaces on it.
pub const SPACES: &str = "berth.dev/spaces";
/// Label or annotation on a Cluster: `"true"` says that it is another Berth's platform plane, or runs kiosk.
pub const CHILD_PLANE: &str = "berth.dev/child-plane";
/// Label on a namespace: it is a space of this Account.
pub const ACCOUNT: &str = "kiosk.sh/account";
/// Annotation on a space: its Account's uid.
pub const ACCOUNT_UID: &str = "berth.dev/account-uid";
/// Annotation on a space: its Cluster, as `<namespace>/<name>`.
pub const SPACE_CLUSTER: &str = "berth.dev/cluster";
/// Annotation on a space: the id in the owner label of its namespace in its cluster.
pub const SPACE_ID: &str = "berth.dev/space-id";
/// Annotation on a space: its status as JSON.
pub const SPACE_STATUS: &str = "berth.dev/status";
/// Annotation on a space that was created through the views service. The space is deleted unless it becomes ready for
/// its members within a minute.
pub const INITIALIZING: &str = "kiosk.sh/initializing";
/// Annotation on a space: the labels and annotations that a member has given it, as JSON.
pub const MEMBERS_METADATA: &str = "berth.dev/metadata";
/// Annotation on a space: the keys of the labels and annotations that it has from its Account, as JSON.
pub const FROM_ACCOUNT: &str = "berth.dev/from-account";
/// Label on a TemplateInstance: `"true"` marks it as required by an Account. It is deleted when the Account no longer
/// lists it.
pub const MANDATORY: &str = "berth.dev/mandatory";
/// Annotation on a space: the share of its account's quota that it asks for, such as `limits.cpu=30,pods=10`.
pub const QUOTA_WANTED: &str = "berth.dev/quota-wanted";
/// Annotation on an AccountQuota: a comma-separated list of unreachable Clusters whose shares of the quota are to be
/// released.
pub const RELEASE_SHARES: &str = "berth.dev/release";
/// Annotation on the object that enforces a share of a quota in its cluster: the share's serial number.
pub const SHARE_SERIAL: &str = "berth.dev/serial";
/// Annotation on a Template: `"true"` lets it hold cluster-scoped objects where an Account makes it mandatory.
pub const CLUSTER_SCOPED: &str = "berth.dev/cluster-scoped";
/// Annotation on a Template: the user who wrote it, and may change it. The plane's admission policy rejects any other
/// user's name.
pub const AUTHOR: &str = "berth.dev/author";
/// Annotation on a TemplateInstance: `"true"` leaves its objects behind when it is deleted.
pub const NO_OWNER: &str = "templateinstance.config.kiosk.sh/no-owner";
/// Annotation on a delivered object: `keep` exempts it from pruning.
pub const RESOURCE_POLICY: &str = "helm.sh/resource-policy";
/// Annotation on a delivered object: with `"true"`, Berth creates the object only if it is missing, and never changes
/// or removes it.
pub const IF_MISSING: &str = "berth.dev/if-missing";

/// The namespace, in a plane, for Berth's own objects.
pub const SYSTEM_NAMESPACE: &str = "berth-system";
/// The namespace, in a plane, for the kubeconfigs that only one person may read.
pub const CREDENTIALS_NAMESPACE: &str = "berth-credentials";
/// The ConfigMap, in the system namespace, that tells `berth login` which issuers a plane trusts.
pub const ISSUERS: &str = "berth-issuers";
/// Prefix of the name of the service account, and of its binding, that `berth import` leaves in a cluster.
pub const IMPORT_ACCOUNT_PREFIX: &str = "berth-import-";
/// The ClusterRole, in a plane, that lists the bus users whom the watcher may impersonate.
pub const BUS_USERS_ROLE: &str = "berth:bus-users";
/// Prefix of the Kubernetes user name of a bus user.
pub const BUS_USER_PREFIX: &str = "berth:bus:";

/// Whether a finalizer is one that Berth's services add and remove.
pub fn is_own_finalizer(finalizer: &str) -> bool {
    finalizer.starts_with(TENANT_FINALIZER)
        || [TENANCY_FINALIZER, DELIVERY_FINALIZER, SPACES_FINALIZER].contains(&finalizer)
        || [REQUEST_FINALIZER, PROVIDER_FINALIZER, ACCESS_FINALIZER, NAMESPACE_FINALIZER].contains(&finalizer)
}

/// The user in the admin's kubeconfig of a plane that Berth runs.
pub const ADMIN_USER: &str = "berth:admin";
/// Prefix of the name of a team's service account, in [`SYSTEM_NAMESPACE`].
pub const TEAM_ACCOUNT_PREFIX: &str = "berth-user-";

/// The team, or `admin`, that a Kubernetes user name belongs to. Each of them has two user names: one for its
/// kubeconfig, and one that the watcher impersonates for its events on the bus.
pub fn bus_user(name: &str) -> Option<&str> {
    let team = || {
        name.strip_prefix("system:serviceaccount:")?
            .strip_prefix(SYSTEM_NAMESPACE)?
            .strip_prefix(':')?
            .strip_prefix(TEAM_ACCOUNT_PREFIX)
    };
    name.strip_prefix(BUS_USER_PREFIX).or_else(team).or((name == ADMIN_USER).then_some("admin"))
}

/// The canonical name of a user. For a team, that is the name given to `berth user add`, whether the team has
/// authenticated with its kubeconfig or through the bus.
///
/// The admin's canonical name is [`ADMIN_USER`] and not `admin`, because an OpenID Connect issuer could give the name
/// `admin` to anyone.
pub fn person(user: &str) -> &str {
    match bus_user(user) {
        Some("admin") => ADMIN_USER,
        team => team.unwrap_or(user),
    }
}

/// All the Kubernetes user names under which the same user can authenticate to a plane. See [`person`].
pub fn user_names(user: &str) -> Vec<String> {
    match person(user) {
        ADMIN_USER => vec![ADMIN_USER.into(), format!("{BUS_USER_PREFIX}admin")],
        name if name != "admin" && name.parse::<crate::DnsLabel>().is_ok() => vec![
            name.into(),
            format!("{BUS_USER_PREFIX}{name}"),
            format!("system:serviceaccount:{SYSTEM_NAMESPACE}:{TEAM_ACCOUNT_PREFIX}{name}"),
        ],
        name => vec![name.into()],
    }
}

/// Whether two user names have the same canonical name. See [`person`].
pub fn is_same_user(a: &str, b: &str) -> bool {
    person(a) == person(b)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_of_a_persons_names_lead_to_one_and_nobody_passes_for_the_admin() {
        for name in ["alice", "alice@example.com", "admin", ADMIN_USER] {
            assert!(user_names(name).iter().all(|other| person(other) == name), "{name}");
        }
        assert_eq!(user_names("berth:bus:alice").len(), 3);
        assert!(!is_same_user("admin", "berth:bus:admin"));
    }
}
