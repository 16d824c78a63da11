//! Divides one resource of one quota among its spaces. *Room* is the part of a share that is not in use.

/// What one space or child plane has and needs of one resource. Amounts are in thousandths.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Demand {
    /// Its current limit.
    pub share: i128,
    /// The most that it may be using. This is above `share` while a *cut*, which is a reduction of the share, is not
    /// yet confirmed by its cluster.
    pub held: i128,
    pub used: i128,
    /// The room that its next object, such as a pod, probably needs.
    pub step: i128,
    /// The room needed by an object that the cluster has refused for lack of quota.
    pub refused: i128,
    /// The share that it asks for by annotation.
    pub asked: i128,
    pub is_reachable: bool,
    /// Whether its cluster is overdue in confirming the last change to its share.
    pub is_late: bool,
}

impl Demand {
    fn room(&self) -> i128 {
        self.share - self.used
    }
}

/// The next shares of one resource. Each list is in the order of the demands.
pub(super) struct Division {
    /// The shares that may be handed out now.
    pub shares: Vec<i128>,
    /// For each demand: whether its share will grow once other clusters have confirmed their cuts.
    pub is_due_more: Vec<bool>,
    /// For each demand: whether it has no room for one more object, although enough of the quota is unused.
    pub is_starved: Vec<bool>,
    /// Whether too little is unused to give each demand room for one more object, so that they have to take turns.
    pub is_scarce: bool,
}

/// How many spaces, the *donors*, give up idle quota at a time. More are added if their idle quota is not enough. Each
/// cut is a write to a cluster, so taking a little from every space would make the writes for each new space grow with
/// the number of spaces.
const DONORS: usize = 3;

/// Chooses the demands among which idle quota is redistributed when some lack room: those that lack room, and a few
/// donors with the most unused quota. Donors are ranked by `held`, which drops only when a cut is confirmed, so
/// repeated plans choose the same donors. A donor that is overdue in confirming is ranked last.
fn participants(demands: &[Demand], needs: &[i128], reachable: &[usize], free: i128) -> Vec<usize> {
    let spare = |i: &usize| demands[*i].held - demands[*i].used - needs[*i];
    let (mut participants, mut others): (Vec<usize>, Vec<usize>) =
        reachable.iter().partition(|i| demands[**i].room() < needs[**i]);
    others.sort_by_key(|i| (demands[*i].is_late, -spare(i)));
    let mut idle = free + participants.iter().map(spare).sum::<i128>();
    for (rank, i) in others.into_iter().enumerate() {
        if rank < DONORS || idle < 0 {
            idle += spare(&i);
            participants.push(i);
        }
    }
    participants.sort_unstable();
    participants
}

