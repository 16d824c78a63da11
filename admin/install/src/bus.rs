//! The bus' configuration, and a context for each role and user.

use std::net::IpAddr;

use berth_bus::{Context, Role, accounts};
use berth_host::{Authority, files, free_port};
use serde_json::json;

use super::{Home, Settings};

/// The configuration's path within the state folder, in which the server runs.
pub const CONFIG: &str = "bus/nats.conf";
/// The name of the server's process.
pub const SERVER: &str = "nats";

/// Where the bus listens and how it is reached.
pub struct Addresses {
    pub bind: (IpAddr, u16),
    /// For the services beside it.
    pub inside: String,
    /// For the state folder's own `bus.json`.
    pub admin: String,
    /// For teams, and for workers elsewhere.
    pub outside: String,
}

impl Addresses {
    /// Those of an installation on this host. The port is chosen once.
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

/// Writes the server's certificate if it is missing, due or for other names. Returns whether it did.
pub fn renew(home: &Home, settings: &Settings) -> anyhow::Result<bool> {
    let folder = home.folder.join("bus");
    Authority::open(&folder.join("ca.json"))?.renewed_server(&settings.listen.names())?.keep(&folder.join("server"))
}

/// Saves the settings, and writes all that follows from them for the bus. Returns whether the server's files changed.
pub fn configure(home: &Home, settings: &mut Settings, addresses: &Addresses) -> anyhow::Result<bool> {
    configure_roles(home, settings, addresses, |_| true)
}

/// Like [`configure`], but only the chosen roles' contexts are written.
pub fn configure_roles(
    home: &Home,
    settings: &mut Settings,
    addresses: &Addresses,
    is_chosen: impl Fn(&Role) -> bool,
) -> anyhow::Result<bool> {
    let (roles, folder) = (settings.roles(), home.folder.join("bus"));
    home.save(settings)?;
    let mut config = format!(
        "host: {}\nport: {}\nmax_payload: {}\njetstream {{\n  store_dir: nats\n  sync_interval: always\n}}\ninclude accounts.conf\n",
        json!(addresses.bind.0),
        addresses.bind.1,
        accounts::MAX_PAYLOAD,
    );
    let mut ca_pem = settings.external_bus.as_ref().and_then(|bus| bus.ca.clone()).unwrap_or_default();
    let is_renewed = has_certificate(settings) && renew(home, settings)?;
    if has_certificate(settings) {
        let (authority, names) = (Authority::open(&folder.join("ca.json"))?, settings.listen.names());
        // The names are in the configuration so that a change to them restarts the server.
        config +=
            &format!("# for {}\ntls {{\n  cert_file: bus/server.crt\n  key_file: bus/server.key\n}}\n", json!(names));
        ca_pem = authority.certificate;
    }
    let mut common = Context { ca_pem, ..Context::default() };
    if !common.ca_pem.is_empty() {
        files::write(&folder.join("ca.crt"), &common.ca_pem)?;
        common.ca = folder.join("ca.crt").to_string_lossy().into();
    }

    for (role, password) in roles.iter().filter(|(role, _)| is_chosen(role)) {
        let is_elsewhere = matches!(role, Role::Provider(group) if &**group != "default");
        let url = if is_elsewhere { &addresses.outside } else { &addresses.inside };
        let context = Context {
            url: url.clone(),
            user: role.user(),
            password: password.clone(),
            inbox_prefix: role.inbox_prefix(),
            ..common.clone()
        };
        files::write_json(&home.role_folder(role).join("bus.json"), &context)?;
    }
    for (name, user) in &settings.users {
        let context = Context {
            url: addresses.admin.clone(),
            user: name.to_string(),
            password: user.password.clone(),
            ..common.clone()
        };
        match &user.seat {
            None => files::write_json(&home.bus_context(), &context)?,
            Some((plane, namespace)) => {
                let context = Context {
                    url: addresses.outside.clone(),
                    plane: plane.to_string(),
                    namespace: namespace.to_string(),
                    ..context
                };
                files::write_json(&home.user_folder(name).join("bus.json"), &context)?
            }
        };
    }
    let users = settings.users.iter().map(|(name, user)| (name.clone(), user.password.clone())).collect();
    let accounts = format!("accounts: {:#}\n", accounts::accounts(&roles, &users));
    Ok(is_renewed
        | files::write(&folder.join("accounts.conf"), accounts)?
        | files::write(&home.folder.join(CONFIG), config)?)
}
