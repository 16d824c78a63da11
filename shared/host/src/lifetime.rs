//! How long certificates last, and when they are replaced.

use anyhow::{Context as _, ensure};
use berth_model::{Time, duration};
use chrono::{TimeDelta, Utc};

/// The variable that sets how long servers' and clients' certificates last.
pub const VARIABLE: &str = "BERTH_CERTIFICATE_LIFETIME";
/// How long an authority's own certificate lasts.
pub(crate) const AUTHORITY: TimeDelta = TimeDelta::days(3650);
/// How far a certificate's `notBefore` is set into the past, so that clients whose clock is behind accept it.
pub(crate) const BACKDATING: TimeDelta = TimeDelta::days(1);
const DEFAULT_LIFETIME: TimeDelta = TimeDelta::days(365);
/// The shortest lifetime that may be set. A worker checks its clusters' certificates only every three seconds.
const SHORTEST: TimeDelta = TimeDelta::seconds(20);

/// How long a new certificate lasts.
pub fn configured() -> anyhow::Result<TimeDelta> {
    let Some(text) = std::env::var(VARIABLE).ok().filter(|text| !text.is_empty()) else { return Ok(DEFAULT_LIFETIME) };
    let lifetime = duration::parse(&text).map_err(anyhow::Error::msg).context(VARIABLE)?;
    ensure!((SHORTEST..=AUTHORITY).contains(&lifetime), "{VARIABLE} must be from 20s to 87600h, not {text}");
    Ok(lifetime)
}

/// How often to look for certificates that are due for renewal.
pub fn check_interval() -> std::time::Duration {
    (configured().unwrap_or(DEFAULT_LIFETIME) / 20).min(TimeDelta::minutes(1)).to_std().unwrap_or_default()
}

/// When the first certificate in a PEM text was issued, and when it expires.
pub fn span(pem: &str) -> Option<(Time, Time)> {
    let (_, pem) = x509_parser::pem::parse_x509_pem(pem.as_bytes()).ok()?;
    let validity = pem.parse_x509().ok()?.validity().clone();
    let made = Time::from_timestamp_secs(validity.not_before.timestamp())? + BACKDATING;
    Some((made, Time::from_timestamp_secs(validity.not_after.timestamp())?))
}

/// When the first certificate in a PEM text expires.
pub fn expiry(pem: &str) -> Option<Time> {
    span(pem).map(|(_, end)| end)
}

/// Whether a certificate is due for renewal: it has less than half of a new one's lifetime left, or cannot be read.
pub fn is_due(pem: &str) -> bool {
    is_due_after(pem, configured().unwrap_or(DEFAULT_LIFETIME))
}

pub(crate) fn is_due_after(pem: &str, lifetime: TimeDelta) -> bool {
    expiry(pem).is_none_or(|end| end - Utc::now() < lifetime / 2)
}

/// Whether a login's certificate [`is_due`]. A login that has only a token is never due.
pub fn is_login_due(login: &berth_kube::Login) -> bool {
    login.certificate.as_ref().is_some_and(|(certificate, _)| is_due(certificate))
}
