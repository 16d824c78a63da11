//! Tells the person at the terminal, on stderr, how a long operation is going.

use std::{fmt::Display, io::Write};

/// Replaces control characters other than line breaks. Messages quote users and servers, whose text could otherwise
/// inject escape sequences into the terminal.
pub fn printable(text: impl Display) -> String {
    text.to_string().chars().map(|c| if c.is_control() && c != '\n' { '\u{fffd}' } else { c }).collect()
}

fn say(symbol: char, text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{symbol} {}", printable(text));
}

/// Says that a step has begun.
pub fn acting(text: impl Display) {
    say('►', text);
}

/// Says what the command is waiting for, or gives a warning.
pub fn waiting(text: impl Display) {
    say('◎', text);
}

/// Says that a step has succeeded.
pub fn done(text: impl Display) {
    say('✔', text);
}

/// Says that a step has failed.
pub fn failed(text: impl Display) {
    say('✗', text);
}

/// Like [`printable`], and also replaces line breaks with spaces, so that the text fits in a table cell.
pub fn cell(text: impl Display) -> String {
    printable(text).replace('\n', " ")
}

/// Truncates text to at most `max_chars` characters. Truncated text ends in `…`.
pub fn cut(text: &str, max_chars: usize) -> String {
    if text.chars().count() <= max_chars {
        text.into()
    } else {
        text.chars().take(max_chars - 1).chain(['…']).collect()
    }
}
