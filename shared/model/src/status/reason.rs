//! The reasons that Berth gives in conditions.

use std::fmt;

macro_rules! reasons {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Why a condition has its status. It is stored as a string, which is the variant's name.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Reason {
            $($(#[$doc])* $name,)*
            /// The reason of another controller or of a later release, or the empty string if there is no status yet.
            Other(String),
        }

        impl Reason {
            /// The reason as it is stored.
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$name => stringify!($name),)*
                    Self::Other(reason) => reason,
                }
            }
        }

        impl<Text: AsRef<str> + ?Sized> From<&Text> for Reason {
            fn from(stored: &Text) -> Self {
                match stored.as_ref() {
                    $(stringify!($name) => Self::$name,)*
                    other => Self::Other(other.into()),
                }
            }
        }
    };
}

reasons! {
    // Any kind
    /// The configuration, policy or account is valid and in use.
    InForce,
    /// One of Berth's annotations on it does not parse.
    InvalidAnnotation,
    /// The Cluster that it names does not exist, or is being deleted.
    ClusterNotFound,
    /// Its Cluster is not Ready.
    ClusterNotReady,
    /// The Kubernetes version that was asked for cannot be provided.
    UnsupportedVersion,
    /// The platform plane refuses a write made for it.
    WriteRefused,

    // ClusterRequest
    /// It has a cluster.
    Assigned,
    /// It has a cluster, for less time than it asked for.
    LimitedByMaxTTL,
    /// Its purpose has reached `maxClusters`.
    Queued,
    /// The SchedulerConfig has no such purpose.
    UnknownPurpose,
    /// Its purpose is not open to its plane.
    PlaneNotAllowed,
    /// Its purpose gives clusters with nodes, and is not open to everyone who has rights in the request's namespace.
    TeamNotAllowed,
    /// Its purpose serves only requests that are made for an Account.
    AccountRequired,
    /// Its Account does not exist, or its user is not a member.
    AccountNotAllowed,
    /// Its Account has reached its `requestLimit`.
    AccountFull,
    /// No cluster has, or would have, the labels that it asks for.
    NoMatchingCluster,
    /// The platform plane refuses to store its Cluster.
    ClusterRefused,
    /// The Cluster that it was given is gone.
    ClusterLost,
    /// It is deleted, and stays until its Cluster is gone.
    WaitingForClusterDeletion,

    // SchedulerConfig
    /// Its spec is invalid, so the last valid one stays in force.
    InvalidConfiguration,
    /// The platform plane refuses to store a warm Cluster.
    PoolRefused,

    // ProviderConfig
    /// Its profiles exist as ClusterProfiles.
    Offered,
    /// Its driver does not understand a profile's parameters.
    InvalidParameters,
    /// A profile's name is already taken, or a profile that was removed from the spec still has clusters.
    ProfileInUse,

    // Cluster
    /// No worker has claimed it, because none has a free slot.
    WaitingForWorker,
    /// No worker that could manage it is sending heartbeats, so its health is unknown.
    NoWorker,
    /// Its worker is already running as many driver operations as it may, so this one waits for a slot.
    WaitingForSlot,
    /// Its driver is creating it.
    Provisioning,
    /// Its driver operation is taking so long that its slot was released for other clusters. The operation continues
    /// until its timeout.
    DriverSlow,
    /// Its driver is applying a change.
    Updating,
    /// Its driver has asked to be called again.
    WaitingForDriver,
    /// It runs, and its Bundles are not applied yet.
    WaitingForBundles,
    /// Its API server is ready, and so are its nodes if it has any.
    Serving,
    /// The ProviderConfig of its profile is gone.
    ConfigNotFound,
    /// Its driver has returned an error.
    DriverFailed,
    /// Its API server does not answer.
    Unreachable,
    /// Its API server answers, but refuses what the worker must do there.
    Unusable,
    /// It is listed as warm but has served a request, as can happen after a restore.
    AlreadyUsed,
    /// It is running, but its earlier data was lost. Its requests and spaces give this reason too.
    DataLost,
    /// Its data was restored from a backup. Its requests and spaces give this reason too.
    DataRestored,
    /// It is deleted, and its label `berth.dev/protected` keeps it running.
    Protected,
    /// It is deleted, and keeps running until its spaces are gone.
    HasSpaces,
    /// It is deleted, and keeps running until other finalizers are gone.
    WaitingForFinalizers,
    /// It is deleted, and the deletion brake keeps it running until an admin confirms.
    Braked,
    /// Its driver is removing it.
    Deleting,
    /// The cluster has had no API calls for a while, so it was put to sleep.
    Idle,
    /// The cluster is configured to sleep when idle, and is awake now.
    Awake,
    /// The snapshot to start from does not exist.
    SnapshotNotFound,
    /// The snapshot to start from is not saved yet.
    SnapshotNotReady,
    /// The requested type of cluster cannot start from the snapshot, or the snapshot's data is damaged or gone.
    SnapshotUnusable,
    /// A worker is saving the cluster.
    Saving,
    /// The snapshot is saved, and clusters can start from it.
    Saved,
    /// The cluster could not be saved.
    SaveFailed,

    // AccessRequest and Access
    /// Its kubeconfig works.
    Granted,
    /// Its kubeconfig works, but its cluster's nodes are simulated, so no pod really runs.
    SimulatedNodes,
    /// The cluster's worker is creating its service account, roles and token.
    Issuing,
    /// The worker has issued its credential.
    Issued,
    /// The worker has created the tenant's namespace.
    Made,
    /// Its objects or its Secret were removed, and are being created again.
    Repairing,
    /// The ClusterRequest that it names does not exist.
    RequestNotFound,
    /// The ClusterRequest that it names has no cluster yet.
    WaitingForAssignment,
    /// The ClusterRequest that it names does not show its cluster's published ports yet.
    WaitingForEndpoints,
    /// Its space is not ready for its members yet.
    SpaceNotOpen,
    /// Its cluster's ClusterProfile does not exist.
    ProfileNotFound,
    /// It names no cluster, or a Role without a namespace.
    InvalidReference,
    /// Its `spec.ttl` does not parse.
    InvalidTTL,
    /// It has a provider or profile label that is not its cluster's.
    WrongLabel,
    /// Its cluster's provider cannot serve it as it is written.
    Unsupported,
    /// No policy allows it.
    NotAllowed,
    /// A policy allows it once enough people have approved.
    AwaitingApproval,
    /// An approver has denied it.
    DeniedByApprover,
    /// The platform plane refuses to store its Access.
    AccessRefused,
    /// The worker cannot create the grant in the cluster.
    GrantFailed,
    /// Its time to live has passed.
    Expired,
    /// Its grant is being revoked.
    Revoking,
    /// Its grant could not be revoked yet, so the token may still work.
    RevocationPending,
    /// It is no longer allowed, but only the third-party provider that issued it can revoke it.
    NotRevoked,

    // AccessPolicy and AccessApproval
    /// The policy is invalid, and allows nothing.
    InvalidPolicy,
    /// The approval is in the audit log.
    Recorded,
    /// The approval is in the audit log, and has no effect.
    NotCounted,

    // Account and space
    /// The Account's spec is invalid.
    InvalidAccount,
    /// The space's Account does not exist.
    AccountNotFound,
    /// The space has no cluster yet.
    Placing,
    /// No cluster can take the space. The name is stored in conditions, so it must not change.
    NoSeat,
    /// The members' RoleBindings are being changed.
    Binding,
    /// One of the space's mandatory Templates is being applied.
    Deploying,
    /// One of the space's mandatory Templates cannot be applied.
    TemplateFailed,
    /// The space's share of a quota is not enforced yet.
    WaitingForQuota,
    /// A quota that covers the space cannot be enforced.
    QuotaFailed,
    /// The Account may no longer use a child plane, but still has spaces there.
    Leaving,
    /// All of the space's objects are applied in its cluster.
    Ready,

    // AccountQuota
    /// Each cluster enforces its shares.
    Enforced,
    /// More is in use than the quota allows.
    Exceeded,
    /// The clusters are confirming their shares.
    Splitting,
    /// Its Account does not exist.
    NoAccount,
    /// Its spec is invalid.
    InvalidQuota,

    // TemplateInstance. The names that start with `Error` are kiosk's
    /// Its objects are in the space.
    Deployed,
    /// Its namespace is not a space.
    NotInASpace,
    /// Its space is not ready for its members yet.
    Opening,
    /// Its space is being deleted.
    Terminating,
    /// Its Template does not exist.
    TemplateNotFound,
    /// A tenant can change its Template, which therefore cannot be mandatory.
    TemplateNotTrusted,
    /// Its parameters are not those that the Template accepts.
    ErrorValidatingParameters,
    /// A parameter cannot be filled into the Template.
    ErrorReplaceParameters,
    /// A manifest is not a valid object.
    ErrorConvertingManifest,
    /// The Template's chart does not render.
    ErrorHelm,

    // Bundle and Delivery, and whatever waits for a Delivery
    /// Its objects are applied in the clusters.
    Applied,
    /// The Bundle selects no Cluster.
    NoCluster,
    /// The Bundle's spec is invalid.
    InvalidBundle,
    /// The worker has not reported on the latest change yet.
    Delivering,
    /// The worker is applying the objects.
    Applying,
    /// The worker is waiting for something to happen in the cluster, or the cluster is unreachable.
    Waiting,
    /// The objects are being removed from the cluster.
    Removing,
    /// The cluster's API server refuses an object.
    ApplyManifests,
    /// The cluster does not serve an object's kind.
    FindObjectMapping,
    /// An object would be created outside its space.
    OutsideTheSpace,
    /// The cluster already has a namespace of the space's name.
    NamespaceTaken,
    /// The cluster already has an object with the same name, which Berth did not create for this Delivery.
    ObjectTaken,
    /// An immutable field of an object has changed, and deleting and recreating the object could lose data.
    Immutable,
    /// Another writer keeps changing an object back.
    Contested,
    /// One of a chart's hooks has failed.
    HookFailed,
    /// Kubernetes cannot finish deleting a namespace.
    DeletionBlocked,
    /// Every object is as its spec asks.
    Healthy,
    /// An object is not yet as its spec asks.
    Progressing,
    /// An object has failed.
    Unhealthy,
    /// A Bundle that it depends on is not healthy.
    WaitingForDependency,
    /// An earlier stage of the roll-out is not healthy yet.
    RollingOut,
    /// The cluster no longer matches its purpose's template.
    Outdated,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Allows `status.reason() == Reason::Queued`.
impl PartialEq<Reason> for &str {
    fn eq(&self, reason: &Reason) -> bool {
        *self == reason.as_str()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_reason_reads_back_unchanged_even_if_it_is_unknown() {
        assert_eq!(Reason::from("LimitedByMaxTTL"), Reason::LimitedByMaxTTL);
        assert_eq!(Reason::from("FromTheFuture"), Reason::Other("FromTheFuture".into()));
        for stored in ["Queued", "queued", "FromTheFuture", ""] {
            assert_eq!(Reason::from(stored).as_str(), stored);
        }
    }
}
