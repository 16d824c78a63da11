//! Admission policies by which a plane vouches for a requester's and an approver's name. They need no webhook.

use berth_model::{DnsLabel, Kind, kinds::VERSION, well_known};
use serde_json::{Value, json};

const API_VERSION: &str = "admissionregistration.k8s.io/v1";

/// A policy on one kind, and its binding.
pub(super) fn admission(name: &str, kind: Kind, operations: &[&str], validations: &[Value]) -> [Value; 2] {
    let rule = json!({"apiGroups": [kind.group()], "apiVersions": [VERSION], "resources": [kind.plural()], "operations": operations});
    let spec =
        json!({"failurePolicy": "Fail", "matchConstraints": {"resourceRules": [rule]}, "validations": validations});
    [
        json!({"apiVersion": API_VERSION, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": name}, "spec": spec}),
        json!({"apiVersion": API_VERSION, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": name}, "spec": {"policyName": name, "validationActions": ["Deny"]}}),
    ]
}

fn policy(name: &str, kind: Kind, expression: &str, field: &str) -> [Value; 2] {
    let message = format!("'{field} must be your own user name, which is ' + request.userInfo.username");
    admission(
        name,
        kind,
        &["CREATE", "UPDATE"],
        &[json!({"expression": expression, "messageExpression": message, "reason": "Forbidden"})],
    )
}

/// The policies and their bindings for one plane.
pub fn policies(plane: &DnsLabel) -> Vec<Value> {
    let requester = |object: &str| format!("{object}.metadata.?annotations[?'{}'].orValue('')", well_known::REQUESTER);
    let same = |field: &str| format!("object.?spec.?{field} == oldObject.?spec.?{field}");
    // Another user may touch the request, but not what it asks for. Berth's own write only fills in the clusterRef.
    let is_berth = format!(
        "authorizer.group('{}').resource('accessrequests').subresource('status').namespace(request.namespace).check('patch').allowed()",
        Kind::AccessRequest.group()
    );
    let unchanged = ["token", "oidc", "ttl", "requestRef"].map(same).join(" && ");
    let (new, old, cluster) = (requester("object"), requester("oldObject"), same("clusterRef"));
    let ca = format!(
        "object.metadata.?annotations[?'{0}'] == oldObject.metadata.?annotations[?'{0}']",
        well_known::ISSUER_CA
    );
    let expression = format!(
        "{new} in ['', request.userInfo.username] || oldObject != null && {new} == {old} && {unchanged} && {ca} && ({cluster} || {is_berth})"
    );
    let mut objects = policy(
        "berth-requester",
        Kind::AccessRequest,
        &expression,
        &format!("the annotation {}", well_known::REQUESTER),
    )
    .to_vec();
    if plane.is_platform() {
        let own = "object.spec.approver == request.userInfo.username && (oldObject == null || oldObject.spec.approver == object.spec.approver)";
        objects.extend(policy(
            "berth-approver",
            Kind::AccessApproval,
            &format!("oldObject != null && object.spec == oldObject.spec || {own}"),
            "spec.approver",
        ));
    }
    objects
}
