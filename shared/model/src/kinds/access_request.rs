use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AccessRequest, LocalRef, Ref, Requester};
use crate::{Time, names, well_known};

/// Asks for access to a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.token) != has(self.oidc)", "message": "exactly one of spec.token or spec.oidc must be set"},
    {"rule": "has(self.clusterRef) || !has(oldSelf.clusterRef)", "message": "clusterRef may not be removed once set"},
    {"rule": "has(self.requestRef) || !has(oldSelf.requestRef)", "message": "requestRef may not be removed once set"},
]))]
pub struct AccessRequestSpec {
    /// The Cluster to access. It takes precedence over requestRef. If absent, it is filled in from requestRef.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "clusterRef is immutable"}]))]
    pub cluster_ref: Option<Ref>,
    /// The ClusterRequest whose assigned cluster is to be accessed.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "requestRef is immutable"}]))]
    pub request_ref: Option<Ref>,
    /// Asks for a service account token with these RBAC permissions.
    pub token: Option<Rights>,
    /// Asks for access through an OpenID Connect issuer.
    pub oidc: Option<Oidc>,
    /// The time to live, such as 1h30m, counted from creation or, if needed, approval. The request is then deleted.
    pub ttl: Option<String>,
}

/// The RBAC permissions of a token.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rights {
    /// Roles to create in the cluster and bind to the token's service account.
    pub permissions: Vec<Permission>,
    /// Roles that already exist in the cluster, to bind to the token's service account.
    pub role_refs: Vec<RoleRef>,
}

/// A Role or ClusterRole to create in the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Permission {
    /// What the role allows.
    pub rules: Vec<Rule>,
    /// The role's name; generated if absent.
    pub name: Option<String>,
    /// The namespace of the Role. If absent, a ClusterRole is created and the rules apply cluster-wide.
    pub namespace: Option<String>,
    /// If true, a missing namespace is not created, and the request waits until it exists.
    #[serde(default)]
    pub disable_automatic_namespace_creation: bool,
}

/// An RBAC rule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    /// The allowed verbs.
    pub verbs: Vec<String>,
    /// The API groups of the resources.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub api_groups: Vec<String>,
    /// The resources.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    /// The names of the objects that the rule is limited to; all objects if absent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resource_names: Vec<String>,
    /// Paths that are not resources, such as /healthz.
    #[serde(default, rename = "nonResourceURLs", skip_serializing_if = "Vec::is_empty")]
    pub non_resource_urls: Vec<String>,
}

/// A role that exists in the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RoleRef {
    /// Role or ClusterRole.
    pub kind: RoleKind,
    /// Its name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The namespace to bind it in. It is required for a Role. A ClusterRole without one is bound cluster-wide.
    pub namespace: Option<String>,
}

/// The kind of an RBAC role.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RoleKind {
    /// Defined in one namespace.
    Role,
    /// Defined for the whole cluster.
    ClusterRole,
}

/// An OpenID Connect issuer, and the rights of its users.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Oidc {
    /// A name for the issuer.
    #[schemars(
        length(min = 1, max = 253),
        pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
    )]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self != 'system'", "message": "the name 'system' is reserved"}]))]
    pub name: String,
    /// The issuer's URL.
    #[schemars(pattern(r"^https?://[^\s/$.?#].[^\s]*$"))]
    pub issuer: String,
    /// The client ID, which the issuer's tokens must have as their audience.
    #[serde(rename = "clientID")]
    #[schemars(length(min = 1))]
    pub client_id: String,
    /// The claim that holds the user's name.
    #[schemars(extend("default" = "sub"))]
    pub username_claim: Option<String>,
    /// The claim that holds the user's groups.
    #[schemars(extend("default" = "groups"))]
    pub groups_claim: Option<String>,
    /// The prefix for user names in the cluster; the value of name followed by a colon if absent.
    pub username_prefix: Option<String>,
    /// The prefix for group names in the cluster; the value of name followed by a colon if absent.
    pub groups_prefix: Option<String>,
    /// Additional OAuth scopes to request at login.
    #[serde(default)]
    pub extra_scopes: Vec<String>,
    /// Roles to create in the cluster. Entries of roleBindings can refer to them by name.
    #[serde(default)]
    pub roles: Vec<Permission>,
    /// Who gets which roles.
    pub role_bindings: Vec<RoleBinding>,
}

