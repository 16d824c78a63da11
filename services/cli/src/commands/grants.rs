//! What `berth access list` prints: the grants in force, those of a time in the past, or a user's requests.

use anyhow::Context as _;
use berth_client::{Client, GrantFilter};
use berth_model::{Kind, Reason, Time, audit::Record, json::to_value, kinds::*, well_known};
use serde::Serialize;
use serde_json::Value;

use crate::ui::{self, Output};

/// One line of the list.
struct Grant {
    /// The name and the namespace of the Access or AccessRequest that this line describes.
    object: Ref,
    cluster: Option<Ref>,
    request: Requester,
    /// The OIDC users and groups that get the access.
    subjects: Vec<String>,
    rights: Rights,
    policy: Option<String>,
    expires_at: Option<Time>,
    state: String,
    /// The `spec` that `--output json` prints.
    spec: Value,
}

/// The `spec` that is printed for a past grant: those fields of an Access's spec that the audit log records.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PastSpec<'a> {
    cluster: Option<&'a String>,
    request: &'a Requester,
    token: &'a Option<Rights>,
    policy: &'a Option<String>,
    expires_at: Option<Time>,
}

/// The `spec` that is printed for an AccessRequest, with the requester and the digest by which an approval refers to
/// the request.
#[derive(Serialize)]
struct RequestedSpec<'a> {
    #[serde(flatten)]
    spec: &'a AccessRequestSpec,
    request: &'a Requester,
    digest: Option<String>,
}

impl Grant {
    fn row(&self) -> [String; 8] {
        let qualified = |what: &str, namespace: &Option<String>| {
            namespace.as_ref().map_or(what.into(), |namespace| format!("{what}@{namespace}"))
        };
        let roles = self.rights.role_refs.iter().map(|role| qualified(&role.name, &role.namespace));
        let rights: Vec<String> = roles
            .chain(self.rights.permissions.iter().map(|permission| qualified("(rules)", &permission.namespace)))
            .collect();
        let users: Vec<&str> = self
            .request
            .user
            .as_deref()
            .map(well_known::person)
            .into_iter()
            .chain(self.subjects.iter().map(String::as_str))
            .collect();
        [
            self.cluster.as_ref().map(Ref::to_string).unwrap_or_default(),
            self.request.plane.clone(),
            format!("{}/{}", self.request.namespace, self.request.name),
            users.join(","),
            rights.join(","),
            self.policy.clone().unwrap_or_default(),
            self.expires_at.map(|end| end.format("%FT%TZ").to_string()).unwrap_or_default(),
            self.state.clone(),
        ]
    }
}

fn print(grants: impl Iterator<Item = Grant>, output: Output) -> anyhow::Result<()> {
    if output == Output::Json {
        #[derive(Serialize)]
        struct Item {
            name: String,
            namespace: String,
            spec: Value,
            state: String,
        }
        let item = |Grant { object: Ref { name, namespace }, spec, state, .. }| Item { name, namespace, spec, state };
        return ui::json_items(&grants.map(item).collect::<Vec<_>>());
    }
    let header = ["CLUSTER", "PLANE", "REQUEST", "USER", "RIGHTS", "POLICY", "ENDS", "STATE"].map(String::from);
    ui::data(ui::table(
        &[header].into_iter().chain(grants.map(|grant| grant.row().map(ui::cell_or_dash))).collect::<Vec<_>>(),
    ))
}

fn subjects(oidc: &Option<Oidc>) -> Vec<String> {
    oidc.iter()
        .flat_map(|oidc| {
            oidc.role_bindings.iter().flat_map(|binding| &binding.subjects).map(|subject| oidc.bound_name(subject))
        })
        .collect()
}

fn state(is_deleting: bool, phase: &str) -> String {
    match phase {
        _ if is_deleting => "Revoking",
        "" => phase::PENDING,
        phase => phase,
    }
    .into()
}

pub fn print_current(accesses: &[Access], output: Output) -> anyhow::Result<()> {
    let grant = |access: &Access| Grant {
        object: Ref::from(&access.key),
        cluster: access.cluster_key().as_ref().map(Ref::from),
        request: access.spec.request.clone(),
        subjects: subjects(&access.spec.oidc),
        rights: access.spec.rights(),
        policy: access.spec.policy.clone().or(Some("(default)".into())),
        expires_at: access.spec.expires_at,
        state: state(access.meta.is_deleting(), &access.status.phase),
        spec: to_value(&access.spec),
    };
    print(accesses.iter().map(grant), output)
}

pub fn print_past(issued: &[&Record], filter: &GrantFilter, output: Output) -> anyhow::Result<()> {
    let grant = |Record { entry, details, .. }: &Record| {
        let (request, cluster) = (entry.request.clone()?, entry.cluster.as_ref().map(|cluster| &cluster.name));
        filter.selects(entry.cluster.as_ref(), &request).then(|| Grant {
            object: Ref { namespace: entry.namespace.clone(), name: entry.name.clone() },
            spec: to_value(PastSpec {
                cluster,
                request: &request,
                token: &details.rights,
                policy: &details.policy,
                expires_at: details.expires_at,
            }),
            cluster: entry.cluster.clone(),
            request,
            subjects: vec![],
            rights: details.rights.clone().unwrap_or_default(),
            policy: details.policy.clone().or(Some("(default)".into())),
            expires_at: details.expires_at,
            state: phase::GRANTED.into(),
        })
    };
    print(issued.iter().filter_map(|record| grant(record)), output)
}

/// Prints the grants if this user may list Accesses. Otherwise, or with `only_pending`, prints the AccessRequests that
/// they may list.
pub async fn print_visible(
    client: &Client,
    filter: &GrantFilter,
    only_pending: bool,
    output: Output,
) -> anyhow::Result<()> {
    if !only_pending && let Some(accesses) = client.list(&Kind::Access.api_version(), Kind::Access.name(), "").await? {
        let mut accesses = accesses.iter().map(Access::from_platform).collect::<Result<Vec<_>, _>>()?;
        accesses.retain(|access| filter.matches(access));
        return print_current(&accesses, output);
    }
    let client = filter.namespace.iter().fold(client.clone(), |client, namespace| client.with_namespace(namespace));
    let requests = client
        .list_visible(Kind::AccessRequest)
        .await?
        .with_context(|| format!("you may not list AccessRequests in the namespace {}", client.namespace()))?;
    let requests = requests.iter().map(AccessRequest::from_platform).collect::<Result<Vec<_>, _>>()?;
    let grants = requests.iter().filter_map(|request| {
        let (is_pending, requester) = (
            request.status.reason() == Reason::AwaitingApproval,
            Requester { plane: client.plane().to_string(), ..request.requester() },
        );
        let cluster = request.spec.cluster_ref.clone();
        let digest = cluster.as_ref().map(|cluster| request.digest(cluster));
        let spec = to_value(RequestedSpec { spec: &request.spec, request: &requester, digest });
        ((is_pending || !only_pending) && filter.selects(cluster.as_ref(), &requester)).then(|| Grant {
            object: Ref::from(&request.key),
            cluster,
            request: requester,
            subjects: subjects(&request.spec.oidc),
            rights: request.spec.rights(),
            policy: None,
            expires_at: request.status.detail.token_expires_at,
            state: if is_pending {
                Reason::AwaitingApproval.as_str().into()
            } else {
                state(request.meta.is_deleting(), &request.status.phase)
            },
            spec,
        })
    });
    print(grants, output)
}
