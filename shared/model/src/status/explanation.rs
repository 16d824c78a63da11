//! What a condition tells people: the cause, and the remedy if they can do something.

use std::fmt;

/// A cause and its remedy. They are kept apart so that `berth explain` need not split a sentence, and are shown
/// together as a condition's message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Explanation {
    cause: String,
    remedy: Option<String>,
}

impl Explanation {
    /// A cause, without a full stop, and the sentence that says what to do about it.
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: Some(remedy.into()) }
    }

    /// Splits a stored message into its cause and its remedy. `remedy` is the message of the `ActionRequired`
    /// condition.
    pub(super) fn from_stored(message: &str, remedy: Option<&str>) -> Self {
        let cause = remedy.and_then(|remedy| message.strip_suffix(remedy)?.strip_suffix(". "));
        Self { cause: cause.unwrap_or(message).into(), remedy: remedy.map(Into::into) }
    }

    /// What is wrong, or why the object is in its state.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// What to do about it.
    pub fn remedy(&self) -> Option<&str> {
        self.remedy.as_deref()
    }

    /// Starts the cause with `subject` and a colon, for use in another object's status.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self { cause: format!("{subject}: {}", self.cause), ..self }
    }

    /// Appends a sentence: to the remedy if there is one, and otherwise to the cause.
    pub fn and(mut self, sentence: impl fmt::Display) -> Self {
        *self.remedy.as_mut().unwrap_or(&mut self.cause) += &format!(". {sentence}");
        self
    }

    /// Adds a remedy, after any that it has.
    pub fn with_remedy(self, remedy: impl Into<String>) -> Self {
        if self.remedy.is_some() { self.and(remedy.into()) } else { Self::new(self.cause, remedy) }
    }
}

/// A cause without a remedy.
impl<Cause: Into<String>> From<Cause> for Explanation {
    fn from(cause: Cause) -> Self {
        Self { cause: cause.into(), remedy: None }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, ". {remedy}"))
    }
}
