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
    // Go's format has no days, so each part that ends in `d` is split into its days and what comes before them.
    let parse_part = |part: &str| {
        let Some(part) = part.strip_suffix('d') else { return parse_go_duration(part) };
        let (before, days) = part.split_at(part.trim_end_matches(|c: char| !c.is_alphabetic()).len());
        let days = parse_go_duration(&format!("{days}h")).filter(|_| days.parse::<f64>().is_ok())?.checked_mul(24)?;
        if before.is_empty() { Some(days) } else { days.checked_add(&parse_go_duration(before)?) }
    };
    let duration = text
        .split_inclusive('d')
        .try_fold(TimeDelta::zero(), |sum, part| sum.checked_add(&parse_part(part)?))
        .filter(|_| !text.is_empty())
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

    /// The CRDs' pattern for a duration allows this, so an object that has it must not be left without its limit.
    #[test]
    fn units_may_come_in_any_order_and_more_than_once() {
        for (text, hours) in [("1d1h", 25), ("1h1d", 25), ("1d1d", 48), ("30m0.5d30m", 13), ("1h1h", 2)] {
            assert_eq!(parse(text), Ok(TimeDelta::hours(hours)), "{text}");
        }
    }
}
