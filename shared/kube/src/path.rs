//! URLs on an API server. Names are escaped, so that none can add a path segment or a query parameter.

use std::{borrow::Cow, fmt};

use berth_model::{Key, Kind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// A resource type that an API server serves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource {
    /// The group and version.
    pub api_version: Cow<'static, str>,
    /// The name in URLs.
    pub plural: Cow<'static, str>,
    /// Whether its objects live in a namespace.
    pub namespaced: bool,
}

impl Resource {
    /// Namespaces.
    pub const NAMESPACES: Self = Self::fixed("v1", "namespaces", false);
    /// Secrets.
    pub const SECRETS: Self = Self::fixed("v1", "secrets", true);
    /// ConfigMaps.
    pub const CONFIG_MAPS: Self = Self::fixed("v1", "configmaps", true);
    /// Service accounts.
    pub const SERVICE_ACCOUNTS: Self = Self::fixed("v1", "serviceaccounts", true);
    /// ResourceQuotas.
    pub const QUOTAS: Self = Self::fixed("v1", "resourcequotas", true);
    /// Events.
    pub const EVENTS: Self = Self::fixed("v1", "events", true);
    /// The registrations of aggregated APIs.
    pub const API_SERVICES: Self = Self::fixed("apiregistration.k8s.io/v1", "apiservices", false);
    /// Roles.
    pub const ROLES: Self = Self::fixed(RBAC, "roles", true);
    /// RoleBindings.
    pub const ROLE_BINDINGS: Self = Self::fixed(RBAC, "rolebindings", true);
    /// ClusterRoles.
    pub const CLUSTER_ROLES: Self = Self::fixed(RBAC, "clusterroles", false);
    /// ClusterRoleBindings.
    pub const CLUSTER_ROLE_BINDINGS: Self = Self::fixed(RBAC, "clusterrolebindings", false);
    /// CustomResourceDefinitions.
    pub const CRDS: Self = Self::fixed("apiextensions.k8s.io/v1", "customresourcedefinitions", false);

    pub(crate) const fn fixed(api_version: &'static str, plural: &'static str, namespaced: bool) -> Self {
        Self { api_version: Cow::Borrowed(api_version), plural: Cow::Borrowed(plural), namespaced }
    }

    /// The objects in one namespace or, for `""`, in all.
    pub fn within(&self, namespace: &str) -> Path {
        let group = Path::group(&self.api_version);
        let scope =
            if self.namespaced && !namespace.is_empty() { group.join("namespaces").join(namespace) } else { group };
        scope.join(&self.plural)
    }

    /// One object.
    pub fn object(&self, namespace: &str, name: &str) -> Path {
        self.within(namespace).join(name)
    }
}

impl From<Kind> for Resource {
    fn from(kind: Kind) -> Self {
        Self { api_version: kind.api_version().into(), plural: kind.plural().into(), namespaced: kind.is_namespaced() }
    }
}

/// A path and query on an API server.
#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    path: String,
    query: String,
    /// A segment such as `..`, which would address another object even when escaped. [`crate::Api`] refuses to send
    /// such a path.
    pub(crate) bad_segment: Option<String>,
}

impl Path {
    /// A path written in the source, such as `/readyz`.
    pub fn fixed(path: &'static str) -> Self {
        Self { path: path.into(), query: String::new(), bad_segment: None }
    }

    pub(crate) fn group(api_version: &str) -> Self {
        match api_version.split_once('/') {
            Some((group, version)) => Self::fixed("/apis").join(group).join(version),
            None => Self::fixed("/api").join(api_version),
        }
    }

    /// Adds one segment.
    pub fn join(mut self, segment: &str) -> Self {
        if ["", ".", ".."].contains(&segment) || segment.contains(['/', '%']) {
            self.bad_segment = Some(segment.into());
        }
        self.path = format!("{}/{}", self.path, utf8_percent_encode(segment, UNSAFE));
        self
    }

    /// Adds a query parameter.
    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        let separator = if self.query.is_empty() { '?' } else { '&' };
        self.query = format!("{}{separator}{name}={}", self.query, utf8_percent_encode(value, UNSAFE));
        self
    }
}

impl From<&Key> for Path {
    fn from(key: &Key) -> Self {
        Resource::from(key.kind()).object(key.namespace(), key.name())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.path, self.query)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_become_a_path_or_a_query() {
        let path = Resource::ROLES.object("ns", "a:b?c=d#e").with("labelSelector", "x=y&z");
        assert_eq!(
            path.to_string(),
            "/apis/rbac.authorization.k8s.io/v1/namespaces/ns/roles/a%3Ab%3Fc%3Dd%23e?labelSelector=x%3Dy%26z"
        );
        for name in ["", "..", "a/status", "a%2Fb"] {
            assert_eq!(Resource::SECRETS.object("ns", name).bad_segment.as_deref(), Some(name));
        }
    }
}
