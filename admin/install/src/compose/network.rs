//! The containers' addresses on Compose's network.

use crate::plane::views;

/// The platform plane's host name, which is also the name of its service in `docker-compose.yml`.
pub const PLANE_HOST: &str = "plane";

/// Where the platform plane's API server reaches the views service, which is Berth's aggregated API server.
pub fn views_address() -> views::Address {
    views::Address { host: views::NAME.into(), port: views::PORT }
}
