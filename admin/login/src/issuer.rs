//! Gets an ID token from an issuer.

use std::{io, net::Ipv4Addr, process::Stdio, time::Duration};

use anyhow::{Context as _, bail};
use berth_kube::{Api, Login};
use berth_model::well_known;
use k8s_openapi::api::core::v1::ConfigMap;
use openidconnect::{
    AdditionalProviderMetadata, AsyncHttpClient, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    DeviceAuthorizationUrl, EndpointMaybeSet, EndpointNotSet, EndpointSet, HttpRequest, IssuerUrl, Nonce,
    OAuth2TokenResponse, PkceCodeChallenge, ProviderMetadata, RedirectUrl, RefreshToken, Scope, TokenResponse, core::*,
};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

use crate::callback;

/// How long a person has to log in.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(600);
/// The scopes that are requested if the issuer supports them. `offline_access` asks for a refresh token.
const USUAL_SCOPES: [&str; 4] = ["email", "profile", "groups", "offline_access"];

#[derive(Clone, Debug, Serialize, Deserialize)]
struct DeviceEndpoint {
    device_authorization_endpoint: Option<DeviceAuthorizationUrl>,
}

impl AdditionalProviderMetadata for DeviceEndpoint {}

type Metadata = ProviderMetadata<
    DeviceEndpoint,
    CoreAuthDisplay,
    CoreClientAuthMethod,
    CoreClaimName,
    CoreClaimType,
    CoreGrantType,
    CoreJweContentEncryptionAlgorithm,
    CoreJweKeyManagementAlgorithm,
    CoreJsonWebKey,
    CoreResponseMode,
    CoreResponseType,
    CoreSubjectIdentifierType,
>;
type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

/// An OIDC issuer, with the fields of `issuer` in an AuthenticationConfiguration, and Berth's client settings for it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Issuer {
    /// Its URL.
    pub url: String,
    /// The audiences that the plane accepts. The first is the client id.
    pub audiences: Vec<String>,
    /// Its certificate authority, as PEM. If absent, the system's trusted authorities are used.
    pub certificate_authority: Option<String>,
    /// The client secret, for an issuer that requires one even from a command-line client.
    pub client_secret: Option<String>,
    /// The scopes to ask for beyond the usual ones.
    pub scopes: Vec<String>,
}

/// The tokens that an issuer has returned.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    pub id_token: String,
    pub refresh_token: Option<String>,
}

impl Tokens {
    fn of(response: &CoreTokenResponse) -> anyhow::Result<Self> {
        let id_token = response.id_token().context("the issuer has given no ID token")?.to_string();
        Ok(Self { id_token, refresh_token: response.refresh_token().map(|token| token.secret().clone()) })
    }
}

impl Issuer {
    /// Looks up an issuer in the plane's public list: the one with this URL or, without a URL, the first. A URL that is
    /// not listed gives an issuer with no other settings.
    pub async fn trusted_by(plane: &Login, url: Option<&str>) -> anyhow::Result<Self> {
        let listed =
            match Api::new(plane).await?.get_as::<ConfigMap>(well_known::SYSTEM_NAMESPACE, well_known::ISSUERS).await {
                // Fail only if the plane did not answer. A refusal or a missing list counts as no issuers.
                Err(error) if error.code().is_none() => return Err(error.into()),
                listed => listed
                    .ok()
                    .flatten()
                    .and_then(|listed| serde_json::from_str::<Vec<Self>>(listed.data?.get("issuers")?).ok()),
            };
        match (listed.into_iter().flatten().find(|issuer| url.is_none_or(|url| url == issuer.url)), url) {
            (Some(issuer), _) => Ok(issuer),
            (None, Some(url)) => Ok(Self { url: url.into(), ..Self::default() }),
            (None, None) => bail!(
                "{} names no issuer. Its admin adds one in authentication.yaml; or pass --issuer and --client-id",
                plane.server
            ),
        }
    }

    /// The client id.
    pub fn client_id(&self) -> anyhow::Result<&str> {
        Ok(self.audiences.first().context("the plane does not list this issuer. Pass --client-id")?)
    }

