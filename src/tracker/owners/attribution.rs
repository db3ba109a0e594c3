//! Shares out one GPU's time, FLOP and energy among those who hold it.
//! docs/explanations/accounting.md gives the rules.

use std::collections::{BTreeMap, BTreeSet};

use super::accounts::{Accounts, Step};

use super::idle_causes::IdleStep;
use super::present::PresentOwners;
use super::processes::ProcessTable;
use crate::model::{
    ByPrecision, Cause, Consumption, Holding, HostSample, MIN_WORK, Mode, ModeSeconds, Owner,
    Seconds,
};
use crate::tracker::totals::modes::PollUsage;

/// An owner with this share of the work was the only busy one.
const SOLE_SHARE: f64 = 0.98;
const MAX_UTILIZATION_SPAN: Seconds = 86_400.0;

#[derive(Default)]
pub struct Attribution {
    pub processes: ProcessTable,
    pub accounts: Accounts,
    /// As of the previous poll.
    pub present: PresentOwners,
    /// The latest poll's spans, which wait until its new processes have been looked up.
    pub unshared: Vec<PollUsage>,
    /// The time that they cover.
    pub step: Step,
    /// More memory is in use than the listed processes have, so one is out of sight.
    pub has_hidden_process: bool,
    /// The work of a GPU with several processes, since the driver last timed them.
    untimed: Consumption,
    /// The time in which that work was done.
    untimed_seconds: Seconds,
    /// The owners that had a process during that work, and whether their processes have ended
    /// since. The driver has forgotten those that have.
    contenders: BTreeMap<Owner, bool>,
    has_utilization: bool,
    /// By UUID, each MIG slice's share of the board at the latest poll.
    slice_shares: BTreeMap<String, f64>,
}

/// One owner of one span, and whether it was there at the span's start and at its end.
#[derive(Clone, Default)]
struct Presence {
    ends: [bool; 2],
    has_process: [bool; 2],
    can_have_utilization: bool,
    lacks_name: bool,
}

impl Presence {
    /// One that came or left is taken to have done so halfway.
    fn presence(&self) -> f64 {
        if self.ends == [true; 2] { 1.0 } else { 0.5 }
    }
}

impl Attribution {
    pub fn see_usages(&mut self, usages: &[PollUsage]) {
        let board: Seconds = usages.iter().map(|usage| usage.used.seconds.total()).sum();
        if board > 0.0 {
            let slices = usages.iter().filter(|usage| !usage.mig_uuid.is_empty());
            let share =
                |usage: &PollUsage| (usage.mig_uuid.clone(), usage.used.seconds.total() / board);
            self.slice_shares = slices.map(share).collect();
        }
        self.unshared = usages.to_vec();
    }

    /// A slice is down for its share of the board's time. Those whose share was never seen divide
    /// the rest, and so a whole GPU has all of it.
    pub fn see_time_down(&mut self, seconds: Seconds, owners_now: &PresentOwners) {
        let slices: BTreeSet<&String> = owners_now.owners.keys().map(|it| &it.mig_uuid).collect();
        let known: Vec<f64> =
            slices.iter().filter_map(|&it| self.slice_shares.get(it).copied()).collect();
        let rest =
            (1.0 - known.iter().sum::<f64>()).max(0.0) / (slices.len() - known.len()).max(1) as f64;
        let usage = |mig_uuid: &String| {
            let share = self.slice_shares.get(mig_uuid).unwrap_or(&rest);
            let seconds = ModeSeconds::only(Mode::Down, seconds * share);
            let used = Consumption { seconds, ..Consumption::default() };
            PollUsage {
                mig_uuid: mig_uuid.clone(),
                used,
                holding: Holding { is_allocated: true, ..Holding::default() },
            }
        };
        self.unshared = slices.into_iter().map(usage).collect();
    }

    /// Gives the waiting spans to those who held the GPU at either end of them.
    pub fn share(&mut self, owners_now: PresentOwners) {
        let before = std::mem::take(&mut self.present);
        let mut present: BTreeMap<&Owner, Presence> = BTreeMap::new();
        for (end, owners_now) in [&before, &owners_now].into_iter().enumerate() {
            for (owner, processes) in &owners_now.owners {
                let one = present.entry(owner).or_default();
                (one.ends[end], one.has_process[end]) = (true, processes.is_some());
                one.can_have_utilization |= processes.is_none_or(|it| it.can_have_utilization);
                one.lacks_name |= processes.is_some_and(|it| it.lacks_name);
            }
        }
        for usage in std::mem::take(&mut self.unshared) {
            let mut here = present.clone();
            here.retain(|owner, _| owner.mig_uuid == usage.mig_uuid);
            self.share_span(&usage.used, &here);
        }
        self.present = owners_now;
    }

