//! From bytes to documents: encodings, syntax and limits.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{MAX_DEPTH, MAX_NODES, MAX_OBJECTS};

/// Decodes UTF-8 or UTF-16, with or without a byte order mark, and makes every line end in `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let text = match bytes {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|fault| {
            let good = String::from_utf8_lossy(&bytes[..fault.utf8_error().valid_up_to()]);
            let (line, column) =
                (good.split('\n').count(), good.rsplit('\n').next().unwrap_or_default().chars().count() + 1);
            format!("line {line}, column {column}: the text is neither UTF-8 nor UTF-16. Save the file as UTF-8")
        })?,
    };
    // Joining files leaves their byte order marks at the start of lines.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}').to_owned())
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, rest) = bytes.as_chunks::<2>();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
    text.ok().filter(|_| rest.is_empty()).ok_or_else(|| "the text starts as UTF-16 but is cut off or damaged".into())
}

/// Reads YAML documents the way kubectl does: `yes` is true and `0644` is octal.
pub(super) fn yaml<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, String> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: 2 * MAX_OBJECTS,
            max_nodes: MAX_NODES,
            max_events: 4 * MAX_NODES,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|fault| {
        format!(
            "not valid YAML or JSON: {}{}",
            fault.render_with_formatter(&serde_saphyr::UserMessageFormatter),
            hint(text)
        )
    })
}

/// Points at what pasting leaves behind, which the parser stumbles over only later, or which cannot be seen.
fn hint(text: &str) -> String {
    let trace = |line: &str| {
        [(line.contains('\u{a0}'), "a no-break space"), (line.starts_with("```"), "a Markdown fence")]
            .into_iter()
            .find(|(found, _)| *found)
    };
    let found = text.lines().zip(1..).find_map(|(line, number)| Some((number, trace(line)?.1)));
    found.map(|(number, what)| format!(". Line {number} has {what}")).unwrap_or_default()
}

/// Blanks `//` and `/* */` comments, keeping every line and column, if that leaves JSON.
pub(super) fn without_json_comments(text: String) -> String {
    if !text.trim_start().starts_with(['{', '[', '/']) {
        return text;
    }
    let (mut plain, mut rest) = (String::with_capacity(text.len()), &*text);
    while let Some(start) = rest.find(['"', '/']) {
        let (before, token) = rest.split_at(start);
        let string = || {
            serde_json::Deserializer::from_str(token)
                .into_iter::<&serde_json::value::RawValue>()
                .next()?
                .ok()
                .map(|string| string.get().len())
        };
        let (length, is_comment) = match token.as_bytes() {
            [b'/', b'/', ..] => (token.find('\n').or(Some(token.len())), true),
            [b'/', b'*', ..] => (token[2..].find("*/").map(|end| end + 4), true),
            _ => (string(), false),
        };
        let Some(length) = length else { return text };
        plain += before;
        plain.extend(token[..length].chars().map(|c| if is_comment && c != '\n' { ' ' } else { c }));
        rest = &token[length..];
    }
    plain += rest;
    let is_json =
        serde_json::Deserializer::from_str(&plain).into_iter::<serde::de::IgnoredAny>().all(|value| value.is_ok());
    if is_json { plain } else { text }
}

/// Reads JSON values that follow one another, under the same limits as YAML.
pub(super) fn json_stream(text: &str) -> Result<Vec<Value>, String> {
    let values = serde_json::Deserializer::from_str(text).into_iter::<&serde_json::value::RawValue>();
    let documents: Result<Vec<&str>, _> = values.map(|value| value.map(|value| value.get())).collect();
    yaml(&documents.map_err(|fault| format!("not valid JSON: {fault}"))?.join("\n---\n"))
}

/// Writes one YAML document, with every string on one line.
pub fn to_yaml(document: &Value) -> String {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    // JSON is YAML too.
    serde_saphyr::to_string_with_options(document, options).unwrap_or_else(|_| format!("{document}\n"))
}
