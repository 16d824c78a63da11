//! Decides which of the plane's objects one user may see. Pure.

use std::collections::BTreeMap;

use berth_model::{DnsLabel, Selector, kinds::*, well_known};
use serde_json::Value;

use crate::{
    front_proxy::Caller,
    kind::ViewKind,
    objects::{account_view, cluster_view, purpose_view, quota_view, space_view},
};

/// What is needed to decide what one user sees.
pub(crate) struct Visibility {
    pub caller: Caller,
    /// Whether RBAC lets the user list the stored objects themselves. Filtering would then hide nothing from them.
    pub sees_all: bool,
    /// The Accounts that were read for this request, by name. The user need not be a member of them all.
    pub accounts: BTreeMap<String, Account>,
}

impl Visibility {
    pub fn new(caller: &Caller, sees_all: bool, accounts: &[Value]) -> Self {
        let accounts = accounts.iter().filter_map(|account| Account::from_platform(account).ok());
        Self {
            caller: caller.clone(),
            sees_all,
            accounts: accounts.map(|account| (account.key.name().into(), account)).collect(),
        }
    }

    /// The label selector for the spaces of the user's accounts.
    pub fn space_selector(&self) -> String {
        let (label, joined) = (well_known::ACCOUNT, self.accounts.values().filter(|account| self.is_member(account)));
        let names = joined.map(|account| account.key.name()).filter(|name| Selector::check_label(label, name).is_ok());
        match names.collect::<Vec<_>>().join(",") {
            // The user has no account, so use a selector that matches nothing. The list call is still needed, for its
            // resourceVersion.
            none if none.is_empty() => format!("{label},!{label}"),
            names => format!("{label} in ({names})"),
        }
    }

    pub fn is_member(&self, account: &Account) -> bool {
        account.spec.has_member(&self.caller.user, &self.caller.groups)
    }

    /// The view of a stored object; `None` if the user may not see it.
    pub fn view_of(&self, kind: ViewKind, stored: &Value) -> Option<Value> {
        match kind {
            ViewKind::Accounts => (self.sees_all || self.is_member(&Account::from_platform(stored).ok()?))
                .then(|| account_view(stored.clone())),
            ViewKind::Spaces => {
                let space = Space::from_platform(stored).ok().filter(Space::is_space)?;
                let account = self.accounts.get(space.account()).filter(|account| space.belongs_to(account));
                (self.sees_all || account.is_some_and(|account| self.is_member(account)))
                    .then(|| space_view(&space, stored))
            }
            ViewKind::Quotas => {
                let quota = AccountQuota::from_platform(stored).ok()?;
                (self.sees_all || self.is_member(self.accounts.get(&quota.spec.account)?))
                    .then(|| quota_view(&quota, stored))
            }
            ViewKind::Purposes => {
                let config = SchedulerConfig::from_platform(stored)
                    .ok()
                    .filter(|config| config.key == SchedulerConfigSpec::key())?;
                let person = well_known::person(&self.caller.user);
                let is_listed = |team: &String| team == person || team.starts_with("platform/");
                Some(purpose_view(&config, stored, |name, purpose| {
                    let is_open = !config.status.detail.restricted.iter().any(|restricted| restricted == name)
                        || purpose.teams.iter().any(is_listed);
                    self.sees_all || is_open && purpose.admits(&DnsLabel::platform())
                }))
            }
            ViewKind::Clusters => {
                let cluster = Cluster::from_platform(stored).ok()?;
                let visible = self.accounts.values().filter(|account| self.sees_all || self.is_member(account));
                let accounts: Vec<&str> = visible
                    .filter(|account| account.spec.may_use(&cluster))
                    .map(|account| account.key.name())
                    .collect();
                let is_visible = !accounts.is_empty() || self.sees_all && AccountSpec::default().may_use(&cluster);
                is_visible.then(|| cluster_view(&cluster, stored, &accounts))
            }
        }
    }
}
