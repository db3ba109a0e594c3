//! The observed use of one GPU: its processes, and each owner's running totals.
//! docs/workloads.md gives the formulas.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::names::Names;
use super::shown::{Observed, Owner, ProcessUse, Workload};
use crate::gpu::{Field, Process, ProcessNews, Readings, Seconds};
use crate::workload::ProcessFacts;

pub const MOST_SERIES: usize = 256;
/// How long a new process is held back while procfs is read, so that it does not show first
/// with no owner.
const LOOKUP_GRACE: Seconds = 2.0;
const LONGEST_SPAN: Seconds = 86_400.0;

#[derive(Default)]
pub struct Ledger {
    /// None while the driver gives no list.
    listed: Option<Vec<Process>>,
    /// The listed PIDs, and those that have left but may be in the next timing.
    pids: BTreeMap<u32, Entry>,
    accounts: BTreeMap<Owner, Account>,
    omitted_owners: usize,
    /// The board's totals at the latest timing; none while the driver gives no timings.
    mark: Option<Totals>,
    /// Of the latest list.
    at: Seconds,
}

struct Entry {
    /// Until when it is held back; none once procfs has answered.
    awaited: Option<Seconds>,
    is_listed: bool,
    facts: Option<ProcessFacts>,
    owner: Owner,
}

#[derive(Default)]
struct Account {
    bytes: Option<f64>,
    busy: Seconds,
    joules: f64,
    /// False while all its processes are MPS clients that the driver has never timed.
    is_timed: bool,
    last_seen: Seconds,
}

#[derive(Clone, Copy)]
struct Totals {
    busy: Option<Seconds>,
    joules: Option<f64>,
}

/// What `Ledger::see` needs to know besides the news.
pub struct Moment<'a> {
    pub at: Seconds,
    pub board: &'a Readings,
    pub reads_procfs: bool,
    /// How long a departed owner's totals stay, so that their last steps are scraped.
    pub linger: Seconds,
}

impl Ledger {
    /// Returns how many impossible values it dropped.
    pub fn see(&mut self, news: ProcessNews, moment: &Moment<'_>) -> u64 {
        match news {
            ProcessNews::Listed(processes) => return self.see_list(processes, moment),
            ProcessNews::Timed { seconds, percents } => {
                return self.see_timing(seconds, &percents, moment.board);
            }
            ProcessNews::Unlisted => self.listed = None,
            ProcessNews::Untimed => self.mark = None,
        }
        0
    }

    fn see_list(&mut self, mut processes: Vec<Process>, moment: &Moment<'_>) -> u64 {
        self.at = moment.at;
        let rejected = screen_memory(&mut processes, moment.board);
        let listed: BTreeSet<u32> = processes.iter().map(|process| process.pid).collect();
        let is_timing = self.mark.is_some();
        self.pids.retain(|pid, entry| {
            // A PID that left and has come back may be another process.
            let has_returned = !entry.is_listed && listed.contains(pid);
            entry.is_listed = listed.contains(pid);
            !has_returned && (entry.is_listed || is_timing)
        });
        for pid in listed {
            self.pids.entry(pid).or_insert_with(|| Entry {
                awaited: moment.reads_procfs.then_some(moment.at + LOOKUP_GRACE),
                is_listed: true,
                facts: None,
                owner: Owner::default(),
            });
        }
        self.listed = Some(processes);
        self.regroup();

        let untimed: BTreeSet<&Owner> = self.pids.values().map(|entry| &entry.owner).collect();
        self.accounts.retain(|owner, account| {
            moment.at - account.last_seen <= moment.linger || untimed.contains(owner)
        });
        rejected
    }

    pub fn see_facts(&mut self, found: &BTreeMap<u32, Option<ProcessFacts>>, names: &Names) {
        for (pid, entry) in self.pids.iter_mut().filter(|(_, entry)| entry.is_listed) {
            let Some(facts) = found.get(pid) else { continue };
            entry.awaited = None;
            // A process that is ending leaves procfs before it leaves the driver's list.
            let Some(facts) = facts else { continue };
            // A new name is no new owner, whose pod may have left the API by now.
            let before = entry.facts.replace(facts.clone());
            if before.is_none_or(|old| (old.uid, &old.placement) != (facts.uid, &facts.placement)) {
                entry.owner = Owner::default();
            }
        }
        self.rename(names);
    }

