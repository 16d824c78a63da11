//! The parts of a NATS server's configuration that describe accounts.

use serde::Serialize;

#[derive(Default, Serialize)]
pub(crate) struct Account {
    /// `enabled`, if the account may have streams.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jetstream: Option<&'static str>,
    pub users: Vec<User>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imports: Option<Vec<Import>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exports: Option<Vec<Export>>,
}

#[derive(Serialize)]
pub(crate) struct User {
    pub user: String,
    pub password: String,
    /// If this is `None`, the user may use every subject of the account.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permissions: Option<Permissions>,
}

#[derive(Serialize)]
pub(crate) struct Permissions {
    pub publish: Subjects,
    pub subscribe: Subjects,
    /// Whether the user may answer a request, whatever its reply subject.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_responses: bool,
}

impl Permissions {
    pub fn allow(publish: Vec<String>, subscribe: Vec<String>) -> Self {
        let [publish, subscribe] = [publish, subscribe].map(|allow| Subjects { allow, deny: None });
        Self { publish, subscribe, allow_responses: false }
    }
}

#[derive(Serialize)]
pub(crate) struct Subjects {
    pub allow: Vec<String>,
    /// Exceptions to `allow`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deny: Option<Vec<String>>,
}

/// A subject that one account exports and another imports, as either of NATS' two kinds of export.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum SharedSubject<Subject> {
    /// The importing account may send requests on it.
    Service(Subject),
    /// The importing account may subscribe to it.
    Stream(Subject),
}

impl SharedSubject<String> {
    pub fn subject(&self) -> &str {
        let (Self::Service(subject) | Self::Stream(subject)) = self;
        subject
    }

    /// The same subject, as the importing account names it.
    pub fn exported_by(&self, account: &'static str) -> SharedSubject<Source> {
        let source = Source { account, subject: self.subject().into() };
        match self {
            Self::Service(_) => SharedSubject::Service(source),
            Self::Stream(_) => SharedSubject::Stream(source),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Source {
    account: &'static str,
    subject: String,
}

#[derive(Serialize)]
pub(crate) struct Export {
    #[serde(flatten)]
    pub subject: SharedSubject<String>,
    /// The accounts that may import it.
    pub accounts: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Import {
    #[serde(flatten)]
    pub source: SharedSubject<Source>,
    /// The subject in the importing account, if it differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
}