/// Works out the next shares. If there is not enough for all, earlier `demands` are served first. Quota that is spread
/// evenly is handed out in multiples of `unit`.
pub(super) fn divide(quota: i128, unit: i128, demands: &[Demand]) -> Division {
    let reachable: Vec<usize> = (0..demands.len()).filter(|i| demands[*i].is_reachable).collect();
    let taken = |demand: &Demand| if demand.is_reachable { demand.used } else { demand.held };
    let mut idle = quota - demands.iter().map(taken).sum::<i128>();
    let excess = (-idle).max(0);

    // Step 1: give each demand the room that it needs. An object that was refused comes first, then what is asked for
    // by annotation, then room for one more object.
    let mut needs = vec![0; demands.len()];
    let mut grant = |i: usize, room: i128, idle: &mut i128| {
        let more = (room - needs[i]).max(0);
        let fits = more <= *idle || more == 0;
        if fits {
            (needs[i], *idle) = (needs[i] + more, *idle - more);
        }
        (fits, needs[i])
    };
    // Demands that already have room for their refused object go first. A controller may take minutes to retry, and if
    // the room were given to another demand meanwhile, the object would be refused again.
    let (with_room, without_room): (Vec<usize>, Vec<usize>) =
        reachable.iter().partition(|i| demands[**i].room() >= demands[**i].refused);
    for i in with_room.into_iter().chain(without_room) {
        grant(i, demands[i].refused, &mut idle);
    }
    for &i in &reachable {
        let (_, granted_room) = grant(i, 0, &mut idle);
        grant(i, (demands[i].asked - demands[i].used).min(granted_room + idle), &mut idle);
    }
    let (idle_before_steps, mut is_starved, mut is_scarce) = (idle, vec![false; demands.len()], false);
    for &i in reachable.iter().filter(|i| demands[**i].step <= idle_before_steps) {
        is_starved[i] = demands[i].room() < demands[i].step;
        is_scarce |= !grant(i, demands[i].step, &mut idle).0;
    }

    // Step 2: hand out the rest. Half goes to the participants that have filled their shares, and the remainder evenly
    // to all participants. The other demands keep their shares.
    let mut free = quota - demands.iter().map(|demand| demand.held).sum::<i128>();
    let must_cut = free < 0 || reachable.iter().any(|i| needs[*i] > 0 && demands[*i].room() < needs[*i]);
    let participants =
        if must_cut && free >= 0 { participants(demands, &needs, &reachable, free) } else { reachable.clone() };
    let mut ideal: Vec<i128> =
        demands.iter().zip(&needs).map(|(demand, need)| (demand.used + need - excess).max(0)).collect();
    for &i in reachable.iter().filter(|i| participants.binary_search(i).is_err()) {
        idle -= demands[i].share - ideal[i];
        ideal[i] = demands[i].share;
    }
    let full: Vec<usize> =
        participants.iter().copied().filter(|i| demands[*i].used > 0 && demands[*i].room() < needs[*i]).collect();
    let mut spread = |amount: i128, among: &[usize]| {
        let (units, count) = (amount.max(0) / unit, among.len().max(1) as i128);
        let parts =
            among.iter().zip(0..).map(|(i, rank)| (*i, (units / count + i128::from(rank < units % count)) * unit));
        parts.map(|(i, part)| (ideal[i] += part, part).1).sum::<i128>()
    };
    idle -= spread(idle / 2, &full);
    idle -= spread(idle, &participants);
    if let Some(first) = participants.first() {
        ideal[*first] += idle.max(0);
    }

    // Step 3: cut shares down to the ideal, but only if some demand lacks room or the quota is overcommitted. Otherwise
    // every small change in use would rewrite every ResourceQuota.
    let mut left = quota;
    let cut = |(demand, ideal): (&Demand, &i128)| match (demand.is_reachable, must_cut) {
        (true, true) => demand.share.min(*ideal),
        (true, false) => demand.share,
        (false, _) => {
            let share = demand.share.min(left);
            left -= share;
            share
        }
    };
    let mut shares: Vec<i128> = demands.iter().zip(&ideal).map(cut).collect();

    // Step 4: grow shares towards the ideal, only out of quota that no cluster holds. What step 3 has cut stays held
    // until its cluster confirms the cut, or two clusters could use the same quota at once.
    let mut held: Vec<i128> = demands.iter().map(|demand| demand.held).collect();
    // The first pass covers each demand's need. The second gives what is left to the shares that are furthest below
    // their ideal, so that few shares change.
    let mut by_shortfall = reachable.clone();
    by_shortfall.sort_by_key(|i| shares[*i] - ideal[*i]);
    for (needs_only, order) in [(true, &reachable), (false, &by_shortfall)] {
        for &i in order {
            let goal = if needs_only { ideal[i].min(demands[i].used + needs[i]) } else { ideal[i] };
            shares[i] = shares[i].max(goal.min(held[i] + free.max(0)));
            free -= (shares[i] - held[i]).max(0);
            held[i] = held[i].max(shares[i]);
        }
    }
    let is_due_more = (0..demands.len()).map(|i| demands[i].is_reachable && shares[i] < ideal[i]).collect();
    Division { shares, is_due_more, is_starved, is_scarce }
}
