//! Kept only for compatibility with earlier releases: old names, and handling for input that the text decoder or the
//! YAML parser would otherwise reject. Do not accept further forms of such input.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use serde::de::IgnoredAny;
use serde_json::{Deserializer, value::RawValue};

use crate::{
    Engine, Object, Planner, Readiness, Selector, Spec, Time, Write,
    kinds::{AccessSpec, Account, Cluster, ClusterRequest, Nodes, SpaceRef, SpaceReservation, StrayNamespace},
    trace::TraceContext,
};

/// The old name of [`Lookup`](crate::Lookup).
#[deprecated(note = "renamed to `Lookup`")]
pub use crate::Lookup as Fate;

/// The old name of [`Dependency`](crate::references::Dependency).
#[deprecated(note = "renamed to `Dependency`")]
pub use crate::references::Dependency as Tie;

/// The old name of [`NAMESPACE_FINALIZER`](crate::well_known::NAMESPACE_FINALIZER).
#[deprecated(note = "renamed to `NAMESPACE_FINALIZER`")]
pub const HOME_FINALIZER: &str = crate::well_known::NAMESPACE_FINALIZER;

/// The old name of [`documents_with_size`](crate::manifest::documents_with_size).
#[deprecated(note = "renamed to `documents_with_size`")]
pub fn weighed_documents(bytes: &[u8]) -> Result<(Vec<serde_json::Value>, usize), String> {
    crate::manifest::documents_with_size(bytes)
}

/// The old name of [`DnsLabel`](crate::DnsLabel).
#[deprecated(note = "renamed to `DnsLabel`")]
pub type Label = crate::DnsLabel;

/// The old name of [`InvalidName`](crate::InvalidName).
#[deprecated(note = "renamed to `InvalidName`")]
pub type BadName = crate::InvalidName;

/// The old name of [`Readiness`].
#[deprecated(note = "renamed to `Readiness`")]
pub type Verdict = Readiness;

/// The old name of [`well_known`](crate::well_known).
#[deprecated(note = "renamed to `well_known`")]
pub mod marks {
    pub use crate::well_known::*;
}

/// The old name of [`placement`](crate::placement).
#[deprecated(note = "renamed to `placement`")]
pub mod seating {
    pub use crate::placement::*;
}

/// [`Reason::Braked`](crate::Reason::Braked), as it is stored. It is exported from [`crate::brake`].
#[deprecated(note = "use `Reason::Braked`")]
pub const BRAKED: &str = "Braked";

/// The old names in [`crate::kinds`].
pub(crate) mod kinds {
    /// [`Reason::LimitedByMaxTTL`](crate::Reason::LimitedByMaxTTL), as it is stored.
    #[deprecated(note = "use `Reason::LimitedByMaxTTL`")]
    pub const LIMITED_BY_MAX_TTL: &str = "LimitedByMaxTTL";

    /// [`Reason::AlreadyUsed`](crate::Reason::AlreadyUsed), as it is stored.
    #[deprecated(note = "use `Reason::AlreadyUsed`")]
    pub const ALREADY_USED: &str = "AlreadyUsed";

    /// [`Reason::WaitingForBundles`](crate::Reason::WaitingForBundles), as it is stored.
    #[deprecated(note = "use `Reason::WaitingForBundles`")]
    pub const WAITING_FOR_BUNDLES: &str = "WaitingForBundles";

    /// [`Reason::NamespaceTaken`](crate::Reason::NamespaceTaken), as it is stored.
    #[deprecated(note = "use `Reason::NamespaceTaken`")]
    pub const NAMESPACE_TAKEN: &str = "NamespaceTaken";

    /// [`Reason::Waiting`](crate::Reason::Waiting), as it is stored.
    #[deprecated(note = "use `Reason::Waiting`")]
    pub const DELIVERY_WAITING: &str = "Waiting";

    /// The old name of [`MetadataTemplate`](crate::kinds::MetadataTemplate).
    #[deprecated(note = "renamed to `MetadataTemplate`")]
    pub type Markings = crate::kinds::MetadataTemplate;

    /// The old name of [`DeliveredObject`](crate::kinds::DeliveredObject).
    #[deprecated(note = "renamed to `DeliveredObject`")]
    pub type Placed = crate::kinds::DeliveredObject;

    /// The old name of [`TemplateInstanceStatus`](crate::kinds::TemplateInstanceStatus).
    #[deprecated(note = "renamed to `TemplateInstanceStatus`")]
    pub type Deployment = crate::kinds::TemplateInstanceStatus;

    /// The old name of [`ClusterStatus`](crate::kinds::ClusterStatus).
    #[deprecated(note = "renamed to `ClusterStatus`")]
    pub type Endpoints = crate::kinds::ClusterStatus;

