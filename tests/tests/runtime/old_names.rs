//! Uses each renamed public item by its old name, from outside its crate, as an older program does.

#![allow(deprecated)]

use std::time::Duration;

use berth_bus::{audit, presence, state};
use berth_model::{
    BadName, Fate, Key, Kind, Label, Lookup, Object, Readiness, Time, Verdict, kinds::*, marks, seating, well_known,
};
use berth_runtime::{Member, Standing};
use tokio::sync::watch;

#[test]
fn a_program_that_uses_the_old_names_still_works() {
    let refused: Result<Label, BadName> = "Not a label".parse();
    assert!(refused.is_err());
    assert_eq!(marks::ACCOUNT, well_known::ACCOUNT);

    let verdict = Verdict::working("Pending", "Waiting", "not yet");
    assert!(verdict.is_working());
    assert_eq!(verdict, Readiness::reconciling("Pending", "Waiting", "not yet"));

    let mut account =
        Object::local(Key::local(&Label::platform(), Kind::Account, &Label::fixed("team")), AccountSpec::default());
    let seat = Seat { name: "web".into(), cluster: Ref::default(), pending_since: None };
    let holdings = Holdings { namespaces: vec![seat.clone()], ..Holdings::default() };
    assert!(account.report(&verdict, holdings.clone(), Time::UNIX_EPOCH).is_some());
    assert!(account.say(&verdict, Time::UNIX_EPOCH).is_some());
    account.status.detail = holdings;
    assert_eq!(account.seat("web"), Some(&seat));

    let placed = seating::choose(("team", &account.spec), &[seat], [], None, |_| 0);
    assert!(matches!(placed, Err(seating::Refusal::Unavailable(_))));

    // The compiler checks the rest: each old name must be an alias of the type that has replaced it.
    let _: fn(&Member) -> watch::Receiver<Standing> = Member::standing;
    let _: fn(&SchedulerConfig) -> &Books = |config| &config.status.detail;
    let _: fn(&Books) -> &[Ledger] = |books| &books.purposes;
    let _: fn(&AccountQuota) -> &Split = |quota| &quota.status.detail;
    let _: fn(&Bundle) -> &Spread = |bundle| &bundle.status.detail;
    let _: fn(&Delivery) -> &Receipt = |delivery| &delivery.status.detail;
    let _: fn(&Space) -> &Opening = |space| &space.status.detail;
    let _: fn(&Access) -> &Issued = |access| &access.status.detail;
    let _: fn(&AccessRequest) -> &Delivered = |request| &request.status.detail;
    let _: fn(&ClusterRequest) -> &Assignment = |request| &request.status.detail;
    let _: fn(&Cluster) -> &Endpoints = |cluster| &cluster.status.detail;
    let _: fn(&TemplateInstance) -> &Deployment = |instance| &instance.status.detail;
    let _: fn((Markings, Placed)) -> (MetadataTemplate, DeliveredObject) = |same| same;
    let _: fn(state::Fact) -> state::StateMessage = |same| same;
    let _: fn(presence::Beat) -> presence::Heartbeat = |same| same;
    let _: fn(Fate<ClusterSpec>) -> Lookup<ClusterSpec> = |same| same;
    let _: fn(i32) -> Duration = berth_host::activity::computed;
    let _: fn(&[u8]) -> _ = berth_model::manifest::weighed_documents;
}

/// A type alias would not do for an enum, because its variants cannot be imported through one.
#[test]
fn a_renamed_enums_variants_and_renamed_constants_keep_their_old_paths() {
    use berth_bus::fetch::{FetchError, Miss::Refused};
    use berth_model::references::{Dependency, Tie::Owner};

    assert_eq!((Refused, Owner), (FetchError::Refused, Dependency::Owner));
    assert_eq!(marks::HOME_FINALIZER, "berth.dev/namespace");
    assert_eq!((audit::LONGEST_KEPT, audit::MOST_BYTES), (audit::RETENTION, audit::MAX_BYTES));
}
