//! Limits on untrusted input, so that no event can exhaust a service's memory or stack. An event is a message of
//! manifests that a user publishes on the bus.

use serde_saphyr::{Budget, Error, ExternalMessageSource, budget::BudgetBreach, granit_parser::ErrorKind};

/// The most bytes in one event.
pub const MAX_BYTES: usize = 4 << 20;
/// The most bytes in the files of one Bundle, and in what one chart renders.
pub const MAX_BUNDLE_BYTES: usize = 32 << 20;
/// The most objects in one event.
pub const MAX_OBJECTS: usize = 10_000;
/// The deepest nesting of maps and lists.
pub const MAX_DEPTH: usize = 64;
/// The most scalars, maps and lists in one event.
pub const MAX_NODES: usize = 500_000;
/// The most bytes that parameters may add to one template.
pub const MAX_ADDED: usize = 1 << 20;

/// The most text in one event once its aliases are expanded.
const MAX_TEXT: usize = 4 * MAX_BYTES;
/// The most anchors in one event, and the most aliases.
const MAX_ANCHORS: usize = 50_000;
const MAX_MERGES: usize = 10_000;
/// The most nodes that the parser may copy for anchors. It copies a node once for every anchor that encloses it, so
/// nested anchors multiply its memory.
const MAX_COPIES: usize = 2 * MAX_NODES;

/// Fails if an event of this size is above [`MAX_BYTES`].
pub fn check_size(bytes: usize) -> Result<(), String> {
    if bytes > MAX_BYTES {
        return Err(format!(
            "the event is too large: {bytes} bytes, and the limit is {MAX_BYTES}. Split it into several"
        ));
    }
    Ok(())
}

/// The limits in the form that the YAML parser enforces while it reads. Those that decide its time and memory are
/// divided by `divisor`.
pub(super) fn budget(divisor: usize) -> Option<Budget> {
    serde_saphyr::budget! {
        max_depth: MAX_DEPTH,
        // The parser also counts empty documents, which are not objects.
        max_documents: 2 * MAX_OBJECTS,
        max_nodes: MAX_NODES / divisor,
        max_events: 4 * MAX_NODES,
        max_total_scalar_bytes: MAX_TEXT / divisor,
        max_anchors: MAX_ANCHORS,
        max_aliases: MAX_ANCHORS,
        max_merge_keys: MAX_MERGES,
        max_recorded_anchor_events: MAX_COPIES / divisor,
        max_recorded_anchor_bytes: MAX_TEXT / divisor,
        enforce_alias_anchor_ratio: false,
    }
}

/// The parser's limits for a file of [`MAX_BUNDLE_BYTES`]. The limits on YAML anchors stay the same as for an event.
pub(super) fn large_budget() -> Option<Budget> {
    let mut budget = budget(1)?;
    let times = MAX_BUNDLE_BYTES / MAX_BYTES;
    (budget.max_nodes, budget.max_events, budget.max_total_scalar_bytes) =
        (times * MAX_NODES, times * budget.max_events, 2 * MAX_BUNDLE_BYTES);
    Some(budget)
}

/// Describes the limit that the input has exceeded; `None` if the parser failed for another reason.
pub(super) fn exceeded(error: &Error) -> Option<String> {
    let too_deep = || format!("it is nested more than {MAX_DEPTH} levels deep");
    let more_than = |limit: usize, what: &str| format!("there are more than {limit} {what}");
    Some(match error {
        Error::AliasError { error, .. } => return exceeded(error),
        // The YAML scanner reads ahead of the parser, so it can reach its own limit on nested brackets before the
        // parser reaches `MAX_DEPTH`.
        Error::ExternalMessage { source, .. } => match &**source {
            ExternalMessageSource::Parser(error) if *error.kind() == ErrorKind::RecursionLimitExceeded => too_deep(),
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
