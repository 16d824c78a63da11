//! The `docker` driver, which runs clusters in containers of Berth's own image. Docker holds all the state, so any
//! worker can continue another's work.
//!
//! | A cluster has | Without nodes | With nodes |
//! |---|---|---|
//! | Containers | `berth-<identity>`, the control plane | The same (also `node-1`), `berth-<identity>-2` and so on |
//! | Volumes | `berth-<identity>` | Also one for each node's `/var`, and one with the nodes' credentials |
//! | A network | None of its own | `berth-<identity>` |
//!
//! The first container makes its own certificates in its volume, and the worker reads the kubeconfig from there.
//! So no credential shows in a container's command or environment.

mod containers;
pub(super) mod engine;
mod errors;
mod hold;
mod images;
mod logs;
pub(crate) mod parameters;
mod readiness;
mod room;
pub(super) mod saved;
mod sleep;
pub(super) mod snapshot;
mod startup;
mod transfer;
pub(super) mod volumes;

use std::collections::BTreeMap;

use berth_host::{container, lifetime, wake_proxy::Remote};
use berth_kube::{Api, Login};
use berth_model::kinds::{DockerConfig, Nodes};
use futures::future::LocalBoxFuture;

pub(super) use startup::published_ports;

use super::{Driver, DriverInput, Operation, Progress, Provisioned, Removal};
use crate::options::Options;

pub(super) struct Containers<'a> {
    pub config: &'a DockerConfig,
    pub options: &'a Options,
}

impl Driver for Containers<'_> {
    fn ensure<'a>(&'a self, input: &'a DriverInput) -> Operation<'a, Provisioned> {
        Box::pin(async { startup::ensure(self.config, self.options, input).await.map_err(errors::with_remedy) })
    }

    fn delete<'a>(&'a self, input: &'a DriverInput) -> Operation<'a, Removal> {
        Box::pin(async { Ok(Progress::Done(Removal::of(engine::destroy(input.identity).await?))) })
    }

    fn missing_data<'a>(&'a self, input: &'a DriverInput) -> LocalBoxFuture<'a, anyhow::Result<Option<String>>> {
        Box::pin(volumes::missing(input.identity, input.cluster))
    }

    fn authenticate<'a>(&'a self, identity: &'a str, configuration: &'a str) -> LocalBoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async {
            engine::upload(&engine::connect().await?, identity, container::AUTHENTICATION, configuration).await
        })
    }

    fn renew<'a>(&'a self, identity: &'a str, login: &'a Login) -> LocalBoxFuture<'a, anyhow::Result<Option<Login>>> {
        Box::pin(async move {
            if !lifetime::is_login_due(login) {
                return Ok(None);
            }
            let Login { ca, certificate, .. } = engine::download_login(&engine::connect().await?, identity).await?;
            Ok(Some(Login { ca, certificate, ..login.clone() }).filter(|new| new != login))
        })
    }

    fn wake_proxy<'a>(&'a self, identity: &'a str) -> LocalBoxFuture<'a, anyhow::Result<Option<Remote>>> {
        let Options { listen, docker_network, .. } = self.options;
        Box::pin(async {
            sleep::wake_proxy(&engine::connect().await?, identity, listen, docker_network.is_some()).await
        })
    }

    fn follows_wake_proxy(&self) -> bool {
        true
    }

    fn logs<'a>(&'a self, input: &'a DriverInput) -> LocalBoxFuture<'a, anyhow::Result<BTreeMap<String, Vec<u8>>>> {
        Box::pin(logs::read(input.identity, input.cluster.nodes().map_or(0, |nodes| nodes.count)))
    }

    fn description(&self) -> &'static str {
        "a control plane in a container, with no nodes: pods are accepted but never run"
    }

    fn check_nodes<'a>(&'a self, api: &'a Api, nodes: Nodes) -> LocalBoxFuture<'a, anyhow::Result<()>> {
        Box::pin(readiness::probe_nodes(api, nodes.count))
    }
}
