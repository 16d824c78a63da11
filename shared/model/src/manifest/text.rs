//! Converts between bytes, text and YAML documents.

use std::{cell::Cell, rc::Rc};

use encoding_rs::UTF_8;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::limits;
use crate::{deprecated, names::abridge};

/// The bytes that a YAML node takes in JSON besides its text: two quotes or brackets, and a comma or colon.
const NODE_BYTES: usize = 3;

/// Decodes a file in UTF-8 or UTF-16, and makes every line end in `\n`. Not for passwords, which it would change.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, is_malformed) = deprecated::encoding_without_bom(bytes).decode(bytes);
    if !is_malformed {
        return Ok(deprecated::normalize_lines(&text));
    }
    if encoding != UTF_8 {
        return Err("the text starts as UTF-16 but is cut off or damaged".into());
    }
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let (line, column) = (valid.split('\n').count(), valid.rsplit('\n').next().unwrap_or_default().chars().count() + 1);
    Err(format!("line {line}, column {column}: the text is neither UTF-8 nor UTF-16. Save the file as UTF-8"))
}

/// Reads YAML documents the way kubectl does: `yes` is true and `0644` is octal. Also returns roughly how many bytes
/// they would take as JSON.
pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<(Vec<T>, usize), String> {
    parse_with(text, options(1))
}

/// Like [`parse`], with the higher limits for a Bundle's files.
pub(super) fn parse_large(text: &str) -> Result<Vec<Value>, String> {
    let mut options = options(1);
    options.budget = limits::large_budget();
    parse_with(text, options).map(|(documents, _)| documents)
}

fn parse_with<T: DeserializeOwned>(text: &str, options: serde_saphyr::Options) -> Result<(Vec<T>, usize), String> {
    let weight = Rc::new(Cell::new(0));
    let options = options.with_budget_report({
        let weight = weight.clone();
        move |read| weight.set(read.total_scalar_bytes + NODE_BYTES * read.nodes)
    });
    let documents = serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let place = error.location().map(|at| format!("line {}, column {}: ", at.line(), at.column()));
        match limits::exceeded(&error) {
            Some(limit) => place.unwrap_or_default() + &limit,
            None => {
                let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
                format!("not valid YAML or JSON: {}{}", abridge(&cause), hint(text))
            }
        }
    })?;
    Ok((documents, weight.get()))
}

/// Whether the parser gets to the end of the text, or to a syntax error, within the limits divided by `divisor`.
pub(super) fn stays_within(text: &str, divisor: usize) -> bool {
    let parsed: Result<Vec<Value>, _> = serde_saphyr::from_multiple_with_options(text, options(divisor));
    parsed.err().is_none_or(|error| limits::exceeded(&error).is_none())
}

fn options(divisor: usize) -> serde_saphyr::Options {
    serde_saphyr::options! {
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: limits::budget(divisor),
    }
}

/// A hint to append to a syntax error. It names the first line with a no-break space or a Markdown fence, which copying
/// from a web page often leaves behind. The parser's own error points to another line, or to an invisible character.
fn hint(text: &str) -> String {
    let paste_artifact = |line: &str| {
        [(line.contains('\u{a0}'), "a no-break space"), (line.starts_with("```"), "a Markdown fence")]
            .into_iter()
            .find(|(found, _)| *found)
    };
    let found = text.lines().zip(1..).find_map(|(line, number)| Some((number, paste_artifact(line)?.1)));
    found.map(|(number, what)| format!(". Line {number} has {what}")).unwrap_or_default()
}

/// Writes one YAML document, with every string on one line.
pub fn to_yaml(document: &Value) -> String {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    // The serializer refuses a few documents. Those are written as JSON, which is valid YAML.
    let text = serde_saphyr::to_string_with_options(document, options).unwrap_or_else(|_| format!("{document}\n"));
    // If the text starts with a slash, add a document marker. Otherwise our own parser could take the line for a
    // comment in JSON.
    if text.starts_with('/') { format!("---\n{text}") } else { text }
}

/// Writes JSON that also parses unchanged as YAML, which is how Helm and server-side apply read it. It escapes the
/// characters that a YAML parser would refuse (DEL), or take for line breaks and change (U+0085, U+2028).
pub fn to_json(document: &Value) -> String {
    let plain = document.to_string();
    let mut json = String::with_capacity(plain.len());
    for c in plain.chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}' => {
                json += &format!("\\u{:04x}", u32::from(c));
            }
            c => json.push(c),
        }
    }
    json
}