    /// The old name of [`SpaceReservation`](crate::kinds::SpaceReservation).
    #[deprecated(note = "renamed to `SpaceReservation`")]
    pub type Seat = crate::kinds::SpaceReservation;

    /// The old name of [`SchedulerConfigStatus`](crate::kinds::SchedulerConfigStatus).
    #[deprecated(note = "renamed to `SchedulerConfigStatus`")]
    pub type Books = crate::kinds::SchedulerConfigStatus;

    /// The old name of [`PurposeStatus`](crate::kinds::PurposeStatus).
    #[deprecated(note = "renamed to `PurposeStatus`")]
    pub type Ledger = crate::kinds::PurposeStatus;

    /// The old name of [`AccountStatus`](crate::kinds::AccountStatus).
    #[deprecated(note = "renamed to `AccountStatus`")]
    pub type Holdings = crate::kinds::AccountStatus;

    /// The old name of [`AccountQuotaStatus`](crate::kinds::AccountQuotaStatus).
    #[deprecated(note = "renamed to `AccountQuotaStatus`")]
    pub type Split = crate::kinds::AccountQuotaStatus;

    /// The old name of [`BundleStatus`](crate::kinds::BundleStatus).
    #[deprecated(note = "renamed to `BundleStatus`")]
    pub type Spread = crate::kinds::BundleStatus;

    /// The old name of [`DeliveryStatus`](crate::kinds::DeliveryStatus).
    #[deprecated(note = "renamed to `DeliveryStatus`")]
    pub type Receipt = crate::kinds::DeliveryStatus;

    /// The old name of [`SpaceStatus`](crate::kinds::SpaceStatus).
    #[deprecated(note = "renamed to `SpaceStatus`")]
    pub type Opening = crate::kinds::SpaceStatus;

    /// The old name of [`AccessStatus`](crate::kinds::AccessStatus).
    #[deprecated(note = "renamed to `AccessStatus`")]
    pub type Issued = crate::kinds::AccessStatus;

    /// The old name of [`AccessRequestStatus`](crate::kinds::AccessRequestStatus).
    #[deprecated(note = "renamed to `AccessRequestStatus`")]
    pub type Delivered = crate::kinds::AccessRequestStatus;

    /// The old name of [`ClusterRequestStatus`](crate::kinds::ClusterRequestStatus).
    #[deprecated(note = "renamed to `ClusterRequestStatus`")]
    pub type Assignment = crate::kinds::ClusterRequestStatus;
}

impl AccessSpec {
    /// The old name of [`Self::is_namespace_only`].
    #[deprecated(note = "renamed to `is_namespace_only`")]
    pub fn is_home(&self) -> bool {
        self.is_namespace_only()
    }
}

impl ClusterRequest {
    /// The old name of [`Self::assigned_cluster`].
    #[deprecated(note = "renamed to `assigned_cluster`")]
    pub fn committed(&self) -> Option<crate::Key> {
        self.assigned_cluster()
    }
}

impl Readiness {
    /// The old name of [`Self::reconciling`].
    #[deprecated(note = "renamed to `reconciling`")]
    pub fn working(phase: &'static str, reason: &str, message: impl Into<String>) -> Self {
        Self::reconciling(phase, reason, message)
    }

    /// The old name of [`Self::is_reconciling`].
    #[deprecated(note = "renamed to `is_reconciling`")]
    pub fn is_working(&self) -> bool {
        self.is_reconciling()
    }
}

impl<S: Spec> Object<S> {
    /// The old name of [`Self::acknowledge_reconcile`].
    #[deprecated(note = "renamed to `acknowledge_reconcile`")]
    pub fn answer_reconcile(&self) -> Option<Write> {
        self.acknowledge_reconcile()
    }

    /// The old name of [`Self::update_status`].
    #[deprecated(note = "renamed to `update_status`")]
    pub fn report(&self, readiness: &Readiness, detail: S::Detail, now: Time) -> Option<Write> {
        self.update_status(readiness, detail, now)
    }

    /// The old name of [`Self::set_conditions`].
    #[deprecated(note = "renamed to `set_conditions`")]
    pub fn say(&self, readiness: &Readiness, now: Time) -> Option<Write> {
        self.set_conditions(readiness, now)
    }
}

impl Account {
    /// The old name of [`Self::reservation`].
    #[deprecated(note = "renamed to `reservation`")]
    pub fn seat(&self, space: &str) -> Option<&SpaceReservation> {
        self.reservation(space)
    }
}

impl<P: Planner> Engine<P> {
    /// The old name of [`Self::forget_old_deletions`].
    #[deprecated(note = "renamed to `forget_old_deletions`")]
    pub fn tidy(&mut self, now: Time) {
        self.forget_old_deletions(now)
    }
}

