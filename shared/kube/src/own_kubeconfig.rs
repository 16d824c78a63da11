//! Reads the caller's own kubeconfigs, which may refer to files and run exec plugins. Never pass these functions a
//! kubeconfig that comes from another user.

use std::{ffi::OsStr, path::Path};

use anyhow::{Context as _, ensure};
use berth_model::Time;
use data_encoding::{BASE64, BASE64URL_NOPAD};
use kube::config::Kubeconfig;
use secrecy::ExposeSecret;
use serde::Deserialize;

use crate::{
    Api, Login,
    connector::{data_or_file, proxy_from_environment},
    login::{current_context, deserialize},
};

/// Reads a kubeconfig file. If `path` is a list of files, it merges those that exist, as kubectl does with KUBECONFIG.
pub(crate) fn read(path: &Path) -> anyhow::Result<Kubeconfig> {
    let files: Vec<_> = std::env::split_paths(OsStr::new(path)).filter(|file| file.exists()).collect();
    if path.exists() || files.is_empty() {
        return Ok(Kubeconfig::read_from(path)?);
    }
    files.iter().try_fold(Kubeconfig::default(), |merged, file| Ok(merged.merge(Kubeconfig::read_from(file)?)?))
}

/// The proxy for the current context's server: its `proxy-url`, or else the environment's.
pub(crate) fn proxy(kubeconfig: &Kubeconfig) -> Option<String> {
    let (_, cluster, _) = current_context(kubeconfig.clone()).ok()?;
    cluster.proxy_url.filter(|url| !url.is_empty()).or_else(|| proxy_from_environment(&cluster.server?))
}

/// A kubeconfig whose references to certificate, key and token files have been replaced with their contents.
pub enum Resolved {
    /// It has a static credential, which can be stored and used later: a client certificate, or a token with no expiry.
    Lasting(Login),
    /// Its token expires, or its credential comes from an exec plugin or an auth provider. The credential cannot be
    /// stored, so only a connected client is returned.
    Fleeting(Api),
}

impl Resolved {
    /// Reads the named context, or else the current one. Relative paths are resolved against `folder`.
    pub async fn read(kubeconfig: &[u8], folder: &Path, context: Option<&str>) -> anyhow::Result<Self> {
        let mut config = deserialize(kubeconfig)?;
        config.current_context = context.map(Into::into).or(config.current_context);
        let proxy = proxy(&config);
        let (context, mut cluster, mut user) = current_context(config)?;
        ensure!(
            user.impersonate.as_ref().is_none_or(String::is_empty),
            "the kubeconfig's user impersonates another, which Berth does not support"
        );
        let absolute = |file: String| (!file.is_empty()).then(|| folder.join(file).to_string_lossy().into_owned());
        let inline = |data: Option<&str>, file: Option<String>| match data.filter(|data| !data.is_empty()) {
            Some(data) => anyhow::Ok(Some(data.to_owned())),
            None => Ok(data_or_file(None, file.and_then(absolute))?.map(|bytes| BASE64.encode(&bytes))),
        };
        cluster.certificate_authority_data =
            inline(cluster.certificate_authority_data.as_deref(), cluster.certificate_authority.take())?;
        user.client_certificate_data = inline(user.client_certificate_data.as_deref(), user.client_certificate.take())?;
        user.client_key_data =
            inline(user.client_key_data.as_ref().map(ExposeSecret::expose_secret), user.client_key.take())?
                .map(Into::into);
        if let Some(file) = user.token_file.take().and_then(absolute) {
            user.token =
                Some(std::fs::read_to_string(&file).with_context(|| format!("cannot read {file}"))?.trim().into());
        }
        let login = Login { proxy, ..Login::of(context, cluster, &user)? };
        if user.exec.is_none()
            && user.auth_provider.is_none()
            && login.token.as_deref().and_then(token_expiry).is_none()
        {
            ensure!(
                login.certificate.is_some() || login.token.is_some(),
                "the kubeconfig's user has neither a token nor a certificate with its key"
            );
            return Ok(Self::Lasting(login));
        }
        // As in kubectl, a plugin with a slash in its name is found from the kubeconfig's folder, and any other on
        // PATH.
        if let Some(exec) = &mut user.exec {
            exec.command = exec
                .command
                .take()
                .and_then(|command| if command.contains('/') { absolute(command) } else { Some(command) });
        }
        let mut config = login.kubeconfig("cluster", "user");
        config.auth_infos[0].auth_info = Some(user);
        Ok(Self::Fleeting(Api::from_kubeconfig(config, login.proxy).await?))
    }
}

/// When a JWT expires; `None` if the token is not one, or has no expiry. Its signature is not checked.
pub fn token_expiry(token: &str) -> Option<Time> {
    #[derive(Deserialize)]
    struct Claims {
        exp: f64,
    }
    let claims = BASE64URL_NOPAD.decode(token.split('.').nth(1)?.as_bytes()).ok()?;
    Time::from_timestamp_secs(serde_json::from_slice::<Claims>(&claims).ok()?.exp as i64)
}
