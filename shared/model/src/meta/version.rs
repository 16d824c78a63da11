//! Kubernetes versions, which users may give in part (`1.34`).

/// The numbers of a version such as `v1.34.3+k3s1`; `None` if it does not start with any.
pub fn numbers(version: &str) -> Option<Vec<u32>> {
    let plain = version.trim_start_matches('v').split(['-', '+']).next()?;
    plain.split('.').map(|number| number.parse().ok()).collect()
}

/// Whether `version` is of an earlier minor release than `other`. If so, it may not be able to read data that `other`
/// has stored.
pub fn is_older_minor(version: &str, other: &str) -> bool {
    let minor = |version| numbers(version)?.first_chunk::<2>().copied();
    minor(version).zip(minor(other)).is_some_and(|(own, other)| own < other)
}

/// Whether `actual` is the version `wanted`, or one of its patch releases.
pub fn satisfies(actual: &str, wanted: &str) -> bool {
    numbers(actual).zip(numbers(wanted)).is_some_and(|(actual, wanted)| actual.starts_with(&wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partial_versions_match_whole_numbers_only() {
        assert!(satisfies("v1.34.3+k3s1", "1.34"));
        assert!(satisfies("1.34.3", "v1.34.3"));
        assert!(!satisfies("1.34.3", "1.3"));
        assert!(!satisfies("1.34", "1.34.3"));
        assert!(!satisfies("1.34.3", ""));
    }
}
