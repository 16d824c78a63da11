//! One certificate authority for each control plane.

use std::{path::Path, time::Duration};

use chrono::{TimeDelta, Utc};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use x509_parser::pem::parse_x509_pem;

use crate::{files, lifetime};

/// A certificate and its key, as PEM.
#[derive(Serialize, Deserialize)]
pub struct Pair {
    /// The certificate.
    pub certificate: String,
    /// The key.
    pub key: String,
}

impl Pair {
    /// Writes `<stem>.crt` and `<stem>.key`, unless the existing certificate has the same subject, names and authority,
    /// and is not due for renewal. Returns whether it wrote them.
    pub fn keep(&self, stem: &Path) -> anyhow::Result<bool> {
        let (certificate, key) = (stem.with_extension("crt"), stem.with_extension("key"));
        let old = std::fs::read_to_string(&certificate).unwrap_or_default();
        if key.exists()
            && !lifetime::is_due(&old)
            && subject_and_extensions(&old) == subject_and_extensions(&self.certificate)
        {
            return Ok(false);
        }
        // Write the certificate last. After a crash between the two writes, the old certificate still needs replacing,
        // so the mismatched pair is written again.
        files::write(&key, &self.key)?;
        files::write(&certificate, &self.certificate)
    }
}

/// A certificate's subject and extensions, which hold its names and its authority's key id.
fn subject_and_extensions(pem: &str) -> Option<Vec<Vec<u8>>> {
    let (_, pem) = parse_x509_pem(pem.as_bytes()).ok()?;
    let certificate = pem.parse_x509().ok()?;
    let own_key = x509_parser::oid_registry::OID_X509_EXT_SUBJECT_KEY_IDENTIFIER;
    let extensions = certificate.extensions().iter().filter(|extension| extension.oid != own_key);
    Some(extensions.map(|extension| extension.value).chain([certificate.subject().as_raw()]).map(Vec::from).collect())
}

/// A P-256 key. An API server checks a signature in every call, and with P-256 that costs a tenth as much as with the
/// library's default, P-384.
pub(crate) fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// Signs servers' and clients' certificates.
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

    /// Like [`Self::open`], with another common name, for an authority that a server must distinguish from the main
    /// one.
    pub fn named(file: &Path, name: &str) -> anyhow::Result<Self> {
        let mut params = params(name, None, lifetime::AUTHORITY);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let stored = files::read_or_create(file, || {
            let key = new_key()?;
            Ok(serde_json::to_string(&Pair { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })?)
        })?;
        let mut own: Pair = serde_json::from_str(&stored)?;
        let key = KeyPair::from_pem(&own.key)?;
        // Renew the authority's certificate if it is due. The name and the key stay the same, so whatever the old
        // certificate has signed is valid under the new one.
        if lifetime::is_due_after(&own.certificate, lifetime::AUTHORITY) {
            own.certificate = params.self_signed(&key)?.pem();
            files::write(file, serde_json::to_string(&own)?)?;
        }
        Ok(Self { issuer: Issuer::new(params, key), certificate: own.certificate })
    }

    /// A certificate for a server with these names or addresses, and for loopback. It is valid for ten years, like the
    /// authority's own.
    pub fn server(&self, names: &[String]) -> anyhow::Result<Pair> {
        self.server_for(names, lifetime::AUTHORITY)
    }

    /// Like [`Self::server`], but with the shorter, configured lifetime. The caller must renew it.
    pub fn renewed_server(&self, names: &[String]) -> anyhow::Result<Pair> {
        self.server_for(names, lifetime::configured()?)
    }

    fn server_for(&self, names: &[String], lifetime: TimeDelta) -> anyhow::Result<Pair> {
        let names: Vec<String> =
            ["localhost", "127.0.0.1", "::1"].map(String::from).into_iter().chain(names.iter().cloned()).collect();
        let mut params = params("berth-server", None, lifetime);
        params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
        self.sign(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// A client certificate that Kubernetes authenticates as this user and group.
    pub fn client(&self, user: &str, group: Option<&str>) -> anyhow::Result<Pair> {
        self.sign(params(user, group, lifetime::configured()?), ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// Like [`Self::client`], but valid for ten years, like the authority's own certificate.
    pub fn long_lived_client(&self, user: &str, group: Option<&str>) -> anyhow::Result<Pair> {
        self.sign(params(user, group, lifetime::AUTHORITY), ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn sign(&self, mut params: CertificateParams, usage: ExtendedKeyUsagePurpose) -> anyhow::Result<Pair> {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        Ok(Pair { certificate: params.signed_by(&key, &self.issuer)?.pem(), key: key.serialize_pem() })
    }
}

fn params(name: &str, organization: Option<&str>, lifetime: TimeDelta) -> CertificateParams {
    let after = |delay: TimeDelta| {
        rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs((Utc::now() + delay).timestamp().unsigned_abs())
    };
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (after(-lifetime::BACKDATING), after(lifetime));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    if let Some(organization) = organization {
        params.distinguished_name.push(DnType::OrganizationName, organization);
    }
    params
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_is_replaced_when_it_is_due_or_says_something_else() {
        let folder = tempfile::tempdir().unwrap();
        let [own, other] = ["a", "b"].map(|file| Authority::open(&folder.path().join(file)).unwrap());
        let keep = |pair: anyhow::Result<Pair>| pair.unwrap().keep(&folder.path().join("tls")).unwrap();
        let ending = own.sign(params("user", None, TimeDelta::seconds(5)), ExtendedKeyUsagePurpose::ClientAuth);
        assert!(keep(ending) && keep(own.client("user", None)) && !keep(own.client("user", None)));
        assert!(keep(own.server(&[])) && !keep(own.server(&[])));
        assert!(keep(own.server(&["name".into()])) && keep(other.server(&["name".into()])));
    }

    #[test]
    fn new_keys_are_p256() {
        let folder = tempfile::tempdir().unwrap();
        let authority = Authority::open(&folder.path().join("ca.json")).unwrap();
        let own = files::read_json(&folder.path().join("ca.json")).unwrap().unwrap();
        for pair in [own, authority.server(&[]).unwrap(), authority.client("user", None).unwrap()] {
            assert_eq!(KeyPair::from_pem(&pair.key).unwrap().algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
        }
    }

    #[test]
    fn an_old_authority_gets_a_new_certificate_for_its_key_of_any_curve() {
        let (folder, key) =
            (tempfile::tempdir().unwrap(), KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap());
        let certificate = params("berth-ca", None, TimeDelta::days(1000)).self_signed(&key).unwrap().pem();
        let file = folder.path().join("ca.json");
        files::write_json(&file, &Pair { certificate, key: key.serialize_pem() }).unwrap();
        let renewed = Authority::open(&file).unwrap().certificate;
        assert!(lifetime::expiry(&renewed).unwrap() > Utc::now() + TimeDelta::days(3600));
        let stored: Pair = files::read_json(&file).unwrap().unwrap();
        assert!(stored.certificate == renewed && stored.key == key.serialize_pem());
        assert!(Authority::open(&file).unwrap().client("user", None).is_ok());
    }
}
