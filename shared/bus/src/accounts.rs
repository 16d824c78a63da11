//! The NATS accounts and permissions that keep users and services apart.
//!
//! Services share one account, each role with only its own subjects. Each bus user has an account of their own:
//! within one account, a user could name a `state` subject as a reply address and have JetStream overwrite it.

use std::collections::BTreeMap;

use berth_model::{DnsLabel, json::to_value};
use serde_json::Value;

use crate::{
    Role,
    server_config::{Account, Export, Import, Permissions, SharedSubject, Subjects, User},
    subjects::{self, APPLY_CONSUMER, AUDIT_STREAM, JOURNAL_STREAM, RESULT_STREAM, STATE_STREAM},
};

/// The server's `max_payload`. It is above the limit for an event, so that an oversized event gets a result that says
/// so. Above `max_payload`, NATS just closes the connection.
pub const MAX_PAYLOAD: usize = 8 << 20;
/// The `server_name` of a NATS server that Berth runs itself. That server is never clustered, so all clients are
/// connected to the same process.
pub const OWN_SERVER: &str = "berth-standalone";
/// The bus user who may also read the state stream and the audit log, and add an operator's actions to that log.
pub const ADMIN: &str = "admin";
/// The subject prefix under which `admin`'s account imports the read-only calls of the JetStream API.
pub const READ_API_PREFIX: &str = "berth.js";
const SERVICES: &str = "BERTH";

/// The `accounts` block of a NATS server's configuration, from each role's and each user's password.
pub fn accounts(roles: &BTreeMap<Role, String>, users: &BTreeMap<DnsLabel, String>) -> Value {
    let names: Vec<&DnsLabel> = users.keys().collect();
    let (mut accounts, mut exports) = (BTreeMap::new(), Vec::new());
    for (user, password) in users {
        let (account, mut imports) = (format!("user-{user}"), Vec::new());
        for shared in shared_with(user) {
            let to = shared.subject().strip_prefix("$JS.API").map(|call| format!("{READ_API_PREFIX}{call}"));
            imports.push(Import { source: shared.exported_by(SERVICES), to });
            exports.push(Export { subject: shared, accounts: vec![account.clone()] });
        }
        let users = vec![User { user: user.to_string(), password: password.clone(), permissions: None }];
        accounts.insert(account, Account { users, imports: Some(imports), ..Account::default() });
    }
    let login = |(role, password): (&Role, &String)| User {
        user: role.user(),
        password: password.clone(),
        permissions: Some(permissions(role, &names)),
    };
    let users = roles.iter().map(login).collect();
    accounts
        .insert(SERVICES.into(), Account { jetstream: Some("enabled"), users, imports: None, exports: Some(exports) });
    to_value(accounts)
}

/// The subjects that the services' account exports to one user's account.
fn shared_with(user: &DnsLabel) -> Vec<SharedSubject<String>> {
    let mut shared = vec![
        SharedSubject::Service(subjects::apply("*", user)),
        SharedSubject::Service(subjects::fetch("*", user)),
        SharedSubject::Stream(subjects::result("*", user)),
        SharedSubject::Stream(subjects::change("*", user)),
    ];
    if &**user == ADMIN {
        shared.extend([
            SharedSubject::Stream(subjects::ALL_STATE.into()),
            SharedSubject::Stream(subjects::ALL_AUDIT.into()),
        ]);
        shared.push(SharedSubject::Service(subjects::admin_audit("*")));
        shared.push(SharedSubject::Stream(subjects::ALL_PRESENCE.into()));
        // `admin` may not create consumers: a consumer can deliver to any subject, which would let it write to a
        // stream.
        for stream in [STATE_STREAM, AUDIT_STREAM, JOURNAL_STREAM] {
            shared.extend(
                ["INFO", "MSG.GET"].map(|call| SharedSubject::Service(format!("$JS.API.STREAM.{call}.{stream}"))),
            );
        }
    }
    shared
}

