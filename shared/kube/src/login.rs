//! Kubeconfigs with inline credentials. They may come from anyone, so they cannot make Berth run a program or read a
//! file, and no error quotes one of their credentials.

use anyhow::{Context as _, anyhow, bail, ensure};
use berth_model::{json::to_value, manifest};
use data_encoding::{BASE64, BASE64_MIME};
use kube::config::{AuthInfo, Cluster, Context, ExecConfig, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext};
use secrecy::ExposeSecret;
use serde_json::Value;

const FLATTEN: &str = "Only inline credentials are accepted: `kubectl config view --minify --flatten` inlines files, and a service account's token replaces a program";

/// A server and the credentials for it. It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone, Default, PartialEq)]
pub struct Login {
    /// The API server's URL.
    pub server: String,
    /// The certificate authority, as PEM; the system's if absent.
    pub ca: Option<String>,
    /// The name to expect in the server's certificate, if it differs from the URL's host (`tls-server-name`).
    pub server_name: Option<String>,
    /// Whether the server's certificate goes unchecked.
    pub insecure: bool,
    /// A client certificate and its key, as PEM.
    pub certificate: Option<(String, String)>,
    /// A bearer token.
    pub token: Option<String>,
    /// The context's namespace.
    pub namespace: Option<String>,
    /// The URL of an HTTP proxy through which the server is reached.
    pub proxy: Option<String>,
}

impl Login {
    /// Reads the current context of an untrusted kubeconfig, or its only context if it names no current one.
    pub fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let login = Self::parse_with_proxy(bytes)?;
        ensure!(
            login.proxy.is_none(),
            "the kubeconfig's cluster has proxy-url, which only a cluster that an admin imports may have"
        );
        Ok(login)
    }

    /// Like [`Self::parse`], for a kubeconfig that an admin has written. It may name a proxy.
    pub fn parse_with_proxy(bytes: &[u8]) -> anyhow::Result<Self> {
        let (context, cluster, user) = current_context(deserialize(bytes)?)?;
        check_inline(&cluster, &user)?;
        let login = Self::of(context, cluster, &user)?;
        ensure!(
            login.certificate.is_some() || login.token.is_some(),
            "the kubeconfig's user has neither a token nor a certificate with its key"
        );
        Ok(login)
    }

    /// Reads only a kubeconfig's server and namespace, and ignores its credentials.
    pub fn parse_server(bytes: &[u8]) -> anyhow::Result<Self> {
        let (context, cluster, _) = current_context(deserialize(bytes)?)?;
        Self::of(context, cluster, &AuthInfo::default())
    }

    /// The proxy that this process's HTTPS_PROXY and NO_PROXY give for the server.
    pub fn proxy_from_environment(&self) -> Option<String> {
        crate::connector::proxy_from_environment(&self.server)
    }

    pub(crate) fn of(context: Context, cluster: Cluster, user: &AuthInfo) -> anyhow::Result<Self> {
        let key = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
        let token = user.token.as_ref().map(ExposeSecret::expose_secret);
        Ok(Self {
            proxy: cluster.proxy_url.filter(|url| !url.is_empty()),
            server: cluster
                .server
                .filter(|url| url.starts_with("https://"))
                .context("the kubeconfig's server is not an https:// URL")?,
            ca: pem("certificate-authority-data", cluster.certificate_authority_data.as_deref())?,
            server_name: cluster.tls_server_name.filter(|name| !name.is_empty()),
            insecure: cluster.insecure_skip_tls_verify == Some(true),
            certificate: pem("client-certificate-data", user.client_certificate_data.as_deref())?
                .zip(pem("client-key-data", key)?),
            token: token.map(str::trim).filter(|token| !token.is_empty()).map(Into::into),
            namespace: context.namespace.filter(|namespace| !namespace.is_empty()),
        })
    }

    /// The server and certificate authority of a client's configuration, without its credentials.
    pub(crate) fn endpoint_of(config: &kube::Config) -> Self {
        let pem = |der: &Vec<u8>| {
            format!(
                "-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n",
                BASE64_MIME.encode(der).replace('\r', "")
            )
        };
        Self {
            server: config.cluster_url.to_string().trim_end_matches('/').into(),
            ca: config.root_cert.as_ref().map(|certificates| certificates.iter().map(pem).collect()),
            server_name: config.tls_server_name.clone(),
            insecure: config.accept_invalid_certs,
            ..Self::default()
        }
    }

    /// The same server with a token in place of these credentials.
    pub fn with_token(&self, token: String) -> Self {
        Self { certificate: None, token: Some(token), ..self.clone() }
    }

    /// A kubeconfig with one context, which has the cluster's name.
    pub(crate) fn kubeconfig(&self, cluster: &str, user: &str) -> Kubeconfig {
        let credentials = AuthInfo {
            client_certificate_data: self.certificate.as_ref().map(|(certificate, _)| encode(certificate)),
            client_key_data: self.certificate.as_ref().map(|(_, key)| encode(key).into()),
            token: self.token.clone().map(Into::into),
            ..AuthInfo::default()
        };
        self.kubeconfig_with(cluster, cluster, user, credentials)
    }

    fn kubeconfig_with(&self, cluster: &str, context: &str, user: &str, credentials: AuthInfo) -> Kubeconfig {
        let server = Cluster {
            server: Some(self.server.clone()),
            certificate_authority_data: self.ca.as_deref().map(encode),
            tls_server_name: self.server_name.clone(),
            proxy_url: self.proxy.clone(),
            insecure_skip_tls_verify: self.insecure.then_some(true),
            ..Cluster::default()
        };
        let current = Context {
            cluster: cluster.into(),
            user: Some(user.into()),
            namespace: self.namespace.clone(),
            ..Context::default()
        };
        Kubeconfig {
            api_version: Some("v1".into()),
            kind: Some("Config".into()),
            current_context: Some(context.into()),
            clusters: vec![NamedCluster { name: cluster.into(), cluster: Some(server), ..Default::default() }],
            auth_infos: vec![NamedAuthInfo { name: user.into(), auth_info: Some(credentials), ..Default::default() }],
            contexts: vec![NamedContext { name: context.into(), context: Some(current), ..Default::default() }],
            ..Kubeconfig::default()
        }
    }

    /// The text of a kubeconfig for this server, with other credentials: `fields` is the whole `user` entry, such as an
    /// `exec` plugin.
    pub fn to_yaml_as(&self, cluster: &str, context: &str, (user, fields): (&str, Value)) -> String {
        let credentials = AuthInfo { other: serde_json::from_value(fields).unwrap_or_default(), ..AuthInfo::default() };
        to_yaml(&self.kubeconfig_with(cluster, context, user, credentials))
    }

    /// Like [`Self::to_yaml_as`], for a user whose token comes from an exec plugin.
    pub fn to_yaml_with_plugin(&self, cluster: &str, context: &str, user: &str, plugin: ExecConfig) -> String {
        to_yaml(&self.kubeconfig_with(cluster, context, user, AuthInfo { exec: Some(plugin), ..AuthInfo::default() }))
    }

    /// The text of a kubeconfig with one context, which has the cluster's name.
    pub fn to_yaml(&self, cluster: &str, user: &str) -> String {
        to_yaml(&self.kubeconfig(cluster, user))
    }
}

