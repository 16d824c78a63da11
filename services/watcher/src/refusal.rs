//! Turns a plane's error about one object into a message for the user who sent the object.

use berth_kube::Error;

/// The start of server-side apply's message about a wrong field. It comes with status 500, and would otherwise be
/// retried as an outage.
pub(crate) const SCHEMA_ERROR: &str = "failed to create typed patch object";
/// How many of the fields in one error message are looked up in the user's file, to report a line and a column.
const MAX_FIELDS: usize = 4;

/// Why an object was not stored or deleted.
pub(crate) struct Refusal {
    /// The server's message on one line.
    pub message: String,
    /// The paths of the fields that may be at fault, the likeliest first.
    pub fields: Vec<String>,
}

impl From<&Error> for Refusal {
    fn from(error: &Error) -> Self {
        // Truncate the message, because it can list every field of a large object.
        let message = format!("{:.4000}", error.to_string());
        let message = message
            .split_once(SCHEMA_ERROR)
            .and_then(|(_, rest)| rest.split_once("): "))
            .map_or(&*message, |(_, cause)| cause);
        let cause = error.details().causes.and_then(|causes| causes.into_iter().next()?.field);
        let named = message.split_whitespace().filter(|word| word.starts_with('.'));
        let named = named.map(|word| word.trim_end_matches(':').to_owned());
        let fields = cause.map(|field| format!(".{field:.1000}")).into_iter().chain(named).take(MAX_FIELDS).collect();
        let message = message
            .replace("field not declared in schema", "unknown field")
            .replace("\n  .", "; .")
            .replace(":; ", ": ")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        Self { message: format!("{message:.1000}"), fields }
    }
}
