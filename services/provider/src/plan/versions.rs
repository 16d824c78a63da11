//! Which changes of Kubernetes version are refused, whatever the driver.

use berth_model::{kinds::SupportedVersion, version};

/// Why a cluster cannot have the `wanted` version; `None` if it can. `running` is `None` for a new cluster.
///
/// If the profile offers no versions, every version is accepted here, and the driver decides.
pub(crate) fn refusal(wanted: Option<&str>, running: Option<&str>, offered: &[SupportedVersion]) -> Option<String> {
    let wanted = wanted.filter(|wanted| !running.is_some_and(|running| version::satisfies(running, wanted)))?;
    let Some(to) = version::numbers(wanted) else {
        return Some(format!("{wanted:?} is not a version such as \"1.34\""));
    };
    if let Some((running, from)) = running.and_then(|running| Some((running, version::numbers(running)?))) {
        if to < from {
            return Some(format!(
                "the cluster runs Kubernetes {running}, and a downgrade to {wanted} is not possible. Set the version back"
            ));
        }
        if let ([_, from, ..], [_, to, ..]) = (&from[..], &to[..])
            && *to > from + 1
            && offered.iter().any(|offer| version::satisfies(&offer.version, wanted))
        {
            return Some(format!(
                "the cluster runs Kubernetes {running}, and an upgrade to {wanted} would skip a minor version. Go one at a time"
            ));
        }
    }
    let offered: Vec<&str> = offered.iter().map(|offer| &*offer.version).collect();
    let is_offered = offered.is_empty() || offered.iter().any(|offer| version::satisfies(offer, wanted));
    (!is_offered).then(|| format!("Kubernetes {wanted} is not supported: the profile offers {}", offered.join(", ")))
}
