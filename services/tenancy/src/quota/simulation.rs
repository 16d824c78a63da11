//! Tests `split` against simulated clusters. Each cluster runs its own quota admission, and the link to it delays
//! messages and sometimes fails.

use std::collections::VecDeque;

use berth_model::{Amounts, Quantity, Time, kinds::*};
use chrono::TimeDelta;

use super::split::{Holder, TURNS_STOP_AFTER, split};

const TICK: TimeDelta = TimeDelta::milliseconds(50);
const CPU: &str = "limits.cpu";

fn amounts(pods: i128, millicpu: i128) -> Amounts {
    [("pods".into(), Quantity(pods * 1000)), (CPU.into(), Quantity(millicpu))].into()
}

/// One space, with the link to its cluster.
#[derive(Default)]
struct SimulatedSpace {
    holder: Holder,
    /// The serial and the amounts of the share that the cluster enforces.
    enforced: Option<(i64, Amounts)>,
    /// Each pod's CPU.
    pods: Vec<i128>,
    /// The CPU of the pod that a controller could not make.
    refused: Option<i128>,
    deliveries: VecDeque<(i64, Amounts)>,
    reports: VecDeque<QuotaReport>,
    is_partitioned: bool,
}

impl SimulatedSpace {
    fn used(&self) -> Amounts {
        amounts(self.pods.len() as i128, self.pods.iter().sum())
    }

    /// Creates a pod if the cluster's quota admission allows it. Returns whether it did.
    fn create(&mut self, cpu: i128) -> bool {
        self.pods.push(cpu);
        let fits =
            self.enforced.as_ref().is_some_and(|(_, hard)| self.used().iter().all(|(name, used)| *used <= hard[name]));
        self.pods.truncate(self.pods.len() - usize::from(!fits));
        fits
    }

    fn report(&mut self) {
        if let Some((serial, hard)) = self.enforced.clone() {
            let wanted = self.refused.map(|cpu| amounts(1, cpu)).unwrap_or_default();
            let report = QuotaReport { serial, status: Usage { hard, used: self.used(), wanted, ..Usage::default() } };
            if self.reports.back() != Some(&report) {
                self.reports.push_back(report);
            }
        }
    }
}

struct World {
    random: fastrand::Rng,
    hard: Amounts,
    status: AccountQuotaStatus,
    spaces: Vec<SimulatedSpace>,
    now: Time,
    /// The chance that a waiting message is passed on in one tick.
    delivery_chance: f64,
    writes: usize,
}

impl World {
    fn new(seed: u64, hard: Amounts, space_count: usize) -> Self {
        let (random, now) = (fastrand::Rng::with_seed(seed), Time::UNIX_EPOCH + TimeDelta::days(1));
        let mut world = Self {
            random,
            hard,
            status: AccountQuotaStatus::default(),
            spaces: vec![],
            now,
            delivery_chance: 1.0,
            writes: 0,
        };
        (0..space_count).for_each(|_| world.add_space());
        world
    }

    fn add_space(&mut self) {
        let holder = Holder { namespace: format!("s{}", self.spaces.len()), is_reachable: true, ..Holder::default() };
        self.spaces.push(SimulatedSpace { holder, ..SimulatedSpace::default() });
    }

    fn total(&self, part: impl Fn(&SimulatedSpace) -> Amounts, resource: &str) -> i128 {
        self.spaces.iter().filter_map(|space| Some(part(space).get(resource)?.0)).sum()
    }

    fn tick(&mut self) {
        self.now += TICK;
        let holders: Vec<Holder> = self.spaces.iter().map(|space| space.holder.clone()).collect();
        let next = split(&self.hard, &self.status, &holders, false, self.now);
        self.writes += usize::from(next != self.status);
        self.status = next;
        for space in &mut self.spaces {
            let share = self.status.namespaces.iter().find(|share| space.holder.has(share)).unwrap();
            let delivery = (share.serial, share.status.hard.clone());
            if space.holder.delivered.as_ref() != Some(&delivery) && self.random.f64() < self.delivery_chance {
                space.holder.delivered = Some(delivery.clone());
                space.deliveries.push_back(delivery);
            }
            if !space.is_partitioned && self.random.f64() < self.delivery_chance {
                space.enforced = space.deliveries.pop_front().or(space.enforced.take());
                space.report();
            }
            if !space.is_partitioned && self.random.f64() < self.delivery_chance {
                space.holder.report = space.reports.pop_front().or(space.holder.report.take());
            }
        }
        for (resource, quota) in &self.hard {
            let enforced = |space: &SimulatedSpace| space.enforced.clone().unwrap_or_default().1;
            let possible = |space: &SimulatedSpace| {
                [(
                    resource.clone(),
                    space.used()[resource].max(enforced(space).get(resource).copied().unwrap_or_default()),
                )]
                .into()
            };
            assert!(self.total(possible, resource) <= quota.0, "the clusters could admit too much of {resource}");
            let shares: i128 = self.status.namespaces.iter().map(|share| share.status.hard[resource].0).sum();
            assert!(shares <= quota.0, "the shares of {resource} sum to {shares}");
        }
    }

    /// Ticks until a condition holds, and fails if that takes longer than `limit`.
    fn within(&mut self, limit: TimeDelta, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        let deadline = self.now + limit;
        while !holds(self) {
            assert!(self.now < deadline, "{what}: {:#?}", self.status);
            self.tick();
        }
    }