fn to_yaml(config: &Kubeconfig) -> String {
    manifest::to_yaml(&to_value(config))
}

/// Parses a kubeconfig. `Kubeconfig::from_yaml` is not used, because it lacks Berth's limits on input and its errors
/// could quote a credential. The errors here give only a line number or a field's path.
pub(crate) fn deserialize(bytes: &[u8]) -> anyhow::Result<Kubeconfig> {
    let mut documents = manifest::documents(bytes)
        .map_err(|error| anyhow!("the kubeconfig is not valid YAML or JSON{}", line_in(&error)))?;
    let document = documents
        .pop()
        .filter(|document| document["clusters"].is_array())
        .context("this is not a kubeconfig: it has no clusters")?;
    serde_path_to_error::deserialize(document).map_err(|error| {
        anyhow!(
            "the kubeconfig's {} is incomplete or has the wrong type (put a number, yes or no in quotes)",
            error.path()
        )
    })
}

fn line_in(error: &str) -> String {
    let number =
        error.split("line ").find_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok());
    number.map(|number| format!(", at line {number}")).unwrap_or_default()
}

pub(crate) fn current_context(config: Kubeconfig) -> anyhow::Result<(Context, Cluster, AuthInfo)> {
    let missing = |what: &str, name: &str| format!("the kubeconfig has no {what} named {name:?}");
    let name = match (config.current_context.filter(|name| !name.is_empty()), &config.contexts[..]) {
        (Some(name), _) => name,
        (None, [only]) => only.name.clone(),
        (None, _) => bail!("the kubeconfig has no current-context"),
    };
    let context = config.contexts.into_iter().find(|entry| entry.name == name);
    let context = context.with_context(|| missing("context", &name))?.context.unwrap_or_default();
    let cluster = config.clusters.into_iter().find(|entry| entry.name == context.cluster);
    let cluster = cluster.with_context(|| missing("cluster", &context.cluster))?.cluster.unwrap_or_default();
    let name = context.user.as_deref().unwrap_or_default();
    let user = config.auth_infos.into_iter().find(|entry| entry.name == name);
    let user = user.with_context(|| missing("user", name))?.auth_info.unwrap_or_default();
    Ok((context, cluster, user))
}

