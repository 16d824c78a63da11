//! Writes the NATS server's configuration, and a bus context for each service and user.

use std::net::IpAddr;

use berth_bus::{Bus, Context, Role, accounts, server_health};
use berth_host::{Authority, files, free_port, random_secret};

use crate::state::{Settings, StateFolder};

/// The configuration's path, relative to the state folder, which is the server's working directory.
pub const CONFIG: &str = "bus/nats.conf";
/// The name of the server's process.
pub const SERVER: &str = "nats";
/// The bus context for the server's health checks.
const HEALTH_CONTEXT: &str = "bus/health.json";

/// Where the bus listens and how it is reached.
pub struct Addresses {
    /// The address and port that the server binds.
    pub bind: (IpAddr, u16),
    /// The URL for the services on the same host, or on the same Compose network.
    pub inside: String,
    /// The URL in the admin's `bus.json`.
    pub admin: String,
    /// The URL for teams, and for worker groups on other hosts.
    pub outside: String,
}

impl Addresses {
    /// The addresses of an installation on this host. A free port is chosen the first time, and kept in the settings.
    pub fn of(settings: &mut Settings) -> anyhow::Result<Self> {
        let address = settings.listen.address;
        let port = settings.ports.get(SERVER).map_or_else(|| free_port(address), |port| Ok(*port))?;
        settings.ports.insert(SERVER.into(), port);
        let scheme = if settings.uses_tls() { "tls" } else { "nats" };
        let url =
            |host: String| settings.external_bus.as_ref().map_or(format!("{scheme}://{host}"), |bus| bus.url.clone());
        let inside = url(settings.listen.local(port));
        Ok(Self { bind: (address, port), admin: inside.clone(), inside, outside: url(settings.listen.public(port)) })
    }
}

/// Whether Berth runs the bus itself, over TLS.
pub fn has_certificate(settings: &Settings) -> bool {
    settings.uses_tls() && settings.external_bus.is_none()
}

/// Writes the server's certificate if it is missing, due for renewal, or for other host names. Returns whether it did.
pub fn renew(state: &StateFolder, settings: &Settings) -> anyhow::Result<bool> {
    let folder = state.path.join("bus");
    Authority::open(&folder.join("ca.json"))?.renewed_server(&settings.listen.names())?.keep(&folder.join("server"))
}

/// Saves the settings, and writes the server's files and all bus contexts. Returns whether the server's files have
/// changed, in which case it needs a restart.
pub fn configure(state: &StateFolder, settings: &mut Settings, addresses: &Addresses) -> anyhow::Result<bool> {
    configure_roles(state, settings, addresses, |_| true)
}

/// Like [`configure`], but writes the contexts of only the chosen services.
pub fn configure_roles(
    state: &StateFolder,
    settings: &mut Settings,
    addresses: &Addresses,
    is_chosen: impl Fn(&Role) -> bool,
) -> anyhow::Result<bool> {
    let (roles, folder) = (settings.assign_passwords(), state.path.join("bus"));
    state.save(settings)?;
    let mut ca_pem = settings.external_bus.as_ref().and_then(|bus| bus.ca.clone()).unwrap_or_default();
    let is_renewed = has_certificate(settings) && renew(state, settings)?;
    if has_certificate(settings) {
        ca_pem = Authority::open(&folder.join("ca.json"))?.certificate;
    }
    let mut common = Context { ca_pem, ..Context::default() };
    if !common.ca_pem.is_empty() {
        files::write(&folder.join("ca.crt"), &common.ca_pem)?;
        common.ca = folder.join("ca.crt").to_string_lossy().into();
    }

    for (role, password) in roles.iter().filter(|(role, _)| is_chosen(role)) {
        // Workers of any group but `default` may run on other hosts, so they get the bus' outside URL.
        let is_elsewhere = matches!(role, Role::Provider(group) if &**group != "default");
        let url = if is_elsewhere { &addresses.outside } else { &addresses.inside };
        let context = Context {
            url: url.clone(),
            user: role.user(),
            password: password.clone(),
            inbox_prefix: role.inbox_prefix(),
            ..common.clone()
        };
        files::write_json(&state.role_folder(role).join("bus.json"), &context)?;
    }
    for (name, user) in &settings.users {
        let context = Context {
            url: addresses.admin.clone(),
            user: name.to_string(),
            password: user.password.clone(),
            ..common.clone()
        };
        match &user.scope {
            None => files::write_json(&state.bus_context(), &context)?,
            Some((plane, namespace)) => {
                let context = Context {
                    url: addresses.outside.clone(),
                    plane: plane.to_string(),
                    namespace: namespace.to_string(),
                    ..context
                };
                files::write_json(&state.user_folder(name).join("bus.json"), &context)?
            }
        };
    }
    let users = settings.users.iter().map(|(name, user)| (name.clone(), user.password.clone())).collect();
    let mut accounts = accounts::accounts(&roles, &users);
    // Add the system account for health checks only to a server that Berth runs. An external bus already has a system
    // account, and Berth does not restart it.
    if settings.external_bus.is_none() {
        let file = state.path.join(HEALTH_CONTEXT);
        let password = Context::read(&file).map_or_else(|_| random_secret(), |old| old.password);
        accounts[server_health::ACCOUNT] = server_health::account(&password);
        let (url, user) = (addresses.inside.clone(), server_health::USER.into());
        files::write_json(&file, &Context { url, user, password, ..common })?;
    }
    let accounts = format!("accounts: {accounts:#}\n");
    // `|` and not `||`, so that both files are always written.
    Ok(is_renewed
        | files::write(&folder.join("accounts.conf"), accounts)?
        | files::write(&state.path.join(CONFIG), server_config(settings, addresses)?)?)
}

