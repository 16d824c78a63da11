//! The `import` driver, for a cluster that exists already.

use std::{fs, path::Path};

use anyhow::{Context as _, ensure};
use berth_kube::Login;
use berth_model::{
    Key,
    kinds::{Cluster, ImportConfig, ProviderConfig},
};

use super::{Driver, DriverInput, Operation, Progress, Provisioned, Removal};
use crate::options::Options;

const POD_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub(super) struct Import<'a> {
    pub config: &'a ImportConfig,
    pub options: &'a Options,
}

impl Import<'_> {
    fn own_login(&self) -> anyhow::Result<Login> {
        if let Some(file) = &self.options.own_kubeconfig {
            return Login::parse_with_proxy(
                &fs::read(file).with_context(|| format!("cannot read {}", file.display()))?,
            );
        }
        let read = |name| {
            fs::read_to_string(Path::new(POD_ACCOUNT).join(name))
                .context("the worker has no --own-kubeconfig, and is not in a pod")
        };
        Ok(Login {
            server: "https://kubernetes.default.svc".into(),
            ca: Some(read("ca.crt")?),
            token: Some(read("token")?),
            ..Login::default()
        })
    }
}

impl Driver for Import<'_> {
    fn ensure<'a>(&'a self, input: &'a DriverInput) -> Operation<'a, Provisioned> {
        Box::pin(async {
            Ok(Progress::Done(match input.cluster.spec.cluster_configs.first() {
                Some(secret) if !self.config.own_credentials => {
                    Provisioned::new(input.source_login(&secret.name)?, None)
                }
                _ => Provisioned::new(self.own_login()?, self.options.own_server.clone()),
            }))
        })
    }

    fn delete<'a>(&'a self, _: &'a DriverInput) -> Operation<'a, Removal> {
        Box::pin(async { Ok(Progress::Done(Removal::NothingFound)) })
    }

    fn description(&self) -> &'static str {
        "an imported cluster"
    }

    fn source<'a>(&self, cluster: &'a Cluster, _: &'a ProviderConfig) -> anyhow::Result<Option<&'a Key>> {
        let is_own = self.config.own_credentials;
        ensure!(
            is_own || !cluster.spec.cluster_configs.is_empty(),
            "spec.clusterConfigs[0].name must name a Secret, beside the Cluster, with the key kubeconfig"
        );
        Ok((!is_own).then_some(&cluster.key))
    }

    fn is_imported(&self) -> bool {
        true
    }
}
