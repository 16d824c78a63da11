//! Builds small fleets for the unit tests.

use berth_bus::tail::Stored;
use berth_model::{Any, Change, DnsLabel, Key, Kind};
use serde_json::{Value, json};

use crate::fleet::Fleet;

/// The key of an object in the namespace `default`, if its kind has namespaces.
pub fn key(plane: &str, kind: Kind, name: &str) -> Key {
    Key::new(&plane.parse().unwrap(), kind, "default", name).unwrap()
}

/// A condition, as a plane stores it.
pub fn condition(name: &str, status: &str, reason: &str, message: &str) -> Value {
    let time = "2026-01-01T00:00:00Z";
    json!({"type": name, "status": status, "reason": reason, "message": message, "lastTransitionTime": time})
}

/// The synced planes `platform` and `team`, with these objects. Their kind, name, namespace and uid are filled in.
pub fn fleet(objects: impl IntoIterator<Item = (Key, Value)>) -> Fleet {
    let mut fleet = Fleet::default();
    for plane in [DnsLabel::platform(), DnsLabel::fixed("team")] {
        fleet.graph.apply(Change::synced(&plane));
    }
    for (key, mut object) in objects {
        object["kind"] = key.kind().name().into();
        for (field, value) in [("name", key.name()), ("namespace", key.namespace()), ("uid", key.name())] {
            object["metadata"][field] = value.into();
        }
        let json = object.to_string();
        let change = Change::Present(Any::parse(key.clone(), json.as_bytes()).unwrap());
        fleet.apply(Stored { key, change, json: json.into() });
    }
    fleet
}