    pub fn rename(&mut self, names: &Names) {
        for entry in self.pids.values_mut() {
            let Some(owner) = entry.facts.as_ref().map(|facts| names.owner(facts)) else {
                continue;
            };
            // A process can outlive its pod's record, or its container's place in that.
            let knows_less = (owner.pod.is_empty() && !entry.owner.pod.is_empty())
                || (owner.container.is_empty()
                    && owner.pod == entry.owner.pod
                    && !owner.pod.is_empty());
            if !knows_less {
                entry.owner = owner;
            }
        }
        self.regroup();
    }

    /// The listed processes that are not being held back.
    fn present(&self) -> impl Iterator<Item = (&Process, &Entry)> {
        let listed = self.listed.iter().flatten();
        let entries = listed.filter_map(|process| Some((process, self.pids.get(&process.pid)?)));
        entries.filter(|(_, entry)| entry.awaited.is_none_or(|until| self.at >= until))
    }

    /// Sums memory by owner, and opens an account for each owner that there is room for.
    fn regroup(&mut self) {
        let mut groups: BTreeMap<Owner, (Option<f64>, bool)> = BTreeMap::new();
        for (process, entry) in self.present() {
            let mig_uuid = process.mig_uuid.clone().unwrap_or_default();
            let (bytes, is_timed) =
                groups.entry(Owner { mig_uuid, ..entry.owner.clone() }).or_default();
            add(bytes, process.bytes.map(|bytes| bytes as f64));
            *is_timed |= !process.mps;
        }
        self.make_room(&groups);
        self.accounts.values_mut().for_each(|account| account.bytes = None);
        self.omitted_owners = 0;
        for (mut owner, (bytes, is_timed)) in groups {
            if self.named_accounts() >= MOST_SERIES && !self.accounts.contains_key(&owner) {
                self.omitted_owners += usize::from(owner != Owner::default());
                owner = Owner::default();
            }
            let account = self.accounts.entry(owner).or_default();
            add(&mut account.bytes, bytes);
            account.is_timed |= is_timed;
            account.last_seen = self.at;
        }
    }

    fn named_accounts(&self) -> usize {
        self.accounts.len() - usize::from(self.accounts.contains_key(&Owner::default()))
    }

    /// Departed owners give way to new ones, the longest gone first.
    fn make_room<T>(&mut self, present: &BTreeMap<Owner, T>) {
        let is_named = |owner: &Owner| *owner != Owner::default();
        let new =
            present.keys().filter(|owner| is_named(owner) && !self.accounts.contains_key(owner));
        let excess = (self.named_accounts() + new.count()).saturating_sub(MOST_SERIES);
        if excess > 0 {
            let mut departed: Vec<(Seconds, Owner)> = (self.accounts.iter())
                .filter(|(owner, _)| is_named(owner) && !present.contains_key(owner))
                .map(|(owner, account)| (account.last_seen, owner.clone()))
                .collect();
            departed.sort_by(|a, b| a.0.total_cmp(&b.0));
            for (_, owner) in departed.iter().take(excess) {
                self.accounts.remove(owner);
            }
        }
    }

    fn see_timing(&mut self, seconds: Seconds, percents: &[(u32, u32)], board: &Readings) -> u64 {
        let now =
            Totals { busy: board.value(Field::BusySeconds), joules: board.value(Field::Energy) };
        let (ratios, rejected) = mean_ratios(percents);
        if let Some(before) =
            self.mark.replace(now).filter(|_| seconds > 0.0 && seconds < LONGEST_SPAN)
        {
            let step = |before: Option<f64>, now: Option<f64>| Some((now? - before?).max(0.0));
            let board_busy = match (before.busy, now.busy) {
                (None, None) => seconds,
                (before, now) => step(before, now).unwrap_or(0.0),
            };
            let board_joules = step(before.joules, now.joules).unwrap_or(0.0);
            // Work that the driver does not show us, as from another PID namespace, is in the
            // board's time. It keeps its share of the energy, which goes to nobody here.
            let whole = board_busy.max(ratios.values().sum::<f64>() * seconds);
            for (pid, ratio) in ratios.into_iter().filter(|&(_, ratio)| ratio > 0.0) {
                if let Some(account) = self.account_of(pid) {
                    let share = ratio * seconds / whole;
                    account.busy += share * board_busy;
                    account.joules += share * board_joules;
                    account.is_timed = true;
                }
            }
        }
        self.pids.retain(|_, entry| entry.is_listed);
        rejected
    }

