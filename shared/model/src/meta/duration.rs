//! Durations as Kubernetes users write them.

use chrono::TimeDelta;

/// About Go's limit. It also keeps a date plus a duration from overflowing.
const LONGEST: TimeDelta = TimeDelta::days(290 * 365);

/// Parses a duration such as `90s` or `1h30m`.
pub fn parse(text: &str) -> Result<TimeDelta, String> {
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|parsed| !text.is_empty() && !parsed.is_negative());
    parsed
        .and_then(|parsed| TimeDelta::from_std(parsed.into()).ok())
        .filter(|duration| *duration <= LONGEST)
        .ok_or_else(|| format!("{text:?} is not a duration: write it like 90s, 30m or 1h30m (the largest unit is h)"))
}

/// Prints whole seconds in the form that [`parse`] reads.
pub fn format(duration: TimeDelta) -> String {
    let seconds = duration.num_seconds().max(0);
    let parts = [(seconds / 3600, "h"), (seconds / 60 % 60, "m"), (seconds % 60, "s")];
    let text: String = parts.iter().filter(|(n, _)| *n > 0).map(|(n, unit)| format!("{n}{unit}")).collect();
    if text.is_empty() { "0s".into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_round_trip_and_rubbish_is_refused() {
        for text in ["0s", "45s", "1h30m", "100h1s"] {
            assert_eq!(format(parse(text).unwrap()), text);
        }
        for bad in ["", "5", "1d", "-1h", "h", "1e99h", "9999999999999999999999h", "99999999h", "NaNs", "1é"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