/// Refuses the fields that a [`Login`] cannot hold. If such a field were ignored, Berth would connect as a different
/// user, or fail to connect.
fn check_inline(cluster: &Cluster, user: &AuthInfo) -> anyhow::Result<()> {
    let is_set = |field: &Option<String>| field.as_ref().is_some_and(|value| !value.is_empty());
    for (field, is_used) in [
        ("user has exec", user.exec.is_some()),
        ("user has auth-provider", user.auth_provider.is_some()),
        ("user has client-certificate", is_set(&user.client_certificate)),
        ("user has client-key", is_set(&user.client_key)),
        ("user has tokenFile", is_set(&user.token_file)),
        ("cluster has certificate-authority", is_set(&cluster.certificate_authority)),
    ] {
        ensure!(!is_used, "the kubeconfig's {field}. {FLATTEN}");
    }

    ensure!(!is_set(&user.impersonate), "the kubeconfig's user impersonates another, which Berth does not support");
    Ok(())
}

fn encode(pem: &str) -> String {
    BASE64.encode(pem.as_bytes())
}

fn pem(field: &str, encoded: Option<&str>) -> anyhow::Result<Option<String>> {
    let Some(encoded) = encoded.filter(|text| !text.is_empty()) else { return Ok(None) };
    let decoded = BASE64
        .decode(encoded.split_whitespace().collect::<String>().as_bytes())
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok());
    let pem = decoded.filter(|text| text.contains("-----BEGIN "));
    pem.map(Some)
        .with_context(|| format!("the kubeconfig's {field} is not PEM in base64 (`kubectl config view` needs --raw)"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sample() -> Login {
        let pem = || "-----BEGIN X-----\nabc\n-----END X-----\n".repeat(9);
        Login {
            server: "https://a:1".into(),
            ca: Some(pem()),
            certificate: Some((pem(), pem())),
            token: Some("hush".into()),
            ..Login::default()
        }
    }

    #[test]
    fn a_login_survives_its_kubeconfig() {
        assert!(Login::parse(sample().to_yaml("no", "1.0").as_bytes()).unwrap() == sample());
    }

    #[test]
    fn a_blank_token_is_no_credential() {
        let blank = Login { certificate: None, token: Some(" ".into()), ..sample() }.to_yaml("c", "u");
        assert!(Login::parse(blank.as_bytes()).is_err_and(|error| error.to_string().contains("neither")));
    }

    #[test]
    fn a_written_kubeconfig_has_no_field_beyond_those_given() {
        let login = Login { server: "https://a:1".into(), namespace: Some("ns".into()), ..Login::default() };
        let plugin = json!({"exec": {"command": "kubectl", "args": ["oidc-login"]}});
        let written = login.to_yaml_as("c", "x", ("u", plugin.clone()));
        let expected = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "x",
            "clusters": [{"name": "c", "cluster": {"server": "https://a:1"}}],
            "users": [{"name": "u", "user": plugin}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u", "namespace": "ns"}}],
        });
        assert_eq!(manifest::documents(written.as_bytes()).unwrap(), [expected]);
    }

    /// The whole error for the sample with one field of its `user` or `cluster` replaced.
    fn error_with(entry: &str, field: &str, value: Value) -> String {
        let mut config = json!(sample().kubeconfig("c", "u"));
        config[format!("{entry}s")][0][entry][field] = value;
        format!("{:#}", Login::parse(config.to_string().as_bytes()).err().unwrap())
    }

    #[test]
    fn programs_and_files_are_refused_by_name() {
        for (entry, field, value) in [
            ("user", "exec", json!({"command": "hush"})),
            ("user", "auth-provider", json!({"name": "hush"})),
            ("user", "client-certificate", json!("hush")),
            ("user", "client-key", json!("hush")),
            ("user", "tokenFile", json!("hush")),
            ("cluster", "certificate-authority", json!("hush")),
            ("cluster", "proxy-url", json!("hush")),
        ] {
            let error = error_with(entry, field, value);
            assert!(error.contains(&format!("{entry} has {field}")) && !error.contains("hush"), "{error}");
        }
    }

    #[test]
    fn no_error_quotes_a_credential() {
        for (field, value) in [("token", json!(12345)), ("exec", json!("12345")), ("client-key-data", json!("12345"))] {
            let error = error_with("user", field, value);
            assert!(error.contains(field) && !error.contains("12345"), "{error}");
        }
        for rubbish in ["", "hush", "{hush", "clusters: []", "clusters: [hush]"] {
            assert!(!format!("{:#}", Login::parse(rubbish.as_bytes()).err().unwrap()).contains("hush"));
        }
    }
}
