//! Reads a group's threads for what only a thread can say: its wait for a CPU, and state D.
//!
//! Most threads of a job never run. So where there are too many to read, those that were active
//! are read at every look, and the others take turns.

use std::collections::BTreeMap;
use std::path::Path;

use super::procfs::{self, Schedstat};
use crate::model::Seconds;

/// A thread that ran or waited for this share of its time is active.
const ACTIVE: f64 = 0.01;
/// At a thread's first read there is only its total to judge by.
const ACTIVE_TOTAL: Seconds = 0.1;

/// A thread's PID and its own id.
type Id = (u32, u32);

#[derive(Default)]
pub struct Threads(BTreeMap<Id, Thread>);

struct Thread {
    previous: Option<(Seconds, Schedstat)>,
    last_turn: Option<Seconds>,
    is_active: bool,
    is_blocked: bool,
}

/// What one thread did since it was last read.
pub struct ThreadReading {
    pub pid: u32,
    /// In cores.
    pub rates: Option<Schedstat>,
    /// Never a process's first thread, whose state comes with the process.
    pub is_blocked: bool,
}

impl Threads {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn retain_processes(&mut self, keep: impl Fn(u32) -> bool) {
        self.0.retain(|(pid, _), _| keep(*pid));
    }

    /// Lists a process's threads if their number has changed. New ones began after `new_since`.
    pub fn update(&mut self, root: &Path, pid: u32, count: u32, new_since: Option<Seconds>) {
        let ids = (pid, 0)..=(pid, u32::MAX);
        if self.0.range(ids.clone()).count() == count as usize {
            return;
        }
        let listed = procfs::list(&root.join(format!("{pid}/task")));
        self.0.extract_if(ids, |(_, id), _| !listed.contains_key(id)).for_each(drop);
        for id in listed.into_keys() {
            let previous = new_since.map(|at| (at, Schedstat::default()));
            let thread =
                Thread { previous, last_turn: None, is_active: id == pid, is_blocked: false };
            self.0.entry((pid, id)).or_insert(thread);
        }
    }

    pub fn read(&mut self, root: &Path, limit: usize, now: Seconds) -> Vec<ThreadReading> {
        let mut readings = Vec::new();
        for (pid, id) in self.choose(limit) {
            let folder = root.join(format!("{pid}/task/{id}"));
            let Some(thread) = self.0.get_mut(&(pid, id)) else { continue };
            let totals = procfs::schedstat(&folder);
            // A thread must run to become blocked, and most have not run since their last read.
            let has_run = totals.is_none() || thread.previous.map(|it| it.1) != totals;
            if id != pid && (has_run || thread.is_blocked) {
                let Some(stat) = procfs::stat(&folder) else {
                    // It has ended. The count now differs, so any that took its place will be listed.
                    self.0.remove(&(pid, id));
                    continue;
                };
                thread.is_blocked = stat.is_blocked;
            }
            let rates = thread.advance(totals, now);
            thread.is_active |= thread.is_blocked;
            readings.push(ThreadReading { pid, rates, is_blocked: thread.is_blocked });
        }
        readings
    }

    /// A quarter of the limit is kept for those that were not active.
    fn choose(&self, limit: usize) -> Vec<Id> {
        let mut by_turn: Vec<_> = self.0.iter().collect();
        by_turn.sort_by(|(_, a), (_, b)| {
            a.last_turn.unwrap_or(f64::MIN).total_cmp(&b.last_turn.unwrap_or(f64::MIN))
        });
        let (mut active, others): (Vec<_>, Vec<_>) =
            by_turn.into_iter().partition(|(_, thread)| thread.is_active);
        // Those read most recently stay, since only a second read gives a rate for this span.
        let overflow = active.len().saturating_sub(limit - limit / 4);
        let kept = active.split_off(overflow);
        kept.into_iter().chain(others).chain(active).take(limit).map(|(id, _)| *id).collect()
    }
}

impl Thread {
    fn advance(&mut self, totals: Option<Schedstat>, now: Seconds) -> Option<Schedstat> {
        self.last_turn = Some(now);
        self.is_active = totals.is_some_and(|it| it.cpu + it.wait >= ACTIVE_TOTAL);
        let totals = totals?;
        let (at, before) = self.previous.replace((now, totals))?;
        let rate = |total: Seconds, before: Seconds| (total - before).max(0.0) / (now - at);
        let (cpu, wait) = (rate(totals.cpu, before.cpu), rate(totals.wait, before.wait));
        self.is_active = cpu + wait >= ACTIVE;
        Some(Schedstat { cpu, wait })
    }
}
