//! The real Compose file and the real Dockerfile.

mod lifecycle;
mod project;
mod quickstart;
mod tenants;
