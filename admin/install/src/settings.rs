//! What an installation remembers: `settings.json` in the state folder.

use std::collections::{BTreeMap, BTreeSet};

use berth_bus::{Role, accounts::ADMIN};
use berth_host::{Listen, random_secret};
use berth_model::DnsLabel;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    format: u32,
    pub listen: Listen,
    /// Whether the bus uses TLS even on loopback.
    pub tls: bool,
    pub external_bus: Option<ExternalBus>,
    pub workers: usize,
    pub concurrency: usize,
    /// Of the watchers, the scheduler, the access-granter and the tenancy service.
    pub replicas: usize,
    pub stream_replicas: usize,
    pub planes: BTreeMap<DnsLabel, Hosting>,
    pub groups: BTreeSet<DnsLabel>,
    pub users: BTreeMap<DnsLabel, User>,
    /// By role.
    passwords: BTreeMap<String, String>,
    /// By process.
    pub ports: BTreeMap<String, u16>,
    /// The first purposes are installed once, so that deleting them lasts.
    pub has_defaults: bool,
    /// Set by `berth up --nodes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<NodeSettings>,
}

/// How the workers make clusters with nodes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeSettings {
    pub image: String,
    pub docker_host: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ExternalBus {
    pub url: String,
    /// As PEM.
    pub ca: Option<String>,
}

/// Who runs a plane's servers.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Hosting {
    Own,
    External,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub password: String,
    /// A team's plane and namespace. `admin` has none, and is a user of every plane.
    pub seat: Option<(DnsLabel, DnsLabel)>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            format: FORMAT,
            listen: Listen::default(),
            tls: false,
            external_bus: None,
            workers: 1,
            concurrency: 4,
            replicas: 1,
            stream_replicas: 1,
            planes: [(DnsLabel::platform(), Hosting::Own)].into(),
            groups: [DnsLabel::fixed("default")].into(),
            users: [(DnsLabel::fixed(ADMIN), User { password: random_secret(), seat: None })].into(),
            passwords: BTreeMap::new(),
            ports: BTreeMap::new(),
            has_defaults: false,
            nodes: None,
        }
    }
}

impl Settings {
    pub fn is_understood(&self) -> bool {
        self.format <= FORMAT
    }

    /// Other hosts are served over TLS only.
    pub fn uses_tls(&self) -> bool {
        self.tls || !self.listen.address.is_loopback()
    }

    /// Each role with its password. A new role gets one, and a role that has gone loses its own.
    pub(super) fn roles(&mut self) -> BTreeMap<Role, String> {
        let (watchers, providers) =
            (self.planes.keys().cloned().map(Role::Watcher), self.groups.iter().cloned().map(Role::Provider));
        let roles = watchers.chain(providers).chain([Role::Scheduler, Role::Granter, Role::Tenancy]);
        let roles: BTreeMap<Role, String> = roles
            .map(|role| (role.clone(), self.passwords.remove(&role.to_string()).unwrap_or_else(random_secret)))
            .collect();
        self.passwords = roles.iter().map(|(role, password)| (role.to_string(), password.clone())).collect();
        roles
    }

    /// Takes over another installation's planes, teams and further groups. The admin and the services keep their passwords.
    pub fn take_tenants_from(&mut self, other: &Self) {
        self.users.retain(|name, _| &**name == ADMIN);
        let teams = other.users.iter().filter(|(name, _)| &***name != ADMIN);
        self.users.extend(teams.map(|(name, team)| (name.clone(), team.clone())));
        (self.planes, self.groups) = (other.planes.clone(), other.groups.clone());
        for group in other.groups.iter().filter(|group| &***group != "default") {
            let role = Role::Provider(group.clone());
            self.passwords.insert(role.to_string(), other.password(&role).into());
        }
    }

    /// A role's password; empty if it has none.
    pub fn password(&self, role: &Role) -> &str {
        self.passwords.get(&role.to_string()).map_or("", String::as_str)
    }

    /// The planes whose servers Berth runs.
    pub fn own_planes(&self) -> impl Iterator<Item = &DnsLabel> {
        self.planes.iter().filter(|(_, hosting)| **hosting == Hosting::Own).map(|(plane, _)| plane)
    }

    pub fn users_of(&self, plane: &DnsLabel) -> impl Iterator<Item = &DnsLabel> {
        self.users
            .iter()
            .filter(move |(_, user)| user.seat.as_ref().is_none_or(|(own, _)| own == plane))
            .map(|(name, _)| name)
    }
}
