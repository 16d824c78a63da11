//! An installation's settings, which are kept as `settings.json` in the state folder.

use std::collections::{BTreeMap, BTreeSet};

use berth_bus::{Role, accounts::ADMIN};
use berth_host::{Listen, PortRange, random_secret};
use berth_model::DnsLabel;
use serde::{Deserialize, Serialize};

/// The file's format version. A file with a higher one was written by a newer release, and is refused.
const FORMAT: u32 = 1;

/// The options that `berth up` remembers, and the planes, groups and users that were added since. It holds passwords.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    format: u32,
    /// Where the bus, the planes and the clusters listen.
    pub listen: Listen,
    /// Whether the bus uses TLS even on loopback.
    pub tls: bool,
    /// The NATS cluster to use instead of starting a server.
    pub external_bus: Option<ExternalBus>,
    /// How many provider workers run.
    pub workers: usize,
    /// How many driver operations each worker runs at once.
    pub concurrency: usize,
    /// How many replicas run of each watcher, the scheduler, the access-granter and the tenancy service.
    pub replicas: usize,
    /// How many NATS servers keep each stream.
    pub stream_replicas: usize,
    /// Every plane, and who runs its servers.
    pub planes: BTreeMap<DnsLabel, Hosting>,
    /// The groups of provider workers.
    pub groups: BTreeSet<DnsLabel>,
    /// The bus users: `admin`, and the teams.
    pub users: BTreeMap<DnsLabel, User>,
    /// The services' bus passwords, by role.
    passwords: BTreeMap<String, String>,
    /// The port that was chosen for each process, by its name, so that it stays the same across restarts.
    pub ports: BTreeMap<String, u16>,
    /// The ports that new `local` and `docker` clusters get. If it is unset, they get any free port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_ports: Option<PortRange>,
    /// Whether the first ProviderConfigs and purposes have been installed. That happens only once, so that they are not
    /// recreated after the admin deletes them.
    pub has_defaults: bool,
    /// Set by `berth up --nodes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<NodeSettings>,
}

/// How the workers make clusters with nodes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeSettings {
    /// The image of the clusters' containers.
    pub image: String,
    /// The Docker engine's address, in the form of `DOCKER_HOST`.
    pub docker_host: String,
}

/// A NATS cluster that Berth does not run.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ExternalBus {
    /// One URL, or several with commas between.
    pub url: String,
    /// Its certificate authority, as PEM.
    pub ca: Option<String>,
}

/// Who runs a plane's servers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Hosting {
    /// Berth runs the plane's servers.
    Own,
    /// Someone else runs them, and the plane was added with a kubeconfig.
    External,
}

/// A bus user.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct User {
    /// The password for the bus.
    pub password: String,
    /// A team's plane and namespace. `admin` has none, and is a user of every plane.
    #[serde(rename = "seat")]
    pub scope: Option<(DnsLabel, DnsLabel)>,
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
            users: [(DnsLabel::fixed(ADMIN), User { password: random_secret(), scope: None })].into(),
            passwords: BTreeMap::new(),
            ports: BTreeMap::new(),
            cluster_ports: None,
            has_defaults: false,
            nodes: None,
        }
    }
}

impl Settings {
    /// Whether this release can read the file's format.
    pub fn is_understood(&self) -> bool {
        self.format <= FORMAT
    }

    /// Whether the bus uses TLS. It always does if other hosts can reach it.
    pub fn uses_tls(&self) -> bool {
        self.tls || !self.listen.address.is_loopback()
    }

    /// Brings the services' passwords in line with the planes and groups, and returns them. A new role gets a random
    /// password. A removed role's password is forgotten, so that adding the role again does not revive its old bus
    /// context.
    pub(crate) fn assign_passwords(&mut self) -> BTreeMap<Role, String> {
        let (watchers, providers) =
            (self.planes.keys().cloned().map(Role::Watcher), self.groups.iter().cloned().map(Role::Provider));
        let roles = watchers.chain(providers).chain([Role::Scheduler, Role::Granter, Role::Tenancy]);
        let roles: BTreeMap<Role, String> = roles
            .map(|role| (role.clone(), self.passwords.remove(&role.to_string()).unwrap_or_else(random_secret)))
            .collect();
        self.passwords = roles.iter().map(|(role, password)| (role.to_string(), password.clone())).collect();
        roles
    }

    /// Replaces the planes, teams and worker groups with another installation's, when its backup is restored under
    /// Compose. The admin and the services keep their passwords, which running containers still use.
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

    /// The bus users who may publish to a plane: its teams, and `admin`.
    pub fn users_of(&self, plane: &DnsLabel) -> impl Iterator<Item = &DnsLabel> {
        self.users
            .iter()
            .filter(move |(_, user)| user.scope.as_ref().is_none_or(|(team_plane, _)| team_plane == plane))
            .map(|(name, _)| name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn team(plane: &'static str) -> User {
        User { password: "secret".into(), scope: Some((DnsLabel::fixed(plane), DnsLabel::fixed("shop"))) }
    }

    #[test]
    fn a_stored_file_keeps_its_meaning_and_a_newer_format_is_refused() {
        let stored = r#"{
            "format": 1, "streamReplicas": 3, "planes": {"platform": "own", "edge": "external"},
            "users": {"shop": {"password": "secret", "seat": ["edge", "shop"]}}, "passwords": {"scheduler": "kept"}
        }"#;
        let settings: Settings = serde_json::from_str(stored).unwrap();
        assert!(settings.is_understood() && settings.users[&DnsLabel::fixed("shop")] == team("edge"));
        assert_eq!((settings.stream_replicas, settings.workers, settings.password(&Role::Scheduler)), (3, 1, "kept"));
        assert!(settings.own_planes().eq([&DnsLabel::platform()]));
        assert!(!serde_json::from_str::<Settings>(r#"{"format": 2}"#).unwrap().is_understood());
    }

    #[test]
    fn a_group_that_is_removed_and_added_again_gets_a_new_password() {
        let (mut settings, edge) = (Settings::default(), DnsLabel::fixed("edge"));
        settings.groups.insert(edge.clone());
        let first = settings.assign_passwords();
        settings.groups.remove(&edge);
        settings.assign_passwords();
        settings.groups.insert(edge.clone());
        let (second, role) = (settings.assign_passwords(), Role::Provider(edge));
        assert_ne!(first[&role], second[&role]);
        assert_eq!(first[&Role::Scheduler], second[&Role::Scheduler]);
    }

    #[test]
    fn a_team_is_a_user_of_its_own_plane_only() {
        let mut settings = Settings::default();
        settings.users.insert(DnsLabel::fixed("shop"), team("edge"));
        let users = |plane| settings.users_of(&DnsLabel::fixed(plane)).map(DnsLabel::to_string).collect::<Vec<_>>();
        assert_eq!(users("edge"), ["admin", "shop"]);
        assert_eq!(users("platform"), ["admin"]);
    }
}
