//! Writes the CRDs and the computed RBAC as YAML.

use std::path::Path;

use berth_bus::accounts::ADMIN;
use berth_kube::ObjectExt;
use berth_model::{DnsLabel, crd, manifest};
use k8s_openapi::api::rbac::v1::PolicyRule;
use serde::Serialize;

use super::output::{NOTICE, write};
use crate::{
    plane::{policies::Policy, rbac},
    state::Hosting,
};

/// The Helm chart's copy of the watcher's rules.
#[derive(Serialize)]
struct WatcherRules {
    platform: Vec<PolicyRule>,
    tenant: Vec<PolicyRule>,
}

/// Writes `crds/`, `policies/generated/` and `helm/berth/files/` into a folder such as `deploy`.
pub fn write_manifests(folder: &Path) -> anyhow::Result<()> {
    let (platform, tenant) = (DnsLabel::platform(), DnsLabel::fixed("tenant"));
    for crd in crd::for_plane(&platform) {
        write_yaml(&folder.join(format!("crds/{}.yaml", crd.name())), "", &[&crd])?;
    }
    let rules = berth_watcher::rbac::rules;
    let chart = WatcherRules { platform: rules(&platform), tenant: rules(&tenant) };
    write_yaml(&folder.join("helm/berth/files/watcher-rules.yaml"), "", &[chart])?;

    let (admin, team) = (DnsLabel::fixed(ADMIN), DnsLabel::fixed("payments"));
    let policies = [
        (
            "watcher-platform",
            "What the platform plane's watcher may do.",
            [
                rbac::watcher_role(&platform),
                berth_watcher::rbac::credentials_role(),
                berth_watcher::rbac::archive_role(),
            ]
            .map(Policy::ClusterRole)
            .into(),
        ),
        (
            "watcher-tenant",
            "What a tenant plane's watcher may do.",
            [rbac::watcher_role(&tenant), berth_watcher::rbac::credentials_role()].map(Policy::ClusterRole).into(),
        ),
        ("views", "What views may do in the platform plane.", vec![Policy::ClusterRole(rbac::views_role())]),
        (
            "bindings-own-plane",
            "The bindings in a plane that Berth runs. Only the platform plane has those for views and the audit log.",
            rbac::bindings(&platform, Hosting::Own),
        ),
        (
            "bindings-external-plane",
            "The bindings in a plane that Berth does not run. Only the platform plane has those for views and the audit log.",
            rbac::bindings(&platform, Hosting::External),
        ),
        (
            "user-add",
            "What `berth user add payments` grants. The team becomes a requester in its own namespace, and the watcher\n\
             may impersonate the team's bus user, in order to apply its events with the team's rights and no more.",
            vec![
                Policy::RoleBinding(rbac::team_binding(&team, &team)),
                Policy::ClusterRole(berth_watcher::rbac::bus_users(
                    &[(admin, None), (team.clone(), Some(team.clone()))].into(),
                )),
            ],
        ),
    ];
    for (name, about, objects) in policies {
        write_yaml(&folder.join(format!("policies/generated/{name}.yaml")), about, &objects)?;
    }
    Ok(())
}

/// Writes YAML documents under a comment that says what they are.
fn write_yaml(file: &Path, about: &str, documents: &[impl Serialize]) -> anyhow::Result<()> {
    let mut text = String::new();
    for line in [NOTICE].into_iter().chain(about.lines()) {
        text += &format!("# {line}\n");
    }
    let documents = documents.iter().map(|document| Ok(manifest::to_yaml(&serde_json::to_value(document)?)));
    write(file, text + &documents.collect::<anyhow::Result<Vec<_>>>()?.join("---\n"))
}
