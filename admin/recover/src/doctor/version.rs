//! Compares a server's version with the oldest that Berth works with.

use anyhow::{Context as _, ensure};
use berth_model::version;

/// Returns the first version number in a program's output, and fails if it is below `[major, minor]`.
pub fn at_least(output: &str, oldest: [u32; 2]) -> anyhow::Result<String> {
    let numbers = output.split_whitespace().filter(|word| word.contains('.')).find_map(version::numbers);
    let numbers = numbers.context("it does not say its version")?;
    let found = numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(".");
    ensure!(numbers[..] >= oldest[..], "{found} is too old: Berth needs {}.{}", oldest[0], oldest[1]);
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::at_least;

    #[test]
    fn versions_are_compared_as_numbers_and_not_as_text() {
        assert_eq!(at_least("nats-server: v2.10.27", [2, 10]).unwrap(), "2.10.27");
        assert_eq!(at_least("etcd Version: 3.5.16\nGo Version: go1.22", [3, 5]).unwrap(), "3.5.16");
        assert!(at_least("nats-server: v2.9.10", [2, 10]).unwrap_err().to_string().contains("too old"));
        assert!(at_least("usage: etcd", [3, 5]).is_err());
    }
}
