//! From bytes to documents: encodings, syntax and limits.

use std::{borrow::Cow, cell::Cell, rc::Rc};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, value::RawValue};
use serde_saphyr::{Error, ExternalMessageSource, budget::BudgetBreach, granit_parser::ErrorKind};

use super::{MAX_BYTES, MAX_DEPTH, MAX_NODES, MAX_OBJECTS};
use crate::names::abridge;

/// The most text in one event once its aliases are expanded.
const MAX_TEXT: usize = 4 * MAX_BYTES;
/// The most anchors in one event, and the most aliases.
const MAX_ANCHORS: usize = 50_000;
const MAX_MERGES: usize = 10_000;
/// The parser keeps a copy of each anchored node, once for every anchor around it.
const MAX_COPIES: usize = 2 * MAX_NODES;
/// What a node takes in JSON besides its text: two quotes or brackets, and a comma or colon.
const NODE_BYTES: usize = 3;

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

/// Reads YAML documents the way kubectl does: `yes` is true and `0644` is octal. Also returns their weight.
pub(super) fn yaml<T: DeserializeOwned>(text: &str) -> Result<(Vec<T>, usize), String> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            // Empty ones count too.
            max_documents: 2 * MAX_OBJECTS,
            max_nodes: MAX_NODES,
            max_events: 4 * MAX_NODES,
            max_total_scalar_bytes: MAX_TEXT,
            max_anchors: MAX_ANCHORS,
            max_aliases: MAX_ANCHORS,
            max_merge_keys: MAX_MERGES,
            max_recorded_anchor_events: MAX_COPIES,
            max_recorded_anchor_bytes: MAX_TEXT,
            enforce_alias_anchor_ratio: false,
        },
    };
    let weight = Rc::new(Cell::new(0));
    let options = options.with_budget_report({
        let weight = weight.clone();
        move |read| weight.set(read.total_scalar_bytes + NODE_BYTES * read.nodes)
    });
    let documents = serde_saphyr::from_multiple_with_options(&json_as_yaml(text), options).map_err(|fault| {
        let place = fault.location().map(|at| format!("line {}, column {}: ", at.line(), at.column()));
        match broken_limit(&fault) {
            Some(limit) => place.unwrap_or_default() + &limit,
            None => {
                let cause = fault.render_with_formatter(&serde_saphyr::UserMessageFormatter);
                format!("not valid YAML or JSON: {}{}", abridge(&cause), hint(text))
            }
        }
    })?;
    Ok((documents, weight.get()))
}

/// Says which limit the parser stopped at, if that is why it stopped.
fn broken_limit(fault: &Error) -> Option<String> {
    let too_deep = || format!("it is nested more than {MAX_DEPTH} levels deep");
    let more_than = |limit: usize, what: &str| format!("there are more than {limit} {what}");
    Some(match fault {
        Error::AliasError { error, .. } => return broken_limit(error),
        // The scanner reads ahead, and can meet its own limit on brackets first.
        Error::ExternalMessage { source, .. } => match &**source {
            ExternalMessageSource::Parser(fault) if *fault.kind() == ErrorKind::RecursionLimitExceeded => too_deep(),
            _ => return None,
        },
        Error::Budget { breach, .. } => match breach {
            BudgetBreach::Depth { .. } => too_deep(),
            BudgetBreach::Documents { .. } => {
                format!("there are too many documents: the limit is {MAX_OBJECTS} objects")
            }
            BudgetBreach::Nodes { .. } => more_than(MAX_NODES, "scalars, maps and lists, with aliases expanded"),
            BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
                more_than(MAX_TEXT, "bytes of text, with anchors and aliases expanded")
            }
            BudgetBreach::Anchors { .. } => more_than(MAX_ANCHORS, "anchors"),
            BudgetBreach::Aliases { .. } => more_than(MAX_ANCHORS, "aliases"),
            BudgetBreach::MergeKeys { .. } => more_than(MAX_MERGES, "merge keys"),
            BudgetBreach::RecordedAnchorEvents { .. } => {
                more_than(MAX_COPIES, "scalars and brackets under anchors, counted once for each anchor")
            }
            _ => return None,
        },
        _ => return None,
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
        let (length, is_comment) = match token.as_bytes() {
            [b'/', b'/', ..] => (token.find('\n').or(Some(token.len())), true),
            [b'/', b'*', ..] => (token[2..].find("*/").map(|end| end + 4), true),
            _ => (string_length(token), false),
        };
        let Some(length) = length else { return text };
        plain += before;
        plain.extend(token[..length].chars().map(|c| if is_comment && c != '\n' { ' ' } else { c }));
        rest = &token[length..];
    }
    plain += rest;
    let is_json = serde_json::Deserializer::from_str(&plain).into_iter::<IgnoredAny>().all(|value| value.is_ok());
    if is_json { plain } else { text }
}

/// The bytes of the JSON string that a text starts with, quotes included.
fn string_length(text: &str) -> Option<usize> {
    Some(serde_json::Deserializer::from_str(text).into_iter::<&RawValue>().next()?.ok()?.get().len())
}

/// Respells the two things that JSON allows and YAML does not, keeping every line. Any other text stays as it is.
fn json_as_yaml(text: &str) -> Cow<'_, str> {
    /// YAML looks 1024 characters ahead for a key's colon, unless `?` announces the key.
    const LONG_KEY: usize = 1000;
    if serde_json::from_str::<IgnoredAny>(text).is_err() {
        return text.into();
    }
    let (mut yaml, mut rest) = (String::with_capacity(text.len()), text);
    while let Some((start, length)) = rest.find('"').and_then(|start| Some((start, string_length(&rest[start..])?))) {
        yaml += &rest[..start];
        let (string, after) = rest[start..].split_at(length);
        let mut escaped = String::new();
        for c in string.chars() {
            match c {
                '\u{7f}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}' => escaped += &format!("\\u{:04x}", u32::from(c)),
                c => escaped.push(c),
            }
        }
        let next = after.trim_start();
        if next.starts_with(':') && escaped.len() + after.len() - next.len() > LONG_KEY {
            yaml += "? ";
        }
        yaml += &escaped;
        rest = after;
    }
    (yaml + rest).into()
}

/// Reads JSON values that follow one another, under the same limits as YAML.
pub(super) fn json_stream(text: &str) -> Result<(Vec<Value>, usize), String> {
    let values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let documents: Result<Vec<_>, _> = values.map(|value| value.map(|value| json_as_yaml(value.get()))).collect();
    yaml(&documents.map_err(|fault| format!("not valid JSON: {fault}"))?.join("\n---\n"))
}

/// Writes one YAML document, with every string on one line.
pub fn to_yaml(document: &Value) -> String {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    // JSON is YAML too.
    let text = serde_saphyr::to_string_with_options(document, options).unwrap_or_else(|_| format!("{document}\n"));
    // A first key that starts with a slash could be read as a comment in JSON.
    if text.starts_with('/') { format!("---\n{text}") } else { text }
}
