//! Uses each renamed public item by its old name, from outside its crate, as an older program does.

#![allow(deprecated)]

use berth_model::{BadName, Key, Kind, Label, Object, Readiness, Time, Verdict, kinds::*, marks, seating, well_known};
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
}