    /// Gives the sample to the owners of its processes.
    pub fn see_host(&mut self, at: Seconds, sample: &HostSample) {
        for (_, owner) in self.processes.pids().filter(|(pid, _)| sample.pids.contains(pid)) {
            let owner = self.present.aliases.get(&owner).unwrap_or(&owner);
            self.accounts.of(owner).into_iter().for_each(|it| it.losses.see_host(at, sample));
        }
    }

    fn share_span(&mut self, used: &Consumption, present: &BTreeMap<&Owner, Presence>) {
        let step = self.step;
        let (seconds, worked) = (used.seconds.total(), used.seconds.work());
        let is_held_at = |end: usize| present.values().any(|one| one.ends[end]);
        let held = if is_held_at(0) && is_held_at(1) { seconds } else { worked.max(seconds / 2.0) };
        let joules_for = |part: Seconds| {
            used.joules.map(|it| if seconds > 0.0 { it * part / seconds } else { 0.0 })
        };
        let idle_seconds = (held - worked).min(used.seconds[Mode::Idle]).max(0.0);
        let mut idle = Consumption {
            seconds: ModeSeconds::only(Mode::Idle, idle_seconds),
            flop: ByPrecision::from_fn(|precision| used.flop[precision].and(Some(0.0))),
            joules: joules_for(idle_seconds),
            ..Consumption::default()
        };
        idle.seconds[Mode::Down] = used.seconds[Mode::Down];
        let mut work = Consumption { joules: joules_for(worked), ..*used };
        for mode in [Mode::Idle, Mode::Free, Mode::Down] {
            work.seconds[mode] = 0.0;
        }

        // Where no process is in sight, the work is that of whoever was given the GPU.
        let any_process = present.values().any(|one| one.has_process != [false; 2]);
        let may_work = |one: &Presence| if any_process { one.has_process } else { one.ends };
        let workers_at = |end: usize| present.values().filter(|one| may_work(one)[end]).count();
        let is_hidden = any_process && self.has_hidden_process;
        let is_contested = is_hidden || workers_at(0) > 1 || workers_at(1) > 1;
        // The containers and users of one pod or job do not share it with others.
        let mut by_subject: BTreeMap<_, [f64; 2]> = BTreeMap::new();
        for (&owner, one) in present {
            let counts = by_subject.entry(owner.subject()).or_default();
            *counts = [0, 1].map(|end| counts[end] + f64::from(one.ends[end]));
        }
        let is_shared = is_hidden
            || [0, 1].iter().any(|&end| by_subject.values().filter(|it| it[end] > 0.0).count() > 1);
        let any_unnamed = present.values().any(|one| one.lacks_name);
        let workers = present.values().filter(|one| may_work(one) != [false; 2]).count();
        let presence: f64 = present.values().map(|one| one.presence()).sum();
        // An owner may have a process that is out of sight, or that could not be named.
        let sees_all = self.processes.has_list()
            && !self.has_hidden_process
            && !any_unnamed
            && (any_process || worked <= MIN_WORK * seconds);
        let without_process = if sees_all { Cause::NoProcess } else { Cause::Unknown };
        let busy = if seconds > 0.0 { worked / seconds } else { 0.0 };

        for (&owner, one) in present {
            let is_contender =
                self.has_utilization && is_contested && one.has_process != [false; 2];
            let has_departed = one.has_process == [true, false];
            if let Some(departed) = self.contenders.get_mut(owner) {
                *departed |= has_departed;
            } else if is_contender {
                self.contenders.insert(owner.clone(), has_departed);
            }
            let Some(it) = self.accounts.of(owner) else { continue };
            let share = one.presence() / presence;
            let own_step = IdleStep {
                end: step.times.0,
                seconds: step.seconds,
                busy,
                idle: idle_seconds * share,
            };
            let known = (one.has_process == [false; 2]).then_some(without_process);
            it.losses.count_idle(&mut it.record, (&idle, share), own_step, known);
            if is_shared && let Some([start, end]) = by_subject.get(&owner.subject()) {
                // A report adds up the parts of its subject, and must count this time once.
                let parts = ((start + end) / 2.0).max(1.0);
                it.record.account.shared_seconds += seconds * one.presence() / parts;
            }
            let is_worker = may_work(one) != [false; 2];
            if is_worker && !is_contested {
                it.losses.count_work(&mut it.record, &work, 1.0 / workers as f64, step.seconds);
            }
            let is_timed = self.has_utilization
                && any_process
                && (one.can_have_utilization || it.has_had_utilization);
            // A process with no name may be that of any allocation that seems to have none.
            let is_untraceable = if is_worker { is_contested && !is_timed } else { any_unnamed };
            it.record.account.has_untraced_work = is_untraceable
                && (it.record.account.has_untraced_work || worked > MIN_WORK * seconds);
        }
        // The driver times no process in a MIG slice.
        if is_contested && any_process && present.keys().all(|owner| owner.mig_uuid.is_empty()) {
            self.untimed.add(&work, 1.0);
            self.untimed_seconds += seconds;
        }
    }

