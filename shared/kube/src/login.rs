//! Kubeconfigs with inline credentials, which can make Berth neither run a program nor read a file.

use anyhow::{Context as _, anyhow, bail, ensure};
use berth_model::manifest;
use data_encoding::{BASE64, BASE64_MIME};
use serde_json::{Value, json};

const FLATTEN: &str = "Only inline credentials are accepted: `kubectl config view --minify --flatten` inlines files, and a service account's token replaces a program";

/// A server and the credentials for it. It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone, Default, PartialEq)]
pub struct Login {
    /// The API server's URL.
    pub server: String,
    /// The certificate authority, as PEM; the system's if absent.
    pub ca: Option<String>,
    /// The name that the server's certificate has, if not the URL's.
    pub server_name: Option<String>,
    /// Whether the server's certificate goes unchecked.
    pub insecure: bool,
    /// A client certificate and its key, as PEM.
    pub certificate: Option<(String, String)>,
    /// A bearer token.
    pub token: Option<String>,
    /// The context's namespace.
    pub namespace: Option<String>,
}

impl Login {
    /// Reads the current context of a kubeconfig that nobody has vouched for. No error quotes the text.
    pub fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let mut documents = manifest::documents(bytes)
            .map_err(|fault| anyhow!("the kubeconfig is not valid YAML or JSON{}", line_in(&fault)))?;
        let config = documents
            .pop()
            .filter(|config| config["clusters"].is_array())
            .context("this is not a kubeconfig: it has no clusters")?;
        let context = match (
            config["current-context"].as_str().filter(|name| !name.is_empty()),
            config["contexts"].as_array().map(Vec::as_slice),
        ) {
            (Some(_), _) => named(&config, "context", &config["current-context"])?,
            (None, Some([only])) => &only["context"],
            (None, _) => bail!("the kubeconfig has no current-context"),
        };
        let (cluster, user) =
            (named(&config, "cluster", &context["cluster"])?, named(&config, "user", &context["user"])?);
        let is_set = |value: &Value| !value.is_null() && value != "";
        for field in ["exec", "auth-provider", "client-certificate", "client-key", "tokenFile"] {
            ensure!(!is_set(&user[field]), "the kubeconfig's user has {field}. {FLATTEN}");
        }
        ensure!(
            !is_set(&cluster["certificate-authority"]),
            "the kubeconfig's cluster has certificate-authority. {FLATTEN}"
        );
        ensure!(!is_set(&cluster["proxy-url"]), "the kubeconfig's cluster has proxy-url, which Berth does not support");
        ensure!(!is_set(&user["as"]), "the kubeconfig's user impersonates another, which Berth does not support");

        let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let login = Self {
            server: text(&cluster["server"])
                .filter(|url| url.starts_with("https://"))
                .context("the kubeconfig's server is not an https:// URL")?,
            ca: pem(cluster, "certificate-authority-data")?,
            server_name: text(&cluster["tls-server-name"]),
            insecure: cluster["insecure-skip-tls-verify"] == true,
            certificate: pem(user, "client-certificate-data")?.zip(pem(user, "client-key-data")?),
            token: text(&user["token"]).map(|token| token.trim().into()),
            namespace: text(&context["namespace"]),
        };
        ensure!(
            login.certificate.is_some() || login.token.is_some(),
            "the kubeconfig's user has neither a token nor a certificate with its key"
        );
        Ok(login)
    }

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
    pub(crate) fn kubeconfig(&self, cluster: &str, user: &str) -> Value {
        let encode = |pem: &String| BASE64.encode(pem.as_bytes());
        let set = |mut fields: Value| {
            fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
            fields
        };
        let server = set(json!({
            "server": self.server,
            "certificate-authority-data": self.ca.as_ref().map(encode),
            "tls-server-name": self.server_name,
            "insecure-skip-tls-verify": self.insecure.then_some(true),
        }));
        let credentials = set(json!({
            "client-certificate-data": self.certificate.as_ref().map(|(certificate, _)| encode(certificate)),
            "client-key-data": self.certificate.as_ref().map(|(_, key)| encode(key)),
            "token": self.token,
        }));
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": cluster,
            "clusters": [{"name": cluster, "cluster": server}],
            "users": [{"name": user, "user": credentials}],
            "contexts": [{"name": cluster, "context": set(json!({"cluster": cluster, "user": user, "namespace": self.namespace}))}],
        })
    }

    /// The text of a kubeconfig for this server whose user, with this name and these fields, logs in another way.
    pub fn to_yaml_as(&self, cluster: &str, context: &str, (user, fields): (&str, Value)) -> String {
        let mut config = self.kubeconfig(cluster, user);
        (config["users"][0]["user"], config["contexts"][0]["name"], config["current-context"]) =
            (fields, context.into(), context.into());
        manifest::to_yaml(&config)
    }

    /// The text of a kubeconfig with one context, which has the cluster's name.
    pub fn to_yaml(&self, cluster: &str, user: &str) -> String {
        manifest::to_yaml(&self.kubeconfig(cluster, user))
    }
}

/// Only the line's number: the parser's own words could quote a credential.
fn line_in(fault: &str) -> String {
    let number =
        fault.split("line ").find_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok());
    number.map(|number| format!(", at line {number}")).unwrap_or_default()
}

fn named<'a>(config: &'a Value, sort: &str, name: &Value) -> anyhow::Result<&'a Value> {
    let mut entries = config[format!("{sort}s")].as_array().into_iter().flatten();
    let entry = entries
        .find(|entry| entry["name"] == *name)
        .with_context(|| format!("the kubeconfig has no {sort} named {name}"))?;
    Ok(&entry[sort])
}

fn pem(fields: &Value, field: &str) -> anyhow::Result<Option<String>> {
    let Some(encoded) = fields[field].as_str().filter(|text| !text.is_empty()) else { return Ok(None) };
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
    fn programs_and_files_are_refused_by_name() {
        for field in ["exec", "auth-provider", "client-certificate", "client-key", "tokenFile"] {
            let mut config = sample().kubeconfig("c", "u");
            config["users"][0]["user"][field] = json!({"command": "touch"});
            let refusal = Login::parse(config.to_string().as_bytes()).err().unwrap().to_string();
            assert!(refusal.contains(field) && !refusal.contains("hush"), "{refusal}");
        }
        for rubbish in ["", "hush", "{hush", "clusters: []"] {
            assert!(!Login::parse(rubbish.as_bytes()).err().unwrap().to_string().contains("hush"));
        }
    }
}
