//! Embeds the roles and admission policies that are the same in every installation. They are in `deploy/policies`.

use anyhow::Context as _;
use berth_model::{DnsLabel, manifest};
use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
    rbac::v1::{ClusterRole, ClusterRoleBinding, RoleBinding},
};
use serde::{Deserialize, Serialize};

const EVERY_PLANE: &[&str] = &[
    include_str!("../../../../deploy/policies/every-plane/admission.yaml"),
    include_str!("../../../../deploy/policies/every-plane/roles.yaml"),
];
const PLATFORM_PLANE: &[&str] = &[
    include_str!("../../../../deploy/policies/platform-plane/approval-admission.yaml"),
    include_str!("../../../../deploy/policies/platform-plane/space-roles.yaml"),
    include_str!("../../../../deploy/policies/platform-plane/tenancy-admission.yaml"),
];

/// An object that says who may do what in a plane. Each of these types parses only a document of its own `kind`.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Policy {
    ClusterRole(ClusterRole),
    ClusterRoleBinding(ClusterRoleBinding),
    RoleBinding(RoleBinding),
    Admission(Box<ValidatingAdmissionPolicy>),
    AdmissionBinding(Box<ValidatingAdmissionPolicyBinding>),
}

/// The embedded objects that a plane needs, in the order in which to apply them.
pub fn embedded(plane: &DnsLabel) -> anyhow::Result<Vec<Policy>> {
    let mut policies = Vec::new();
    for file in EVERY_PLANE.iter().chain(PLATFORM_PLANE.iter().filter(|_| plane.is_platform())) {
        for document in manifest::documents(file.as_bytes()).map_err(anyhow::Error::msg)? {
            policies.push(Policy::deserialize(&document).with_context(|| format!("not a valid policy: {document}"))?);
        }
    }
    Ok(policies)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use berth_host::files;
    use berth_kube::ObjectExt;
    use berth_model::{
        kinds::{Limits, MemberBindingSpec, SpaceSpec},
        well_known,
    };
    use serde_json::Value;

    use super::*;

    fn applied(plane: &DnsLabel) -> Vec<Value> {
        embedded(plane).unwrap().iter().map(|policy| serde_json::to_value(policy).unwrap()).collect()
    }

    /// The documents in a folder of the checkout, in the order of the files' names.
    fn written(folder: &str) -> Vec<Value> {
        let mut files =
            files::entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/policies").join(folder));
        files.sort();
        files.iter().flat_map(|file| manifest::documents(&std::fs::read(file).unwrap()).unwrap()).collect()
    }

    /// `k8s-openapi` ignores unknown fields, so a misspelt `resourceNames` would silently widen a rule.
    #[test]
    fn every_file_is_embedded_and_no_field_is_dropped() {
        assert_eq!(applied(&DnsLabel::fixed("team-a")), written("every-plane"));
        assert_eq!(applied(&DnsLabel::platform()), [written("every-plane"), written("platform-plane")].concat());
    }

    #[test]
    fn every_admission_policy_has_a_binding_that_denies() {
        let all = embedded(&DnsLabel::platform()).unwrap();
        let (mut defined, mut bound) = (Vec::new(), Vec::new());
        for policy in all {
            match policy {
                Policy::Admission(policy) => defined.push(policy.metadata.name),
                Policy::AdmissionBinding(binding) => {
                    let spec = binding.spec.unwrap();
                    assert_eq!(spec.validation_actions.unwrap(), ["Deny"]);
                    bound.push(spec.policy_name);
                }
                _ => {}
            }
        }
        assert!(!defined.is_empty());
        assert_eq!(defined, bound);
    }

    #[test]
    fn the_files_use_the_same_names_as_the_services() {
        let text = [EVERY_PLANE, PLATFORM_PLANE].concat().concat();
        let keys = [well_known::REQUESTER, well_known::ISSUER_CA, well_known::AUTHOR, well_known::CLUSTER_SCOPED];
        for literal in keys.into_iter().chain([well_known::ACCOUNT, Limits::MEASURED]) {
            assert!(text.contains(&format!("'{literal}'")), "no policy uses {literal}");
        }
        let objects = applied(&DnsLabel::platform());
        assert!(objects.contains(&SpaceSpec::admin_role()));
        for role in MemberBindingSpec::ROLES {
            assert!(objects.iter().any(|object| object.name() == role), "there is no role {role}");
        }
    }
}
