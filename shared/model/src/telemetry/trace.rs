//! W3C trace context, and which trace an object belongs to.
//!
//! A request's trace id is its uid. So every service finds the same trace, across restarts and however long the
//! request lives, and no plane has to store it.

use std::{fmt, str::FromStr};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{Key, Kind, json::ObjectExt, well_known};

/// A trace and a span in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceContext {
    /// The trace.
    pub trace: u128,
    /// The parent for the next span.
    pub span: u64,
}

impl TraceContext {
    /// The root span of the trace of the object with this uid; `None` unless the uid is a UUID.
    pub fn root(uid: &str) -> Option<Self> {
        hex(&uid.replace('-', ""), 32).map(Self::root_of)
    }

    fn root_of(trace: u128) -> Self {
        Self { trace, span: (trace as u64).max(1) }
    }

    /// Returns `latest` if that is in the same trace, and otherwise this context.
    pub fn or_latest_in_trace(self, latest: Option<Self>) -> Self {
        latest.filter(|latest| latest.trace == self.trace).unwrap_or(self)
    }

    /// The trace of the request that an object was created for or is bound to. The request is found from `body`, which
    /// is the object or a patch to it. `trace_of_key` looks up another object's trace.
    pub fn of_owner(key: &Key, body: &Value, trace_of_key: impl Fn(&Key) -> Option<Self>) -> Option<Self> {
        let trace_of = |plane: &str, kind, Target { namespace, name, .. }: Target| {
            let namespace = namespace.filter(|own| !own.is_empty()).unwrap_or(key.namespace());
            trace_of_key(&Key::new(&plane.parse().ok()?, kind, namespace, name?).ok()?)
        };
        let refs = || body.spec_as::<RequestRefs>().ok();
        match key.kind() {
            Kind::Cluster => Self::root(body.annotation(well_known::HOLDER)?.split_once('/')?.1),
            Kind::AccessRequest => trace_of(key.plane(), Kind::ClusterRequest, refs()?.request_ref?),
            Kind::Access => match refs()? {
                RequestRefs { token: None, oidc: None, request, .. } => Self::root(request?.uid?),
                RequestRefs { request, .. } => trace_of(request?.plane?, Kind::AccessRequest, request?),
            },
            _ => None,
        }
    }
}

/// The fields of an AccessRequest's or an Access's spec that lead to a request. A patch may lack any of them.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RequestRefs<'a> {
    #[serde(borrow)]
    request_ref: Option<Target<'a>>,
    request: Option<Target<'a>>,
    token: Option<IgnoredAny>,
    oidc: Option<IgnoredAny>,
}

#[derive(Clone, Copy, Deserialize)]
struct Target<'a> {
    plane: Option<&'a str>,
    namespace: Option<&'a str>,
    name: Option<&'a str>,
    uid: Option<&'a str>,
}

fn hex(text: &str, digits: usize) -> Option<u128> {
    let is_hex = text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    u128::from_str_radix(text, 16).ok().filter(|number| is_hex && *number != 0)
}

/// The value of a `traceparent` header.
impl fmt::Display for TraceContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-01", self.trace, self.span)
    }
}

impl FromStr for TraceContext {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let mut parts = text.strip_prefix("00-").ok_or(())?.split('-');
        let mut next = |digits| parts.next().and_then(|part| hex(part, digits)).ok_or(());
        Ok(Self { trace: next(32)?, span: next(16)? as u64 })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const UID: &str = "01234567-89ab-4def-8123-456789abcdef";

    #[test]
    fn a_context_survives_its_header_and_rubbish_is_none() {
        let root = TraceContext::root(UID).unwrap();
        assert_eq!(root.to_string(), "00-0123456789ab4def8123456789abcdef-8123456789abcdef-01");
        assert_eq!(root.to_string().parse(), Ok(root));
        let zero = format!("00-{}-8123456789abcdef-01", "0".repeat(32));
        for bad in ["", "-", "00-1-1-01", &zero, &root.to_string().to_uppercase(), &root.to_string()[3..]] {
            assert_eq!(bad.parse::<TraceContext>(), Err(()), "{bad}");
        }
        assert_eq!(TraceContext::root("platform"), None);
    }

    #[test]
    fn what_is_made_for_a_request_is_in_its_trace() {
        let (root, key) = (TraceContext::root(UID), |kind| Key::platform(kind, "ns", "a").unwrap());
        let request = json!({"plane": "platform", "namespace": "ns", "name": "a", "uid": UID});
        for (kind, body, known, expected) in [
            (Kind::Cluster, json!({"metadata": {"annotations": {well_known::HOLDER: format!("p/{UID}")}}}), None, root),
            (Kind::Cluster, json!({}), None, None),
            (Kind::AccessRequest, json!({"spec": {"requestRef": {"name": "a"}}}), Some(Kind::ClusterRequest), root),
            (Kind::AccessRequest, json!({"spec": {"requestRef": {"name": "b"}}}), Some(Kind::ClusterRequest), None),
            (Kind::Access, json!({"spec": {"request": request}}), None, root),
            (Kind::Access, json!({"spec": {"request": request, "token": {}}}), Some(Kind::AccessRequest), root),
        ] {
            let known = |other: &Key| root.filter(|_| known.map(key).as_ref() == Some(other));
            assert_eq!(TraceContext::of_owner(&key(kind), &body, known), expected, "{body}");
        }
    }
}