/// The subjects on which a stream's messages are acknowledged. With the feature `js_ack_fc_v2`, NATS puts the domain
/// and a hash of the account before the stream's name.
///
/// The second pattern requires all eleven tokens of that longer form. With fewer, it would also match the
/// acknowledgements of other streams in the shorter form, which has nine tokens.
fn acknowledgements(stream: &str) -> [String; 2] {
    [format!("$JS.ACK.{stream}.>"), format!("$JS.ACK.*.*.{stream}.*.*.*.*.*.>")]
}

/// The subjects on which a consumer answers flow control, in the same two forms.
fn flow_control(stream: &str) -> [String; 2] {
    [format!("$JS.FC.{stream}.>"), format!("$JS.FC.*.*.{stream}.*.>")]
}

/// The subjects on which a role may publish and subscribe. Everything else is denied.
fn permissions(role: &Role, users: &[&DnsLabel]) -> Permissions {
    let mut publish = vec![subjects::presence(role), format!("$JS.API.CONSUMER.CREATE.{STATE_STREAM}.*")];
    publish.extend(flow_control(STATE_STREAM));
    let mut subscribe = vec![subjects::presence(role), format!("{}.>", role.inbox_prefix())];
    // The scheduler receives every role's heartbeats, so that it can report the clusters whose workers have stopped.
    subscribe.extend((*role == Role::Scheduler).then(|| subjects::ALL_PRESENCE.into()));
    let Role::Watcher(plane) = role else {
        publish.extend([subjects::call("*", &role.to_string()), subjects::audit(role, "*")]);
        return Permissions::allow(publish, subscribe);
    };
    subscribe.extend([subjects::call(plane, "*"), subjects::fetch(plane, "*")]);
    publish.extend([
        subjects::plane_state(plane),
        subjects::result(plane, "*"),
        subjects::change(plane, "*"),
        subjects::journal(plane),
        subjects::ALL_AUDIT.into(),
        format!("$JS.API.STREAM.PURGE.{STATE_STREAM}"),
    ]);
    publish
        .extend([STATE_STREAM, RESULT_STREAM, JOURNAL_STREAM].map(|stream| format!("$JS.API.STREAM.MSG.GET.{stream}")));
    let mut own_streams: Vec<String> = users.iter().map(|user| subjects::apply_stream(plane, user)).collect();
    for stream in &own_streams {
        publish.extend(
            ["CREATE", "INFO", "MSG.NEXT"].map(|call| format!("$JS.API.CONSUMER.{call}.{stream}.{APPLY_CONSUMER}")),
        );
        publish.extend(acknowledgements(stream));
        publish.push(format!("$JS.API.STREAM.DELETE.{stream}"));
    }
    // Only the platform plane's watcher may publish an operator's audit entries. It needs that to restore a lost audit
    // log from the archive.
    let mut denied = Vec::new();
    if plane.is_platform() {
        own_streams.extend([STATE_STREAM, RESULT_STREAM, AUDIT_STREAM, JOURNAL_STREAM].map(String::from));
        publish.extend(["INFO", "MSG.GET"].map(|call| format!("$JS.API.STREAM.{call}.{AUDIT_STREAM}")));
        publish.extend([subjects::ARCHIVED, subjects::ALL_INBOXES].map(String::from));
        // The platform plane's watcher deletes and recreates the state stream to change a setting that NATS cannot
        // update in place.
        publish.extend(["INFO", "DELETE"].map(|call| format!("$JS.API.STREAM.{call}.{STATE_STREAM}")));
    } else {
        denied.push(subjects::admin_audit("*"));
    }
    publish.extend(
        own_streams
            .iter()
            .flat_map(|stream| ["CREATE", "UPDATE"].map(|call| format!("$JS.API.STREAM.{call}.{stream}"))),
    );
    Permissions {
        publish: Subjects { allow: publish, deny: Some(denied) },
        subscribe: Subjects { allow: subscribe, deny: None },
        allow_responses: true,
    }
}
