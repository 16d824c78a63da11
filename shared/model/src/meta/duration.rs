//! Durations as Kubernetes users write them.

use chrono::TimeDelta;

/// The longest duration that is accepted: roughly the largest value of Go's `time.Duration`, which Kubernetes uses. The
/// limit also keeps a date plus a duration from overflowing.
const LONGEST: TimeDelta = TimeDelta::days(290 * 365);

/// Parses a duration such as `90s`, `1h30m` or `7d`. A day is 24 hours.
pub fn parse(text: &str) -> Result<TimeDelta, String> {
    let parse_go_duration = |text: &str| {
        let parsed =
            text.parse::<kube::core::Duration>().ok().filter(|parsed| !text.is_empty() && !parsed.is_negative());
        TimeDelta::from_std(parsed?.into()).ok()
    };
    let parse_with_days = |(days, rest): (&str, &str)| {
        let days = parse_go_duration(&format!("{days}h")).filter(|_| days.parse::<f64>().is_ok())?.checked_mul(24)?;
        if rest.is_empty() { Some(days) } else { days.checked_add(&parse_go_duration(rest)?) }
    };
    let duration = text
        .split_once('d')
        .map_or_else(|| parse_go_duration(text), parse_with_days)
        .ok_or_else(|| format!("{text:?} is not a duration: write it like 90s, 1h30m or 7d"))?;
    if duration > LONGEST {
        return Err(format!("{text:?} is too long: a duration is at most 290 years"));
    }
    Ok(duration)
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
        for bad in
            ["", "5", "d", "1d5", "-1d", "-1h", "h", "1e99h", "9999999999999999999999h", "99999999h", "NaNs", "1é"]
        {
            assert!(parse(bad).is_err(), "{bad}");
        }
        assert!(parse("999999d").unwrap_err().contains("too long"));
    }
}