    fn run(&mut self, time: TimeDelta) {
        (0..time.num_milliseconds() / TICK.num_milliseconds()).for_each(|_| self.tick());
    }

    fn disturb(&mut self) {
        let (dice, which, cpu) =
            (self.random.u32(..100), self.random.usize(..self.spaces.len()), self.random.i128(1..5) * 250);
        let space = &mut self.spaces[which];
        match dice {
            0..50 => drop(space.create(cpu)),
            50..75 => drop(space.pods.pop()),
            75..80 => space.refused = space.refused.xor(Some(cpu * 3)),
            80..83 => space.holder.asked = amounts(self.random.i128(0..12), cpu),
            83..87 => space.is_partitioned = !space.is_partitioned,
            // The plane notices both the start and the end of a partition only after a delay.
            87..97 => space.holder.is_reachable = !space.is_partitioned,
            97 if self.spaces.len() < 6 => self.add_space(),
            _ => {}
        }
    }
}

#[test]
fn the_total_never_passes_the_quota_and_does_reach_it() {
    let seeds = std::env::var("BERTH_SEEDS").map_or(20, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let pods = 2 + i128::from(seed % 11);
        let mut world = World::new(seed, amounts(pods, pods * 1000), 1 + seed as usize % 4);
        world.delivery_chance = [1.0, 0.5, 0.1][seed as usize % 3];
        for _ in 0..300 {
            world.disturb();
            world.tick();
        }
        for space in &mut world.spaces {
            (space.is_partitioned, space.holder.is_reachable, space.refused) = (false, true, None);
            space.holder.asked.clear();
            space.pods.clear();
        }
        // A single active space must be able to use the whole quota, even with no controller to report its refused
        // pods.
        world.delivery_chance = 1.0;
        let alone = seed as usize % world.spaces.len();
        world.within(TimeDelta::seconds(120), "the quota is reached", |world| {
            world.spaces[alone].create(250);
            world.spaces[alone].pods.len() as i128 == pods
        });
    }
}

#[test]
fn idle_quota_moves_within_two_seconds_and_then_rests() {
    let mut world = World::new(0, amounts(2, 4000), 2);
    world.run(TimeDelta::seconds(1));
    assert!(world.spaces[0].create(2000) && !world.spaces[0].create(2000));
    world.within(TimeDelta::seconds(2), "the full space gets the rest", |world| {
        world.status.namespaces.iter().any(|share| share.status.hard == amounts(2, 4000))
    });
    // The first space does not use the extra quota, and the second space needs it.
    world.within(TimeDelta::seconds(2), "the other space gets its turn", |world| world.spaces[1].create(2000));
    world.spaces[1].pods.clear();
    world.run(TURNS_STOP_AFTER + TimeDelta::seconds(3));
    world.writes = 0;
    world.run(TimeDelta::seconds(10));
    assert_eq!(world.writes, 0);
}

#[test]
fn a_large_refused_pod_gets_its_room_and_keeps_it() {
    let mut world = World::new(0, amounts(10, 40_000), 3);
    world.run(TimeDelta::seconds(1));
    world.spaces[1].refused = Some(40_000);
    let has_room = |world: &mut World| world.spaces[1].enforced.as_ref().unwrap().1[CPU] == Quantity(40_000);
    world.within(TimeDelta::seconds(2), "it gets its room", has_room);
    world.spaces[0].refused = Some(30_000);
    for _ in 0..200 {
        world.tick();
        assert!(has_room(&mut world));
    }
}

#[test]
fn a_new_space_gets_a_share_although_the_first_donors_never_confirm() {
    let mut world = World::new(0, amounts(600, 60_000), 6);
    world.run(TimeDelta::seconds(1));
    world.spaces[..3].iter_mut().for_each(|space| space.is_partitioned = true);
    world.add_space();
    world.within(TimeDelta::seconds(4), "it can make a pod", |world| world.spaces[6].create(1));
}

#[test]
fn an_unreachable_share_stays_counted_until_it_is_released() {
    let mut world = World::new(0, amounts(10, 40_000), 2);
    world.run(TimeDelta::seconds(1));
    (world.spaces[0].is_partitioned, world.spaces[0].holder.is_reachable) = (true, false);
    world.spaces[1].holder.asked = amounts(0, 40_000);
    world.run(TimeDelta::seconds(60));
    assert!(!world.spaces[1].create(20_001) && world.spaces[1].create(20_000));
    (world.spaces[0].enforced, world.spaces[0].holder.is_released) = (None, true);
    world.tick();
    world.spaces[0].holder.is_released = false;
    world.within(TimeDelta::seconds(2), "the released share moves", |world| world.spaces[1].create(20_000));
}

#[test]
fn a_quota_below_its_use_lets_nothing_grow() {
    let holder = |name: &str, pods| {
        let status = Usage { hard: amounts(5, 0), used: amounts(pods, 0), ..Usage::default() };
        let (delivered, report) = (Some((1, amounts(5, 0))), Some(QuotaReport { serial: 1, status }));
        Holder { namespace: name.into(), delivered, report, is_reachable: true, ..Holder::default() }
    };
    let next = split(
        &amounts(6, 0),
        &AccountQuotaStatus::default(),
        &[holder("a", 5), holder("b", 3)],
        true,
        Time::UNIX_EPOCH,
    );
    let shares: Vec<&Amounts> = next.namespaces.iter().map(|share| &share.status.hard).collect();
    assert_eq!(shares, [&amounts(3, 0), &amounts(1, 0)]);
    assert_eq!(next.total.held, amounts(10, 0));
}
