//! Divides one resource of one quota.

/// One space or child plane, for one resource. Amounts are in thousandths.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Claim {
    pub share: i128,
    /// The most that it may be using.
    pub held: i128,
    pub used: i128,
    /// The room that its next object probably needs.
    pub step: i128,
    /// The room that an object was refused for lack of.
    pub refused: i128,
    /// The share that it asks for by annotation.
    pub asked: i128,
    pub is_reachable: bool,
}

impl Claim {
    fn room(&self) -> i128 {
        self.share - self.used
    }
}

/// What one resource's shares should become.
pub(super) struct Division {
    /// The shares that may be handed out now.
    pub shares: Vec<i128>,
    /// Who is due more once others have confirmed their cuts.
    pub is_due_more: Vec<bool>,
    /// Who has no room for a step now, although enough is idle.
    pub is_starved: Vec<bool>,
    /// Whether there is too little for a step each, so that they have to take turns.
    pub is_scarce: bool,
}

/// `claims` are in the order in which scarce room is offered. `unit` is the grain of an even split.
pub(super) fn divide(quota: i128, unit: i128, claims: &[Claim]) -> Division {
    let reachable: Vec<usize> = (0..claims.len()).filter(|i| claims[*i].is_reachable).collect();
    let taken = |claim: &Claim| if claim.is_reachable { claim.used } else { claim.held };
    let mut idle = quota - claims.iter().map(taken).sum::<i128>();
    let excess = (-idle).max(0);

    // First the room that each needs: for a refused object, then by annotation, then for one more step.
    let mut needs = vec![0; claims.len()];
    let mut grant = |i: usize, room: i128, idle: &mut i128| {
        let more = (room - needs[i]).max(0);
        let fits = more <= *idle || more == 0;
        if fits {
            (needs[i], *idle) = (needs[i] + more, *idle - more);
        }
        (fits, needs[i])
    };
    // A controller may take minutes to try again, so room that it has been given is not taken for another's.
    let (served, unserved): (Vec<usize>, Vec<usize>) =
        reachable.iter().partition(|i| claims[**i].room() >= claims[**i].refused);
    for i in served.into_iter().chain(unserved) {
        grant(i, claims[i].refused, &mut idle);
    }
    for &i in &reachable {
        let (_, has) = grant(i, 0, &mut idle);
        grant(i, (claims[i].asked - claims[i].used).min(has + idle), &mut idle);
    }
    let (contested, mut is_starved, mut is_scarce) = (idle, vec![false; claims.len()], false);
    for &i in reachable.iter().filter(|i| claims[**i].step <= contested) {
        is_starved[i] = claims[i].room() < claims[i].step;
        is_scarce |= !grant(i, claims[i].step, &mut idle).0;
    }

    // Then the rest: half to those that have filled their shares, and all else evenly.
    let mut ideal: Vec<i128> =
        claims.iter().zip(&needs).map(|(claim, need)| (claim.used + need - excess).max(0)).collect();
    let full: Vec<usize> =
        reachable.iter().copied().filter(|i| claims[*i].used > 0 && claims[*i].room() < needs[*i]).collect();
    let mut spread = |amount: i128, among: &[usize]| {
        let (units, count) = (amount.max(0) / unit, among.len().max(1) as i128);
        let parts =
            among.iter().zip(0..).map(|(i, rank)| (*i, (units / count + i128::from(rank < units % count)) * unit));
        parts.map(|(i, part)| (ideal[i] += part, part).1).sum::<i128>()
    };
    idle -= spread(idle / 2, &full);
    idle -= spread(idle, &reachable);
    if let Some(first) = reachable.first() {
        ideal[*first] += idle.max(0);
    }

    // Nothing is cut while everyone who can have room has it, so that a quota at rest makes no writes.
    let mut free = quota - claims.iter().map(|claim| claim.held).sum::<i128>();
    let must_cut = free < 0 || reachable.iter().any(|i| needs[*i] > 0 && claims[*i].room() < needs[*i]);
    let mut left = quota;
    let cut = |(claim, ideal): (&Claim, &i128)| match (claim.is_reachable, must_cut) {
        (true, true) => claim.share.min(*ideal),
        (true, false) => claim.share,
        (false, _) => {
            let share = claim.share.min(left);
            left -= share;
            share
        }
    };
    let mut shares: Vec<i128> = claims.iter().zip(&ideal).map(cut).collect();

    // A share grows only out of what nobody holds. What is cut here stays held until its cluster has confirmed that.
    let mut held: Vec<i128> = claims.iter().map(|claim| claim.held).collect();
    for needs_only in [true, false] {
        for &i in &reachable {
            let goal = if needs_only { ideal[i].min(claims[i].used + needs[i]) } else { ideal[i] };
            shares[i] = shares[i].max(goal.min(held[i] + free.max(0)));
            free -= (shares[i] - held[i]).max(0);
            held[i] = held[i].max(shares[i]);
        }
    }
    let is_due_more = (0..claims.len()).map(|i| claims[i].is_reachable && shares[i] < ideal[i]).collect();
    Division { shares, is_due_more, is_starved, is_scarce }
}
