//! The token that a CI system gives each job. It is read again whenever one is needed, and never stored.

use std::path::PathBuf;

use anyhow::{Context as _, ensure};
use serde::{Deserialize, Serialize};

/// Where a pipeline's token is.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PipelineToken {
    /// In a file.
    File(PathBuf),
    /// In an environment variable, as in GitLab.
    Variable(String),
    /// At GitHub Actions' token service, which is asked for this audience.
    GitHub(String),
}

impl PipelineToken {
    pub(crate) async fn read(&self) -> anyhow::Result<String> {
        let token = match self {
            Self::File(file) => {
                std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?
            }
            Self::Variable(name) => {
                std::env::var(name).with_context(|| format!("the variable {name} holds no token"))?
            }
            Self::GitHub(audience) => from_github(audience).await?,
        };
        Ok(token.trim().into())
    }
}

async fn from_github(audience: &str) -> anyhow::Result<String> {
    #[derive(Deserialize)]
    struct Answer {
        value: String,
    }
    let variable = |name| {
        std::env::var(name)
            .with_context(|| format!("{name} is not set. Give the job `permissions: {{id-token: write}}`"))
    };
    let mut url = openidconnect::url::Url::parse(&variable("ACTIONS_ID_TOKEN_REQUEST_URL")?)?;
    url.query_pairs_mut().append_pair("audience", audience);
    let request = http::Request::get(url.as_str())
        .header("Authorization", format!("Bearer {}", variable("ACTIONS_ID_TOKEN_REQUEST_TOKEN")?));
    let response = berth_kube::web::send(request.header("User-Agent", "berth").body(vec![])?, None).await?;
    ensure!(response.status().is_success(), "GitHub refuses the job a token: {}", response.status());
    Ok(serde_json::from_slice::<Answer>(response.body()).context("GitHub's answer holds no token")?.value)
}