/// Gives roles to an issuer's users and groups.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RoleBinding {
    /// Who gets the roles.
    pub subjects: Vec<Subject>,
    /// The roles.
    pub role_refs: Vec<RoleRef>,
}

/// A user, group or service account.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    /// User, Group or ServiceAccount.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// The API group of its kind.
    pub api_group: Option<String>,
    /// A service account's namespace.
    pub namespace: Option<String>,
}

/// The credential that was issued for the request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessRequestStatus {
    /// The Secret, in the request's namespace, that holds the credential under the key kubeconfig.
    pub secret_ref: Option<LocalRef>,
    /// Set instead of secretRef if the grant is private: a Secret that only the requester can read.
    pub private_secret_ref: Option<Ref>,
    /// When the token in the Secret expires. The Secret is updated with a new token before then.
    pub token_expires_at: Option<Time>,
}

impl AccessRequest {
    /// The user who created the request. The plane's admission policy has verified the name.
    pub fn user(&self) -> Option<&str> {
        self.meta.requester()
    }

    /// Why this user may not read the request's kubeconfig. It is `None` if they may, or if the grant is not private,
    /// in which case the plane's RBAC alone decides.
    pub fn refusal_to(&self, user: &str) -> Option<String> {
        let recipient = self.user().filter(|_| self.status.detail.private_secret_ref.is_some())?;
        (!well_known::is_same_user(recipient, user)).then(|| {
            format!(
                "the credential of {} is for {} alone. Ask for one of your own",
                self.key,
                well_known::person(recipient)
            )
        })
    }

    /// A reference to this request, including the user who created it.
    pub fn requester(&self) -> Requester {
        Requester { user: self.user().map(Into::into), ..Requester::of(self) }
    }

    /// A hash of the requester, the requested access and the cluster. An AccessApproval records this hash, so it stops
    /// counting if the request is changed after the approval.
    pub fn digest(&self, cluster: &Ref) -> String {
        let spec = AccessRequestSpec { cluster_ref: Some(cluster.clone()), ..self.spec.clone() };
        names::digest(&crate::json::to_text((
            &self.meta.uid,
            self.user(),
            spec,
            self.meta.annotation(well_known::ISSUER_CA),
        )))
    }
}

impl AccessRequestSpec {
    /// The roles to create for the request, and the existing roles to bind.
    pub fn rights(&self) -> Rights {
        self.token.clone().or_else(|| self.oidc.as_ref().map(Oidc::rights)).unwrap_or_default()
    }
}

impl Oidc {
    /// The roles to create, and the existing roles to bind. A reference in `roleBindings` to an entry of `roles` is not
    /// counted as an existing role.
    pub fn rights(&self) -> Rights {
        let is_in_roles = |role: &RoleRef| {
            let namespace =
                if role.kind == RoleKind::Role { role.namespace.as_deref().unwrap_or_default() } else { "" };
            self.roles.iter().any(|created| {
                created.name.as_ref() == Some(&role.name)
                    && created.namespace.as_deref().unwrap_or_default() == namespace
                    && (role.kind == RoleKind::Role) != namespace.is_empty()
            })
        };
        let bound = self.role_bindings.iter().flat_map(|binding| &binding.role_refs);
        Rights {
            permissions: self.roles.clone(),
            role_refs: bound.filter(|role| !is_in_roles(role)).cloned().collect(),
        }
    }

    /// Returns `given`, which is the user name prefix or the group prefix, or else the default: `<name>:`.
    pub fn prefix(&self, given: &Option<String>) -> String {
        given.clone().unwrap_or_else(|| format!("{}:", self.name))
    }

    /// A subject's name as it appears in the cluster's bindings. Users and groups get their prefix, unless the name
    /// starts with `::`, which is then removed.
    pub fn bound_name(&self, subject: &Subject) -> String {
        match (subject.name.strip_prefix("::"), &*subject.kind) {
            (Some(bare), "User" | "Group") => bare.into(),
            (None, "User") => self.prefix(&self.username_prefix) + &subject.name,
            (None, "Group") => self.prefix(&self.groups_prefix) + &subject.name,
            _ => subject.name.clone(),
        }
    }
}
