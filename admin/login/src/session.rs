//! A login as it is kept between commands.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail};
use berth_host::files;
use berth_kube::{Api, Login, token_expiry};
use chrono::{TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::{
    issuer::{Issuer, Tokens},
    pipeline::PipelineToken,
};

/// A token with less time left than this is replaced, so that it does not expire in the middle of a call.
const MARGIN: TimeDelta = TimeDelta::seconds(30);

/// Where tokens come from.
#[derive(Serialize, Deserialize)]
pub struct Session(Source);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Source {
    Person { issuer: Issuer, tokens: Tokens },
    Pipeline(PipelineToken),
}

impl Session {
    /// Logs a person in with their browser, which is redirected to this port on loopback, or to a free one if it is 0.
    pub async fn with_browser(issuer: Issuer, port: u16) -> anyhow::Result<Self> {
        Ok(Self(Source::Person { tokens: issuer.log_in_with_browser(port).await?, issuer }))
    }

    /// Logs a person in with a code that they enter on another device.
    pub async fn with_device_code(issuer: Issuer) -> anyhow::Result<Self> {
        Ok(Self(Source::Person { tokens: issuer.log_in_on_another_device().await?, issuer }))
    }

    /// Uses a pipeline's own token.
    pub fn of_pipeline(token: PipelineToken) -> Self {
        Self(Source::Pipeline(token))
    }

    async fn token(&mut self) -> anyhow::Result<String> {
        let (issuer, tokens) = match &mut self.0 {
            Source::Pipeline(token) => return token.read().await,
            Source::Person { issuer, tokens } => (issuer, tokens),
        };
        let left = token_expiry(&tokens.id_token).unwrap_or_default() - Utc::now();
        if left < MARGIN {
            match issuer.refresh(tokens).await {
                Ok(new) => *tokens = new,
                Err(error) if left <= TimeDelta::zero() => {
                    return Err(error.context("your login has expired. Run `berth login`"));
                }
                Err(_) => {}
            }
        }
        Ok(tokens.id_token.clone())
    }

    /// The user name that a plane authenticates this login as. If the plane refuses the token, the error says why.
    pub async fn user_at(&mut self, plane: &Login) -> anyhow::Result<String> {
        let login = plane.with_token(self.token().await?);
        match Api::new(&login).await?.user().await {
            Err(error) if error.code() == Some(401) => {
                bail!(
                    "the plane refuses the token: {}",
                    login.why_refused().await.unwrap_or("it does not trust its issuer".into())
                )
            }
            user => Ok(user?),
        }
    }
}

/// The folder `login` in the state folder.
pub struct Folder(PathBuf);

impl Folder {
    /// The login folder within this state folder.
    pub fn within(state: &Path) -> Self {
        Self(state.join("login"))
    }

    /// The kubeconfig, which exists as long as someone is logged in.
    pub fn kubeconfig(&self) -> PathBuf {
        self.0.join("kubeconfig")
    }

    fn session(&self) -> PathBuf {
        self.0.join("session.json")
    }

    /// Saves a login.
    pub fn save(&self, session: &Session, kubeconfig: &str) -> anyhow::Result<()> {
        files::write(&self.0.join(".gitignore"), "*\n")?;
        files::write_json(&self.session(), session)?;
        files::write(&self.kubeconfig(), kubeconfig).map(drop)
    }

    /// Returns a token that has not expired, and refreshes it first if necessary.
    pub async fn token(&self) -> anyhow::Result<String> {
        // Many issuers accept each refresh token only once, so two commands must not refresh at the same time.
        let lock = File::open(&self.0).context("nobody is logged in. Run `berth login`")?;
        lock.lock()?;
        let mut session: Session =
            files::read_json(&self.session())?.context("nobody is logged in. Run `berth login`")?;
        let token = session.token().await?;
        files::write_json(&self.session(), &session)?;
        Ok(token)
    }

    /// Forgets the login. Returns whether there was one.
    pub fn remove(&self) -> anyhow::Result<bool> {
        let existed = self.kubeconfig().exists();
        files::remove(&self.0).map(|()| existed)
    }
}