impl SpaceRef {
    /// The old name of [`Self::impersonated_user`].
    #[deprecated(note = "renamed to `impersonated_user`")]
    pub fn deputy(&self) -> String {
        self.impersonated_user()
    }
}

impl Nodes {
    /// The old name of [`Self::describe`].
    #[deprecated(note = "renamed to `describe`")]
    pub fn remark(self) -> String {
        self.describe()
    }
}

impl Cluster {
    /// The old name of [`Self::has_no_live_worker`].
    #[deprecated(note = "renamed to `has_no_live_worker`")]
    pub fn is_unattended(&self) -> bool {
        self.has_no_live_worker()
    }

    /// The old name of [`Self::has_been_ready`].
    #[deprecated(note = "renamed to `has_been_ready`")]
    pub fn has_served(&self) -> bool {
        self.has_been_ready()
    }
}

impl StrayNamespace {
    /// The old name of [`Self::deletion_annotation`].
    #[deprecated(note = "renamed to `deletion_annotation`")]
    pub fn destruction(&self) -> String {
        self.deletion_annotation()
    }
}

impl TraceContext {
    /// The old name of [`Self::or_latest_in_trace`].
    #[deprecated(note = "renamed to `or_latest_in_trace`")]
    pub fn continued_by(self, latest: Option<Self>) -> Self {
        self.or_latest_in_trace(latest)
    }
}

impl Selector {
    /// The old name of [`Self::index_labels`].
    #[deprecated(note = "renamed to `index_labels`")]
    pub fn anchors(&self) -> Vec<(&str, &str)> {
        self.index_labels()
    }
}

/// Guesses the encoding of a file with no byte order mark. In UTF-16, one of the two bytes of an ASCII first character
/// is zero.
pub(crate) fn encoding_without_bom(bytes: &[u8]) -> &'static Encoding {
    match bytes {
        [1..=0x7F, 0, ..] => UTF_16LE,
        [0, 1..=0x7F, ..] => UTF_16BE,
        _ => UTF_8,
    }
}

/// Converts all line endings to `\n`. Also removes byte order marks, which concatenating files leaves at the start of a
/// line, and the Ctrl-Z with which DOS ends a file.
pub(crate) fn normalize_lines(text: &str) -> String {
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}').to_owned()
}

/// Input for the YAML parser.
pub(crate) struct Yaml {
    pub text: String,
    /// Whether its line numbers are those of the user's file.
    pub keeps_lines: bool,
}

/// Rewrites JSON input that the YAML parser would reject: JSON with comments, several values in a row as jq prints
/// them, or strings that `escape_strings` has to change. Text that is not JSON is returned unchanged.
pub(crate) fn json_as_yaml(text: String) -> Yaml {
    let start = text.trim_start();
    let blanked = start.starts_with(['{', '[', '/']).then(|| blank_comments(&text)).flatten();
    let json = blanked.as_deref().unwrap_or(&text);
    match Deserializer::from_str(json).into_iter().collect::<Result<Vec<&RawValue>, _>>().as_deref() {
        Ok(values @ [first, _, ..]) if first.get().starts_with(['{', '[']) => {
            let documents: Vec<String> = values.iter().map(|value| escape_strings(value.get())).collect();
            Yaml { text: documents.join("\n---\n"), keeps_lines: false }
        }
        Ok([_]) => Yaml { text: escape_strings(json), keeps_lines: true },
        Ok(_) => Yaml { text: json.into(), keeps_lines: true },
        Err(_) => Yaml { text, keeps_lines: true },
    }
}

/// Replaces `//` and `/* */` comments with spaces, so that line and column numbers do not change. Returns `None` if the
/// text cannot be JSON.
fn blank_comments(text: &str) -> Option<String> {
    let (mut json, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(start) = rest.find(['"', '/']) {
        let (before, token) = rest.split_at(start);
        let (length, is_comment) = match token.as_bytes() {
            [b'/', b'/', ..] => (token.find('\n').unwrap_or(token.len()), true),
            [b'/', b'*', ..] => (token[2..].find("*/")? + 4, true),
            _ => (string_length(token)?, false),
        };
        json += before;
        json.extend(token[..length].chars().map(|c| if is_comment && c != '\n' { ' ' } else { c }));
        rest = &token[length..];
    }
    Some(json + rest)
}

/// Escapes the control characters that JSON allows in a string and YAML does not, and marks very long keys with `?`.
fn escape_strings(json: &str) -> String {
    /// YAML looks only 1024 characters ahead for a key's colon, unless `?` announces the key.
    const LONG_KEY: usize = 1000;
    let (mut yaml, mut rest) = (String::with_capacity(json.len()), json);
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
    yaml + rest
}

/// The length in bytes of the JSON string that `text` starts with, quotes included.
fn string_length(text: &str) -> Option<usize> {
    let mut values = Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next()?.ok().map(|_| values.byte_offset())
}
