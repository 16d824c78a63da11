//! The kinds that watchers publish and services cache. Each is declared once, in the table below, and has a file with
//! its spec and status.
//!
//! The doc comments on those types become the descriptions in the CRDs: run `make generate` after changing one.

/// Passes the table of all kinds to a macro. From it, `kind.rs` generates [`Kind`], `any.rs` the typed objects,
/// `crd.rs` the list of CRDs, and `references/declared.rs` the function that finds any object's references.
///
/// A row starts with `Kind [as RustAlias](spec type, type of the kind's own status fields)`. `crd` is an expression in
/// `crd.rs`, and `references` names a function in `references/declared.rs`.
macro_rules! with_all_kinds {
    ($generate:ident) => {
        $generate! {
            ClusterRequest(ClusterRequestSpec, ClusterRequestStatus) {
                group: OPENMCP, plural: "clusterrequests", namespaced: true, stored_in: EveryPlane,
                crd: Some(cluster_request()), references: cluster_request,
            }
            AccessRequest(AccessRequestSpec, AccessRequestStatus) {
                group: OPENMCP, plural: "accessrequests", namespaced: true, stored_in: EveryPlane,
                crd: Some(access_request()), references: access_request,
            }
            Cluster(ClusterSpec, ClusterStatus) {
                group: OPENMCP, plural: "clusters", namespaced: true, stored_in: Platform,
                crd: Some(cluster()), references: cluster,
            }
            ClusterProfile(ClusterProfileSpec, Nothing) {
                group: OPENMCP, plural: "clusterprofiles", namespaced: false, stored_in: Platform,
                crd: Some(cluster_profile()), references: cluster_profile,
            }
            SchedulerConfig(SchedulerConfigSpec, SchedulerConfigStatus) {
                group: BERTH, plural: "schedulerconfigs", namespaced: false, stored_in: Platform,
                crd: Some(Definition::of::<SchedulerConfigSpec>(&[PHASE])),
                references: scheduler_config,
            }
            ProviderConfig(ProviderConfigSpec, Nothing) {
                group: BERTH, plural: "providerconfigs", namespaced: false, stored_in: Platform,
                crd: Some(Definition::of::<ProviderConfigSpec>(&[("Provider", ".spec.provider"), PHASE]).needs_spec()),
                references: none,
            }
            Access(AccessSpec, AccessStatus) {
                group: BERTH, plural: "accesses", namespaced: true, stored_in: Platform,
                crd: Some(access()), references: access,
            }
            AccessPolicy(AccessPolicySpec, Nothing) {
                group: BERTH, plural: "accesspolicies", namespaced: false, stored_in: Platform,
                crd: Some(Definition::of::<AccessPolicySpec>(&[("Namespaces", ".spec.namespaces"), PHASE])),
                references: none,
            }
            AccessApproval(AccessApprovalSpec, AccessApprovalStatus) {
                group: BERTH, plural: "accessapprovals", namespaced: false, stored_in: Platform,
                crd: Some(access_approval()), references: access_approval,
            }
            Account(AccountSpec, AccountStatus) {
                group: KIOSK, plural: "accounts", namespaced: false, stored_in: Platform,
                crd: Some(account()), references: account,
            }
            AccountQuota(AccountQuotaSpec, AccountQuotaStatus) {
                group: KIOSK, plural: "accountquotas", namespaced: false, stored_in: Platform,
                crd: Some(account_quota()), references: account_quota,
            }
            Template as ObjectTemplate(TemplateSpec, Nothing) {
                group: KIOSK, plural: "templates", namespaced: false, stored_in: Platform,
                crd: Some(template()), references: none,
            }
            TemplateInstance(TemplateInstanceSpec, TemplateInstanceStatus) {
                group: KIOSK, plural: "templateinstances", namespaced: true, stored_in: Platform,
                crd: Some(template_instance()), references: template_instance,
            }
            Bundle(BundleSpec, BundleStatus) {
                group: BERTH, plural: "bundles", namespaced: false, stored_in: Platform,
                crd: Some(bundle()), references: none,
            }
            Delivery(DeliverySpec, DeliveryStatus) {
                group: BERTH, plural: "deliveries", namespaced: true, stored_in: Platform,
                crd: Some(delivery()), references: delivery,
            }
            Namespace as Space(SpaceSpec, SpaceStatus) {
                group: "", plural: "namespaces", namespaced: false, stored_in: Platform,
                crd: None, references: space,
            }
            RoleBinding as MemberBinding(MemberBindingSpec, Nothing) {
                group: RBAC, plural: "rolebindings", namespaced: true, stored_in: Platform,
                crd: None, references: none,
            }
            Plane(PlaneSpec, Nothing) {
                group: BERTH, plural: "planes", namespaced: false, stored_in: NoPlane,
                crd: None, references: none,
            }
            Worker(WorkerSpec, Nothing) {
                group: BERTH, plural: "workers", namespaced: false, stored_in: NoPlane,
                crd: None, references: none,
            }
            ClusterSnapshot(ClusterSnapshotSpec, ClusterSnapshotStatus) {
                group: BERTH, plural: "clustersnapshots", namespaced: true, stored_in: Platform,
                crd: Some(cluster_snapshot()), references: cluster_snapshot,
            }
            ClusterPurpose(Purpose, Nothing) {
                group: BERTH, plural: "clusterpurposes", namespaced: false, stored_in: Platform,
                crd: Some(Definition::of::<Purpose>(&[("Profile", ".spec.template.spec.profile"), PHASE]).needs_spec()),
                references: none,
            }
            WorkerLoad(WorkerLoadSpec, Nothing) {
                group: BERTH, plural: "workerloads", namespaced: true, stored_in: NoPlane,
                crd: None, references: none,
            }
        }
    };
}

mod access;
mod access_policy;
mod access_request;
mod account;
mod account_quota;
mod any;
mod bundle;
mod cluster;
mod cluster_request;
mod cluster_snapshot;
pub mod crd;
mod data_notice;
mod definition;
mod delivery;
pub(crate) mod key;
mod kind;
pub(crate) mod object;
mod presence;
mod provider_config;
mod refs;
mod requester;
mod scheduler_config;
mod space;
mod stray_namespace;
mod template;
pub mod views;

pub use access::*;
pub use access_policy::*;
pub use access_request::*;
pub use account::*;
pub use account_quota::*;
pub use any::*;
pub use bundle::*;
pub use cluster::*;
pub use cluster_request::*;
pub use cluster_snapshot::*;
pub use data_notice::*;
pub use delivery::*;
pub use kind::*;
pub use presence::*;
pub use provider_config::*;
pub use refs::*;
pub use requester::*;
pub use scheduler_config::*;
pub use space::*;
pub use stray_namespace::*;
pub use template::*;

pub use crate::deprecated::kinds::*;

/// The phases of both kinds of request.
pub mod phase {
    /// Not decided yet, or decided but not yet fulfilled.
    pub const PENDING: &str = "Pending";
    /// A ClusterRequest is assigned; an AccessRequest's kubeconfig works.
    pub const GRANTED: &str = "Granted";
    /// Not allowed.
    pub const DENIED: &str = "Denied";
}