    fn account_of(&mut self, pid: u32) -> Option<&mut Account> {
        let owner = &self.pids.get(&pid)?.owner;
        let nobody = Owner::default();
        self.accounts.get_mut(if self.accounts.contains_key(owner) { owner } else { &nobody })
    }

    /// The worker has opened the GPU anew, so nothing that it said before still stands.
    pub fn interrupt(&mut self) {
        (self.listed, self.mark) = (None, None);
        // Owners keep their totals, but after a gap a PID may be another process.
        self.pids.clear();
    }

    pub fn has_list(&self) -> bool {
        self.listed.is_some()
    }

    pub fn awaits_procfs(&self) -> bool {
        self.pids.values().any(|entry| entry.is_listed && entry.awaited.is_some())
    }

    pub fn has_identified(&self) -> bool {
        self.pids.values().any(|entry| entry.facts.is_some())
    }

    pub fn has_unidentified(&self) -> bool {
        self.present().any(|(_, entry)| entry.facts.is_none())
    }

    pub fn show(&self) -> Option<Observed> {
        self.listed.as_ref()?;
        let workload = |(owner, account): (&Owner, &Account)| {
            let mark = self.mark.filter(|_| account.is_timed && owner.mig_uuid.is_empty());
            Workload {
                owner: owner.clone(),
                bytes: account.bytes,
                busy: mark.map(|_| account.busy),
                joules: mark.and_then(|mark| mark.joules).map(|_| account.joules),
            }
        };
        let mut by_pid: BTreeMap<u32, (Option<f64>, &Entry)> = BTreeMap::new();
        for (process, entry) in self.present() {
            let (bytes, _) = by_pid.entry(process.pid).or_insert((None, entry));
            add(bytes, process.bytes.map(|bytes| bytes as f64));
        }
        let mut processes: Vec<_> = by_pid.iter().collect();
        processes.sort_by_key(|(_, (bytes, _))| Reverse(bytes.map(|bytes| bytes as u64)));
        let process = |(&pid, &(bytes, entry)): (&u32, &(Option<f64>, &Entry))| ProcessUse {
            pid,
            name: entry.facts.as_ref().map(|facts| facts.name.clone()),
            bytes,
        };
        Some(Observed {
            workloads: self.accounts.iter().map(workload).collect(),
            workloads_omitted: self.omitted_owners,
            processes: processes.into_iter().take(MOST_SERIES).map(process).collect(),
            process_count: by_pid.len(),
            unidentified: by_pid.values().filter(|(_, entry)| entry.facts.is_none()).count(),
        })
    }
}

/// A sum that is unknown until one of its terms is known.
fn add(sum: &mut Option<f64>, term: Option<f64>) {
    if let Some(term) = term {
        *sum.get_or_insert(0.0) += term;
    }
}

/// Drops what cannot fit on the board: one process's figure, or failing that, all of them.
fn screen_memory(processes: &mut [Process], board: &Readings) -> u64 {
    let total = board.value(Field::MemoryTotal).filter(|&total| total > 0.0);
    let fits =
        |bytes| Field::MemoryUsed.is_possible(bytes) && total.is_none_or(|total| bytes <= total);
    let mut drop_if = |is_impossible: &dyn Fn(f64) -> bool| {
        let mut outcome = (0, 0.0);
        for process in processes.iter_mut() {
            outcome.0 +=
                u64::from(process.bytes.take_if(|bytes| is_impossible(*bytes as f64)).is_some());
            outcome.1 += process.bytes.unwrap_or(0) as f64;
        }
        outcome
    };
    let (rejected, sum) = drop_if(&|bytes| !fits(bytes));
    rejected + if fits(sum) { 0 } else { drop_if(&|_| true).0 }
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