/// Connects to a server that Berth runs, as the user that may call [`Bus::storage_error`].
pub async fn as_health_user(state: &StateFolder) -> anyhow::Result<Bus> {
    Bus::connect(&Context::read(&state.path.join(HEALTH_CONTEXT))?).await
}

/// The text of `nats.conf`. Strings are quoted as JSON, which NATS' format accepts.
///
/// Without `max_file_store`, NATS limits its storage to a share of the disk space that is free when it starts. If it
/// started on a nearly full disk, it would refuse to create the streams until its next restart.
fn server_config(settings: &Settings, addresses: &Addresses) -> anyhow::Result<String> {
    let mut config = format!(
        "server_name: {}\nhost: {}\nport: {}\nmax_payload: {}\njetstream {{\n  store_dir: nats\n  sync_interval: always\n  max_file_store: 1T\n}}\ninclude accounts.conf\n",
        accounts::OWN_SERVER,
        serde_json::to_string(&addresses.bind.0)?,
        addresses.bind.1,
        accounts::MAX_PAYLOAD,
    );
    if has_certificate(settings) {
        // The certificate's names go into a comment, so that a change to them changes the file and restarts the server.
        let names = serde_json::to_string(&settings.listen.names())?;
        config += &format!("# for {names}\ntls {{\n  cert_file: bus/server.crt\n  key_file: bus/server.key\n}}\n");
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use berth_host::Listen;
    use berth_model::DnsLabel;

    use super::*;
    use crate::state::User;

    /// Settings whose port is chosen already, so that no test binds one.
    fn settings() -> Settings {
        let mut settings = Settings::default();
        settings.ports.insert(SERVER.into(), 4222);
        settings
    }

    fn write(state: &StateFolder, settings: &mut Settings) -> bool {
        let addresses = Addresses::of(settings).unwrap();
        configure(state, settings, &addresses).unwrap()
    }

    #[test]
    fn the_server_needs_a_restart_only_when_its_accounts_change() {
        let folder = tempfile::tempdir().unwrap();
        let (state, mut settings) = (StateFolder { path: folder.path().into() }, settings());
        assert!(write(&state, &mut settings));
        settings.workers += 1;
        assert!(!write(&state, &mut settings));
        settings.groups.insert(DnsLabel::fixed("edge"));
        assert!(write(&state, &mut settings));
    }

    #[test]
    fn a_team_on_another_host_gets_the_advertised_name_and_tls() {
        let folder = tempfile::tempdir().unwrap();
        let (state, mut settings, team) =
            (StateFolder { path: folder.path().into() }, settings(), DnsLabel::fixed("shop"));
        settings.listen = Listen { address: Ipv4Addr::UNSPECIFIED.into(), advertise: Some("berth.test".into()) };
        let user = User { password: "secret".into(), scope: Some((DnsLabel::platform(), team.clone())) };
        settings.users.insert(team.clone(), user);
        write(&state, &mut settings);

        let context = Context::read(&state.user_folder(&team).join("bus.json")).unwrap();
        assert_eq!([&context.url, &context.plane, &context.namespace], ["tls://berth.test:4222", "platform", "shop"]);
        assert!(context.ca_pem.contains("BEGIN CERTIFICATE"));
        assert_eq!(Context::read(&state.bus_context()).unwrap().url, "tls://127.0.0.1:4222");
        let config = std::fs::read_to_string(state.path.join(CONFIG)).unwrap();
        assert!(config.contains("\nhost: \"0.0.0.0\"\nport: 4222\n") && config.contains("\ntls {"), "{config}");
    }
}
