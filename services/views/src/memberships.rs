//! An index from users and groups to their Accounts, so that a request need not list all Accounts.
//!
//! The index only says which Accounts to read. Each is then read from the plane, so a member who was removed loses
//! access at once. A member who was added gains access as soon as the watch delivers that change, as with a new
//! RoleBinding.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    pin::pin,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use berth_kube::{Api, ObjectExt, WatchEvent};
use berth_model::{kinds::Account, well_known};
use futures::StreamExt;
use serde_json::Value;

use crate::{front_proxy::Caller, kind::ViewKind};

const RETRY: Duration = Duration::from_millis(500);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Subject {
    Person(String),
    Group(String),
}

#[derive(Default)]
struct Index {
    subjects_by_account: HashMap<String, Vec<Subject>>,
    accounts_by_subject: HashMap<Subject, BTreeSet<String>>,
}

impl Index {
    /// Records an Account's members or, for `None`, that it is gone.
    fn set(&mut self, name: &str, stored: Option<&Value>) {
        for subject in self.subjects_by_account.remove(name).into_iter().flatten() {
            if self
                .accounts_by_subject
                .get_mut(&subject)
                .is_some_and(|accounts| accounts.remove(name) && accounts.is_empty())
            {
                self.accounts_by_subject.remove(&subject);
            }
        }
        let Some(Ok(account)) = stored.map(Account::from_platform) else { return };
        for member in account.spec.subjects {
            let subject = match member.is_group() {
                true => Subject::Group(member.name),
                false => Subject::Person(well_known::person(&member.principal()).into()),
            };
            self.accounts_by_subject.entry(subject.clone()).or_default().insert(name.into());
            self.subjects_by_account.entry(name.into()).or_default().push(subject);
        }
    }
}

/// The index, shared by all requests. It holds `None` while the watch on Accounts is not running.
#[derive(Default)]
pub(crate) struct Memberships(Mutex<Option<Index>>);

impl Memberships {
    fn lock(&self) -> MutexGuard<'_, Option<Index>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The names of the caller's Accounts; `None` if they are not known now.
    pub fn of(&self, caller: &Caller) -> Option<BTreeSet<String>> {
        let person = Subject::Person(well_known::person(&caller.user).into());
        let subjects = caller.groups.iter().cloned().map(Subject::Group).chain([person]);
        let index = self.lock();
        let accounts = &index.as_ref()?.accounts_by_subject;
        Some(subjects.filter_map(|subject| accounts.get(&subject)).flatten().cloned().collect())
    }

    /// Keeps the index up to date by listing and watching the Accounts, and lists again whenever the watch ends. `api`
    /// returns the latest client for the plane, or `None` if there is none yet.
    pub async fn follow(&self, api: impl Fn() -> Option<Api>) -> Infallible {
        loop {
            if let Some(api) = api()
                && let Err(error) = self.list_and_watch(&api).await
            {
                tracing::debug!("listing the Accounts again: {error}");
            }
            *self.lock() = None;
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn list_and_watch(&self, api: &Api) -> Result<(), berth_kube::Error> {
        let (collection, mut index) = (ViewKind::Accounts.resource().within(""), Index::default());
        let (accounts, version) = api.list_with_version(&collection).await?;
        accounts.into_iter().for_each(|account| index.set(account.name(), Some(&account)));
        let mut events = pin!(api.watch(&collection, &version).await?);
        *self.lock() = Some(index);
        while let Some(WatchEvent { change, object }) = events.next().await.transpose()? {
            if let Some(index) = self.lock().as_mut().filter(|_| change != "BOOKMARK") {
                index.set(object.name(), Some(&object).filter(|_| change != "DELETED"));
            }
        }
        Ok(())
    }
}
