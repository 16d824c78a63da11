//! The list of all kinds. `kind.rs` makes the enum [`Kind`](super::Kind) from it, and `any.rs` the typed objects.

/// Passes the list to a macro. A row is `Kind [as RustAlias](spec type, status type) = group, plural, scope`.
macro_rules! with_all_kinds {
    ($generate:ident) => {
        $generate! {
            ClusterRequest(ClusterRequestSpec, ClusterRequestStatus) = OPENMCP, "clusterrequests", namespaced: true;
            AccessRequest(AccessRequestSpec, AccessRequestStatus) = OPENMCP, "accessrequests", namespaced: true;
            Cluster(ClusterSpec, Endpoints) = OPENMCP, "clusters", namespaced: true;
            ClusterProfile(ClusterProfileSpec, Nothing) = OPENMCP, "clusterprofiles", namespaced: false;
            SchedulerConfig(SchedulerConfigSpec, SchedulerConfigStatus) = BERTH, "schedulerconfigs", namespaced: false;
            ProviderConfig(ProviderConfigSpec, Nothing) = BERTH, "providerconfigs", namespaced: false;
            Access(AccessSpec, AccessStatus) = BERTH, "accesses", namespaced: true;
            AccessPolicy(AccessPolicySpec, Nothing) = BERTH, "accesspolicies", namespaced: false;
            AccessApproval(AccessApprovalSpec, Nothing) = BERTH, "accessapprovals", namespaced: false;
            Account(AccountSpec, AccountStatus) = KIOSK, "accounts", namespaced: false;
            AccountQuota(AccountQuotaSpec, AccountQuotaStatus) = KIOSK, "accountquotas", namespaced: false;
            Template as ObjectTemplate(TemplateSpec, Nothing) = KIOSK, "templates", namespaced: false;
            TemplateInstance(TemplateInstanceSpec, Deployment) = KIOSK, "templateinstances", namespaced: true;
            Bundle(BundleSpec, BundleStatus) = BERTH, "bundles", namespaced: false;
            Delivery(DeliverySpec, DeliveryStatus) = BERTH, "deliveries", namespaced: true;
            Namespace as Space(SpaceSpec, SpaceStatus) = "", "namespaces", namespaced: false;
            RoleBinding as MemberBinding(MemberBindingSpec, Nothing) = RBAC, "rolebindings", namespaced: true;
            Plane(PlaneSpec, Nothing) = BERTH, "planes", namespaced: false;
            Worker(WorkerSpec, Nothing) = BERTH, "workers", namespaced: false;
        }
    };
}

pub(super) use with_all_kinds;
