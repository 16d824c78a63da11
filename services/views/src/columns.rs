//! The columns that `kubectl get` shows for each of this API's kinds. Pure.

use berth_model::{
    Amounts, Status,
    json::{ObjectExt, to_value},
    kinds::{AccountSpec, AccountStatus, views::*},
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::kind::ViewKind;

/// An object's row, each cell with its column's name.
pub(crate) fn cells(kind: ViewKind, object: &Value) -> Vec<(&'static str, Value)> {
    let specific = match kind {
        ViewKind::Spaces => {
            let (spec, status): (SpaceViewSpec, SpaceViewStatus) = parts(object);
            let cluster = spec.cluster.map(|cluster| cluster.name);
            vec![("Owner", spec.account.into()), ("Cluster", cluster.into()), ("State", status.state.into())]
        }
        ViewKind::Accounts => {
            let (spec, status): (AccountSpec, Status<AccountStatus>) = parts(object);
            let spaces = status.detail.namespaces.len();
            vec![("Spaces", spaces.into()), ("Limit", spec.space.limit.into()), ("State", text(status.phase))]
        }
        ViewKind::Clusters => {
            let (spec, status): (ClusterViewSpec, ClusterViewStatus) = parts(object);
            let accounts = spec.accounts.join(",");
            vec![("Accounts", accounts.into()), ("Version", status.version.into()), ("State", text(status.phase))]
        }
        ViewKind::Quotas => {
            let (spec, status): (QuotaViewSpec, QuotaViewStatus) = parts(object);
            vec![("Account", spec.account.into()), ("Used", amounts(&status.used)), ("Hard", amounts(&status.hard))]
        }
        ViewKind::Purposes => {
            let spec: PurposeViewSpec = object.spec_as().unwrap_or_default();
            let names: Vec<String> = spec.purposes.into_iter().map(|purpose| purpose.name).collect();
            vec![("Purposes", names.join(",").into())]
        }
    };
    let last = [("Created At", to_value(object.created())), ("Message", text(object.condition("Ready").message))];
    [("Name", text(object.name()))].into_iter().chain(specific).chain(last).collect()
}

/// An object's spec and status, or their defaults if they are missing. A watch's BOOKMARK object has neither, and so
/// gets empty cells.
fn parts<Spec: DeserializeOwned + Default, Status: DeserializeOwned + Default>(object: &Value) -> (Spec, Status) {
    (object.spec_as().unwrap_or_default(), object.status_as().unwrap_or_default())
}

/// A cell that is null if the text is empty, as in a CRD's column for a missing field.
fn text(text: impl AsRef<str>) -> Value {
    Some(text.as_ref()).filter(|text| !text.is_empty()).into()
}

fn amounts(amounts: &Amounts) -> Value {
    amounts.iter().map(|(resource, amount)| format!("{resource}={amount}")).collect::<Vec<_>>().join(",").into()
}
