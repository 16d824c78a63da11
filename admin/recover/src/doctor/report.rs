//! The results of the checks.

use serde::Serialize;

/// The result of one check.
#[derive(Serialize)]
pub struct Finding {
    /// What was checked.
    pub check: String,
    /// Whether the check has passed.
    pub ok: bool,
    /// What was found.
    pub message: String,
    /// What to do about it, if the check has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

/// The results of all checks.
#[derive(Serialize)]
pub struct Report {
    /// In the order in which they ran.
    pub checks: Vec<Finding>,
    /// The most common remedy: the command that starts what is down and renews what is about to expire.
    #[serde(skip)]
    pub(super) start_remedy: &'static str,
}

impl Report {
    /// Adds a check's result, and returns whether it has passed.
    pub(super) fn add(&mut self, check: impl Into<String>, result: anyhow::Result<String>, remedy: &str) -> bool {
        let (ok, message) = (result.is_ok(), result.unwrap_or_else(|error| format!("{error:#}")));
        self.checks.push(Finding { check: check.into(), ok, message, remedy: (!ok).then(|| remedy.into()) });
        ok
    }
}