    fn http(&self) -> impl for<'c> AsyncHttpClient<'c, Error = io::Error> + use<> {
        let ca = self.certificate_authority.clone().filter(|ca| !ca.is_empty());
        move |request: HttpRequest| {
            let ca = ca.clone();
            async move {
                berth_kube::web::send(request, ca.as_deref())
                    .await
                    .map_err(|error| io::Error::other(format!("{error:#}")))
            }
        }
    }

    async fn discover(&self) -> anyhow::Result<(Client, Metadata, Vec<Scope>)> {
        let metadata = Metadata::discover_async(IssuerUrl::new(self.url.clone())?, &self.http())
            .await
            .with_context(|| format!("cannot use the issuer {}", self.url))?;
        let offered =
            metadata.scopes_supported().into_iter().flatten().filter(|scope| USUAL_SCOPES.contains(&scope.as_str()));
        let scopes = offered.cloned().chain(self.scopes.iter().cloned().map(Scope::new)).collect();
        let client = CoreClient::from_provider_metadata(
            metadata.clone(),
            ClientId::new(self.client_id()?.into()),
            self.client_secret.clone().map(ClientSecret::new),
        );
        Ok((client, metadata, scopes))
    }

    /// The authorization code flow with PKCE. The browser is redirected to this port on loopback, or to a free one if
    /// it is 0.
    pub(crate) async fn log_in_with_browser(&self, port: u16) -> anyhow::Result<Tokens> {
        let (client, _, scopes) = self.discover().await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .await
            .with_context(|| format!("cannot listen on port {port}"))?;
        let client = client.set_redirect_uri(RedirectUrl::new(format!("http://{}/callback", listener.local_addr()?))?);
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (url, state, nonce) = client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random)
            .add_scopes(scopes)
            .set_pkce_challenge(challenge)
            .url();
        berth_terminal::waiting(format!(
            "log in with your browser, or use --device if that is on another machine: {url}"
        ));
        // The URL is printed, so it is not an error if no browser can be started.
        let browser = std::env::var_os("BROWSER").unwrap_or("xdg-open".into());
        let _ = tokio::process::Command::new(browser)
            .arg(url.as_str())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();

        let code = tokio::time::timeout(LOGIN_TIMEOUT, callback::await_code(listener, state.into_secret()))
            .await
            .context("nobody has logged in")??;
        let response = client
            .exchange_code(AuthorizationCode::new(code))?
            .set_pkce_verifier(verifier)
            .request_async(&self.http())
            .await
            .context("the issuer refuses the login")?;
        if let Some(token) = response.id_token() {
            token
                .claims(&client.id_token_verifier().set_other_audience_verifier_fn(|_| true), &nonce)
                .context("the issuer's token is not for this login")?;
        }
        Tokens::of(&response)
    }

    /// The device flow, for a machine without a browser.
    pub(crate) async fn log_in_on_another_device(&self) -> anyhow::Result<Tokens> {
        let ((client, metadata, scopes), http) = (self.discover().await?, self.http());
        let endpoint = metadata
            .additional_metadata()
            .device_authorization_endpoint
            .clone()
            .context("the issuer has no device flow. Log in without --device")?;
        let client = client.set_device_authorization_url(endpoint);
        let code: CoreDeviceAuthorizationResponse = client
            .exchange_device_code()
            .add_scopes(scopes)
            .request_async(&http)
            .await
            .context("the issuer refuses the device flow")?;
        berth_terminal::waiting(format!(
            "open {} and enter the code {}",
            code.verification_uri().as_str(),
            code.user_code().secret()
        ));
        let response = client
            .exchange_device_access_token(&code)?
            .request_async(&http, tokio::time::sleep, Some(LOGIN_TIMEOUT))
            .await;
        Tokens::of(&response.context("the issuer refuses the login")?)
    }

    pub(crate) async fn refresh(&self, old: &Tokens) -> anyhow::Result<Tokens> {
        let token = RefreshToken::new(old.refresh_token.clone().context("the issuer has given no refresh token")?);
        let new =
            Tokens::of(&self.discover().await?.0.exchange_refresh_token(&token)?.request_async(&self.http()).await?)?;
        Ok(Tokens { refresh_token: new.refresh_token.or(Some(token.into_secret())), ..new })
    }
}
