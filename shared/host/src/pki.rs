//! One certificate authority for each control plane.

use std::path::Path;

use chrono::{Datelike, Days, Utc};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};

use crate::files;

const VALID_DAYS: u64 = 3650;

/// A certificate and its key, as PEM.
#[derive(Serialize, Deserialize)]
pub struct Pair {
    /// The certificate.
    pub certificate: String,
    /// The key.
    pub key: String,
}

/// Signs servers' and clients' certificates. All keys are P-256, which is made in microseconds.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// Its own certificate, as PEM.
    pub certificate: String,
}

impl Authority {
    /// Opens the authority kept in a file, making it if there is none.
    pub fn open(file: &Path) -> anyhow::Result<Self> {
        Self::named(file, "berth-ca")
    }

    /// Like [`Self::open`], for one that a server must tell from the usual one.
    pub fn named(file: &Path, name: &str) -> anyhow::Result<Self> {
        let mut params = params(name, None);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let stored = files::read_or_create(file, || {
            let key = KeyPair::generate()?;
            Ok(serde_json::to_string(&Pair { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })?)
        })?;
        let Pair { certificate, key } = serde_json::from_str(&stored)?;
        Ok(Self { issuer: Issuer::new(params, KeyPair::from_pem(&key)?), certificate })
    }

    /// A certificate for a server with these names or addresses, and for loopback.
    pub fn server(&self, names: &[String]) -> anyhow::Result<Pair> {
        let names: Vec<String> =
            ["localhost", "127.0.0.1", "::1"].map(String::from).into_iter().chain(names.iter().cloned()).collect();
        let mut params = params("berth-server", None);
        params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
        self.sign(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// A certificate that Kubernetes takes for this user and group.
    pub fn client(&self, user: &str, group: Option<&str>) -> anyhow::Result<Pair> {
        self.sign(params(user, group), ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn sign(&self, mut params: CertificateParams, usage: ExtendedKeyUsagePurpose) -> anyhow::Result<Pair> {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Pair { certificate: params.signed_by(&key, &self.issuer)?.pem(), key: key.serialize_pem() })
    }
}

fn params(name: &str, organization: Option<&str>) -> CertificateParams {
    let date = |day: chrono::NaiveDate| rcgen::date_time_ymd(day.year(), day.month() as u8, day.day() as u8);
    let (mut params, today) = (CertificateParams::default(), Utc::now().date_naive());
    // From yesterday, for clients whose clock is behind.
    (params.not_before, params.not_after) = (date(today - Days::new(1)), date(today + Days::new(VALID_DAYS)));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    if let Some(organization) = organization {
        params.distinguished_name.push(DnType::OrganizationName, organization);
    }
    params
}
