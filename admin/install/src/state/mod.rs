//! The state folder (`BERTH_DIR`), which holds an installation's settings, credentials and data.
//!
//! ```text
//! settings.json          the options of `berth up`, the planes, the users and the bus' passwords
//! kubeconfig, bus.json   the admin's credentials for the platform plane and for the bus
//! planes/NAME/           the keys and the etcd data of a plane that Berth runs
//! services/ROLE/         one service's credentials
//! users/NAME/            one team's credentials
//! bus/, nats/            the NATS server's configuration, and its data
//! clusters/              the local driver's clusters
//! run/, logs/            the processes' pid files and logs
//! ```

mod folder;
pub(crate) mod location;
mod settings;

pub use folder::StateFolder;
pub use settings::{ExternalBus, Hosting, NodeSettings, Settings, User};