    /// Shares out the work since the previous timing. Returns how many samples were impossible.
    pub fn see_utilization(&mut self, seconds: Seconds, percents: &[(u32, u32)]) -> u64 {
        let (work, contenders) =
            (std::mem::take(&mut self.untimed), std::mem::take(&mut self.contenders));
        let (ratios, rejected) = mean_ratios(percents);
        let is_valid = std::mem::replace(&mut self.has_utilization, true)
            && seconds > 0.0
            && seconds < MAX_UTILIZATION_SPAN;
        let worked = work.seconds.work();

        // The driver's figure for a process that is younger than the timing is a mean over its own
        // life. It can even be that of a process which ended before it began.
        let contested = std::mem::take(&mut self.untimed_seconds);
        let life = |pid| self.processes.age_of(pid).map(|age| age + self.step.seconds / 2.0);
        let (mut claims, mut explained) = (BTreeMap::<&Owner, Seconds>::new(), 0.0);
        for (&pid, ratio) in ratios.iter().filter(|&(_, &ratio)| ratio > 0.0) {
            let claim = ratio * life(pid).map_or(contested, |life| life.min(contested));
            explained += claim;
            if let Some(owner) = self.processes.owner_of(pid).filter(|_| claim > 0.0) {
                *claims.entry(self.present.aliases.get(owner).unwrap_or(owner)).or_default() +=
                    claim;
            }
        }
        // Work that the driver does not explain is that of a process that has ended, or of one
        // that is out of sight, whose share goes to nobody here. Otherwise it is only rounding.
        let departed = contenders.iter().filter_map(|(owner, departed)| departed.then_some(owner));
        let forgotten: Vec<&Owner> = departed.filter(|it| !claims.contains_key(it)).collect();
        let is_accounted_for =
            forgotten.is_empty() && !self.has_hidden_process && explained >= worked / 2.0;
        let whole = if is_accounted_for { explained } else { explained.max(worked) };
        if !self.has_hidden_process && whole > explained {
            claims.extend(
                forgotten.iter().map(|&it| (it, (whole - explained) / forgotten.len() as f64)),
            );
        }

        // Utilisation says who was busy, and not whose the FLOP were.
        let plain = Consumption {
            seconds: ModeSeconds::only(Mode::Busy, worked),
            joules: work.joules,
            ..Consumption::default()
        };
        // The containers of one pod or job are reported together, so they may divide its FLOP.
        let mut by_subject: BTreeMap<_, Seconds> = BTreeMap::new();
        for (owner, claim) in &claims {
            *by_subject.entry(owner.subject()).or_default() += claim;
        }
        for (owner, claim) in claims.into_iter().filter(|_| is_valid) {
            let is_sole = by_subject.get(&owner.subject()) >= Some(&(SOLE_SHARE * whole));
            if let Some(it) = self.accounts.of(owner) {
                let used = if is_sole { &work } else { &plain };
                it.losses.count_work(&mut it.record, used, claim / whole, seconds);
                it.has_had_utilization = true;
            }
        }
        self.processes.forget_departed();
        rejected
    }

    /// The driver will not say who worked, so contested work goes to nobody.
    pub fn lose_utilization(&mut self) {
        (self.untimed, self.untimed_seconds) = Default::default();
        (self.contenders, self.has_utilization) = Default::default();
    }

    pub fn has_utilization(&self) -> bool {
        self.has_utilization
    }

    /// Owners keep their totals across a gap, but after it a PID may be another process.
    pub fn interrupt(&mut self) {
        (self.processes, self.unshared, self.has_hidden_process) = Default::default();
        self.lose_utilization();
    }
}

/// Each PID's share of the time, and how many samples were impossible.
fn mean_ratios(percents: &[(u32, u32)]) -> (BTreeMap<u32, f64>, u64) {
    let (mut sums, mut rejected) = (BTreeMap::<u32, (f64, f64)>::new(), 0);
    for &(pid, percent) in percents {
        if percent > 100 {
            rejected += 1;
        } else {
            let (sum, count) = sums.entry(pid).or_default();
            (*sum, *count) = (*sum + f64::from(percent) / 100.0, *count + 1.0);
        }
    }
    (sums.into_iter().map(|(pid, (sum, count))| (pid, sum / count)).collect(), rejected)
}
