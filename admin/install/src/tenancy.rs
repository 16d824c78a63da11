//! The platform plane's roles and admission policies for accounts, spaces, quotas and templates.

use berth_model::{Kind, kinds::*, well_known};
use serde_json::{Value, json};

use super::{
    identity::admission,
    plane::{binding, cluster_role},
};

/// Label on a ClusterRole: `"true"` gives its rules to every space's members, in its namespace in the platform plane.
const MEMBER_LABEL: &str = "rbac.berth.dev/aggregate-to-space-member";
const VIEWER_ROLE: &str = "berth:views-reader";

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

fn labelled(name: &str, label: &str, rules: Vec<Value>) -> Value {
    let mut role = cluster_role(name, rules);
    role["metadata"]["labels"] = json!({label: "true"});
    role
}

fn gathering(name: &str, labels: &[&str]) -> Value {
    let selectors: Value = labels.iter().map(|label| json!({"matchLabels": {*label: "true"}})).collect();
    let mut role = SpaceSpec::admin_role();
    (role["metadata"]["name"], role["aggregationRule"]["clusterRoleSelectors"]) = (name.into(), selectors);
    role
}

fn roles() -> Vec<Value> {
    let (read, request) = (["get", "list", "watch"], Kind::AccessRequest);
    let member = vec![
        rule(request.group(), &[request.plural()], &["get", "list", "watch", "create", "update", "patch", "delete"]),
        rule("", &["secrets", "namespaces"], &["get"]),
        rule(KIOSK, &[Kind::TemplateInstance.plural()], &read),
    ];
    let [member_role, admin_role] = MemberBindingSpec::ROLES;
    let everyone = json!([{"apiGroup": RBAC, "kind": "Group", "name": "system:authenticated"}]);
    vec![
        cluster_role("kiosk-edit", vec![rule(VIEWS, &["spaces"], &["create", "update", "patch", "delete"])]),
        labelled("kiosk-namespace-delete", SpaceSpec::ADMIN_LABEL, vec![rule("", &["namespaces"], &["delete"])]),
        SpaceSpec::admin_role(),
        labelled("berth:space-access", MEMBER_LABEL, member),
        gathering(member_role, &[MEMBER_LABEL]),
        gathering(admin_role, &[MEMBER_LABEL, SpaceSpec::ADMIN_LABEL]),
        // Each user is shown only their own.
        cluster_role(VIEWER_ROLE, vec![rule(VIEWS, &["spaces", "accounts", "clusterviews"], &read)]),
        binding(VIEWER_ROLE, None, VIEWER_ROLE, everyone),
    ]
}

fn check(expression: impl Into<String>, message: impl Into<String>, reason: &str) -> Value {
    json!({"expression": expression.into(), "messageExpression": message.into(), "reason": reason})
}

/// A Template is applied in other people's spaces, so being allowed to write Templates is not enough for all of it.
fn templates() -> [Value; 2] {
    let is_trusted = format!("authorizer.group('{KIOSK}').resource('templates').check('escalate').allowed()");
    let mark = |object: &str, key: &str| format!("{object}.metadata.?annotations[?'{key}'].orValue('')");
    let (author, wide) = (well_known::AUTHOR, well_known::CLUSTER_SCOPED);
    let checks = [
        check(
            format!("oldObject == null || {} == request.userInfo.username || {is_trusted}", mark("oldObject", author)),
            format!("'only an admin, or the user in its annotation {author}, can change or delete a Template'"),
            "Forbidden",
        ),
        check(
            format!("object == null || {} in ['', request.userInfo.username] || {is_trusted}", mark("object", author)),
            format!("'the annotation {author} must be your own user name, which is ' + request.userInfo.username"),
            "Forbidden",
        ),
        check(
            format!(
                "object == null || !object.?resources.?helm.hasValue() && {} == '' || {is_trusted}",
                mark("object", wide)
            ),
            format!("'only an admin can give a Template a Helm chart, or the annotation {wide}'"),
            "Forbidden",
        ),
    ];
    admission("berth-templates", Kind::Template, &["CREATE", "UPDATE", "DELETE"], &checks)
}

/// What a ResourceQuota would be refused for. The schema cannot say it, since a quantity may be text or any number.
fn quotas() -> [Value; 2] {
    let (hard, measured) = ("dyn(object).spec.?quota.?hard.orValue({})", Limits::MEASURED);
    let counted = "^(pods|services|services[.](nodeports|loadbalancers)|replicationcontrollers|resourcequotas|secrets|configmaps|persistentvolumeclaims)$|/";
    let each = |holds: String, error: &str| {
        let faulty = format!("{hard}.filter(name, !({holds}))");
        let is_unchanged = "oldObject != null && oldObject.spec == object.spec";
        check(
            format!("{is_unchanged} || {faulty}.size() == 0"),
            format!("'spec.quota.hard.' + {faulty}[0] + ' {error}'"),
            "Invalid",
        )
    };
    let text = format!("string({hard}[name])");
    let checks = [
        each(
            format!("name.matches(r'{measured}') || name.matches(r'{counted}')"),
            "is not a resource that a ResourceQuota knows",
        ),
        each(
            format!("isQuantity({text}) && !{text}.startsWith('-')"),
            "must be a quantity that is not negative, such as 4, 500m or 2Gi",
        ),
        each(
            format!("name.matches(r'{measured}') || !isQuantity({text}) || quantity({text}).isInteger()"),
            "must be a whole number",
        ),
    ];
    admission("berth-quotas", Kind::AccountQuota, &["CREATE", "UPDATE"], &checks)
}

fn accounts() -> [Value; 2] {
    let spaces = "oldObject.?status.?namespaces.orValue([]).map(space, space.name)";
    let message = format!("'the account still has spaces. Delete them first: ' + {spaces}.join(', ')");
    admission(
        "berth-accounts",
        Kind::Account,
        &["DELETE"],
        &[check(format!("{spaces}.size() == 0"), message, "Forbidden")],
    )
}

/// Whoever may delete a space would delete the Clusters in its namespace.
fn clusters() -> [Value; 2] {
    let expression = format!("!namespaceObject.metadata.?labels[?'{}'].hasValue()", well_known::ACCOUNT);
    let message = "'the namespace ' + request.namespace + ' is a space, and cannot hold a Cluster'";
    admission("berth-clusters", Kind::Cluster, &["CREATE"], &[check(expression, message, "Forbidden")])
}

/// All of them.
pub fn objects() -> Vec<Value> {
    roles().into_iter().chain([templates(), quotas(), accounts(), clusters()].into_iter().flatten()).collect()
}
