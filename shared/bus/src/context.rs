//! How to reach the bus, in the form of a NATS CLI context.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use async_nats::{
    ConnectOptions,
    rustls::{
        self,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use berth_model::manifest;
use serde::{Deserialize, Serialize};

/// The contents of a file such as `bus.json`. Empty means unset, as in the NATS CLI's own files.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Context {
    /// One URL, or several with commas between.
    pub url: String,
    /// The NATS user. For a bus user, also their name in subjects.
    pub user: String,
    /// The user's password.
    pub password: String,
    /// The prefix of the subjects on which this user may get replies.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub inbox_prefix: String,
    /// A NATS credentials file, in place of the password.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub creds: String,
    /// A file with the certificate authority to trust.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ca: String,
    /// A client certificate's file.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cert: String,
    /// The client certificate's key file.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// Berth's addition: the CA certificate as inline PEM, so that the context can be copied to another host on its
    /// own.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ca_pem: String,
    /// Berth's addition: the namespace for this user's requests.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// Berth's addition: the plane for this user's requests.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub plane: String,
}

impl Context {
    /// Reads a context. Relative paths in it are resolved against the file's folder.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let about = || format!("cannot read the bus context {}", path.display());
        // Limit the read, because the path may be a pipe or a device that never ends.
        let (limit, mut bytes) = (manifest::MAX_BYTES, Vec::new());
        File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes)).with_context(about)?;
        ensure!(bytes.len() <= limit, "{}: it has more than {limit} bytes", about());
        let document = manifest::documents(&bytes).map_err(anyhow::Error::msg).with_context(about)?.pop();
        let mut context: Self = serde_json::from_value(document.unwrap_or_default()).with_context(about)?;
        ensure!(!context.url.is_empty(), "{}: it has no url", about());
        for file in [&mut context.creds, &mut context.ca, &mut context.cert, &mut context.key] {
            if !file.is_empty() {
                *file = path.with_file_name("").join(&file).to_string_lossy().into();
            }
        }
        Ok(context)
    }

    pub(crate) async fn options(&self) -> anyhow::Result<ConnectOptions> {
        let mut options = ConnectOptions::new().name(&self.user);
        if self.creds.is_empty() {
            options = options.user_and_password(self.user.clone(), self.password.clone());
        } else {
            options =
                options.credentials_file(&self.creds).await.with_context(|| format!("cannot read {}", self.creds))?;
        }
        if !self.inbox_prefix.is_empty() {
            options = options.custom_inbox_prefix(&self.inbox_prefix);
        }
        if !self.cert.is_empty() {
            options = options.add_client_certificate(PathBuf::from(&self.cert), PathBuf::from(&self.key));
        }
        if !self.ca_pem.is_empty() && (self.cert.is_empty() || self.ca.is_empty()) {
            options = options.tls_client_config(self.tls_with_inline_ca()?).require_tls(true);
        } else if !self.ca.is_empty() {
            options = options.add_root_certificates(PathBuf::from(&self.ca)).require_tls(true);
        }
        Ok(options)
    }

    /// The NATS client reads a CA only from a file. For `ca_pem` it needs a whole TLS configuration, which then has to
    /// hold the client certificate too.
    fn tls_with_inline_ca(&self) -> anyhow::Result<rustls::ClientConfig> {
        let mut roots = rustls::RootCertStore::empty();
        CertificateDer::pem_slice_iter(self.ca_pem.as_bytes())
            .try_for_each(|certificate| anyhow::Ok(roots.add(certificate?)?))
            .context("ca_pem is not a certificate")?;
        #[expect(deprecated, reason = "ring is the provider that kube and async-nats are built with")]
        let builder = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        if self.cert.is_empty() {
            return Ok(builder.with_no_client_auth());
        }
        let chain = CertificateDer::pem_file_iter(&self.cert)
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot read {}", self.cert))?;
        let key = PrivateKeyDer::from_pem_file(&self.key).with_context(|| format!("cannot read {}", self.key))?;
        Ok(builder.with_client_auth_cert(chain, key)?)
    }
}
