//! Parses an API server's JSON, even when an object is nested too deeply for `serde_json`.

use serde::de::DeserializeOwned;

/// The deepest nesting that the second attempt to parse keeps. It is below `serde_json`'s own limit, and far above what
/// Berth accepts in a manifest.
const DEPTH: usize = 100;

/// Parses JSON. If that fails, parses it again with everything nested deeper than `DEPTH` replaced by `null`. An API
/// server does store such deep objects, and one of them would otherwise make a whole list or watch unreadable.
pub(crate) fn parse<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(json).or_else(|_| serde_json::from_slice(&limit_depth(json)))
}

fn limit_depth(json: &[u8]) -> Vec<u8> {
    let (mut kept, mut depth, mut in_string, mut is_escaped) = (Vec::new(), 0usize, false, false);
    for &byte in json {
        let (opens, closes) = (!in_string && b"[{".contains(&byte), !in_string && b"]}".contains(&byte));
        in_string ^= byte == b'"' && !is_escaped;
        is_escaped = in_string && byte == b'\\' && !is_escaped;
        depth += usize::from(opens);
        if depth <= DEPTH {
            kept.push(byte);
        } else if opens && depth == DEPTH + 1 {
            kept.extend(b"null");
        }
        depth = depth.saturating_sub(closes.into());
    }
    kept
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    #[test]
    fn what_is_too_deep_is_cut_and_its_neighbours_stay() {
        let text = format!(r#"[{}"]\"\\"{}, "[\\", {{"a": 1}}]"#, "[".repeat(5000), "]".repeat(5000));
        let list: Value = super::parse(text.as_bytes()).unwrap();
        assert_eq!((list[1].as_str(), list[2]["a"].as_i64()), (Some("[\\"), Some(1)));
        assert!(super::parse::<Value>(b"[1").is_err());
    }
}
