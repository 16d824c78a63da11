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
    /// The Cluster. It wins over requestRef, and is filled in from it.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "clusterRef is immutable"}]))]
    pub cluster_ref: Option<Ref>,
    /// The ClusterRequest whose cluster is meant.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "requestRef is immutable"}]))]
    pub request_ref: Option<Ref>,
    /// Asks for a service account's token with these rights.
    pub token: Option<Rights>,
    /// Asks for access through an OpenID Connect issuer.
    pub oidc: Option<Oidc>,
    /// How long after its creation, or its approval if it needs one, the request is deleted, such as 1h30m.
    pub ttl: Option<String>,
}

/// What a token may do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rights {
    /// Roles to make and bind.
    pub permissions: Vec<Permission>,
    /// Existing roles to bind.
    pub role_refs: Vec<RoleRef>,
}

/// A role to make.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Permission {
    /// What the role allows.
    pub rules: Vec<Rule>,
    /// The role's name; derived if absent.
    pub name: Option<String>,
    /// Where the rules hold; everywhere if absent.
    pub namespace: Option<String>,
    /// Waits for the namespace instead of making it.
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
    /// The objects' names; all if absent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resource_names: Vec<String>,
    /// Paths that are not resources, such as /healthz.
    #[serde(default, rename = "nonResourceURLs", skip_serializing_if = "Vec::is_empty")]
    pub non_resource_urls: Vec<String>,
}

/// A role that exists in the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RoleRef {
    /// The sort of role.
    pub kind: RoleKind,
    /// Its name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// Where it is bound. A Role needs one; a ClusterRole without one is bound everywhere.
    pub namespace: Option<String>,
}

/// The sorts of role.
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
    /// The audience that its tokens must have.
    #[serde(rename = "clientID")]
    #[schemars(length(min = 1))]
    pub client_id: String,
    /// The claim that holds the user's name.
    #[schemars(extend("default" = "sub"))]
    pub username_claim: Option<String>,
    /// The claim that holds the user's groups.
    #[schemars(extend("default" = "groups"))]
    pub groups_claim: Option<String>,
    /// Put before user names; the issuer's name and a colon if absent.
    pub username_prefix: Option<String>,
    /// Put before group names; the issuer's name and a colon if absent.
    pub groups_prefix: Option<String>,
    /// Further scopes to ask for at login.
    #[serde(default)]
    pub extra_scopes: Vec<String>,
    /// Roles to make, which roleBindings may then name.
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

/// What a request was given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessRequestStatus {
    /// The Secret, beside the request, with the key kubeconfig.
    pub secret_ref: Option<LocalRef>,
    /// In place of secretRef: the Secret of a grant that is one person's. Only its requester can read it.
    pub private_secret_ref: Option<Ref>,
    /// When the token in the Secret ends. The Secret gets a new one before then.
    pub token_expires_at: Option<Time>,
}

impl AccessRequest {
    /// The user who asks, as the plane has confirmed.
    pub fn user(&self) -> Option<&str> {
        self.meta.requester()
    }

    /// Why a user may not have its kubeconfig; `None` if they may, or if only the plane's RBAC decides.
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

    /// Names this request and its user.
    pub fn requester(&self) -> Requester {
        Requester { user: self.user().map(Into::into), ..Requester::of(self) }
    }

    /// A hash of who asks for what, on which cluster. An approval names it, so that a request cannot be widened after
    /// it is approved.
    pub fn digest(&self, cluster: &Ref) -> String {
        let spec = AccessRequestSpec { cluster_ref: Some(cluster.clone()), ..self.spec.clone() };
        names::digest(
            &serde_json::json!([self.meta.uid, self.user(), spec, self.meta.annotation(well_known::ISSUER_CA)])
                .to_string(),
        )
    }
}

impl AccessRequestSpec {
    /// The roles that it wants made, and the existing ones that it wants bound.
    pub fn rights(&self) -> Rights {
        self.token.clone().or_else(|| self.oidc.as_ref().map(Oidc::rights)).unwrap_or_default()
    }
}

impl Oidc {
    /// The roles that it wants made, and the other ones that it wants bound.
    pub fn rights(&self) -> Rights {
        let is_own = |role: &RoleRef| {
            let namespace =
                if role.kind == RoleKind::Role { role.namespace.as_deref().unwrap_or_default() } else { "" };
            self.roles.iter().any(|own| {
                own.name.as_ref() == Some(&role.name)
                    && own.namespace.as_deref().unwrap_or_default() == namespace
                    && (role.kind == RoleKind::Role) != namespace.is_empty()
            })
        };
        let bound = self.role_bindings.iter().flat_map(|binding| &binding.role_refs);
        Rights { permissions: self.roles.clone(), role_refs: bound.filter(|role| !is_own(role)).cloned().collect() }
    }

    /// One of its prefixes, with the default filled in.
    pub fn prefix(&self, given: &Option<String>) -> String {
        given.clone().unwrap_or_else(|| format!("{}:", self.name))
    }

    /// A subject's name in the cluster. A leading `::` asks for no prefix.
    pub fn bound_name(&self, subject: &Subject) -> String {
        match (subject.name.strip_prefix("::"), &*subject.kind) {
            (Some(bare), "User" | "Group") => bare.into(),
            (None, "User") => self.prefix(&self.username_prefix) + &subject.name,
            (None, "Group") => self.prefix(&self.groups_prefix) + &subject.name,
            _ => subject.name.clone(),
        }
    }
}
