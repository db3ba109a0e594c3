//! A GPU with owners, on exact times, for the tests of the two files beside this one.

mod runs;
mod shares;

use super::*;
use crate::model::{
    Consumption, Device, Event, Field, Frame, Holding, MPS_SERVER, Mode, ModeSeconds, Named, Owner,
    OwnerEvent, Placement, Pod, PodName, Precision, Process, ProcessFacts, Reading, SourceStatus,
};
use crate::tracker::readings::plausibility::PlausibilityFilter;
use crate::tracker::tests::{RATED, poll, tracker};
use crate::tracker::{Tracker, TrackerConfig};

const WATTS: f64 = 700.0;
const MPS_SERVER_PID: u32 = 4_000_000;

/// One GPU that is polled each second, on which each PID is a user of its own.
struct Board {
    tracker: Tracker,
    at: Seconds,
    /// In use by processes that the driver does not list.
    hidden_bytes: f64,
    /// Of every process.
    placement: Placement,
}

impl Board {
    fn with(pids: &[u32]) -> Self {
        let plan =
            AttributionPlan { reads_procfs: true, shows_workloads: true, ..Default::default() };
        let mut board = Self {
            tracker: tracker(1).with_plan(plan),
            at: -1.0,
            hidden_bytes: 0.0,
            placement: Placement::default(),
        };
        board.poll(pids, 0.0, Some(&[]));
        board
    }

    fn send(&mut self, event: Event) {
        self.tracker.apply(Frame { at: self.at, event }, 0.0);
    }

    /// The tensor pipe works for half of the busy time. A timing covers five seconds.
    fn poll(&mut self, pids: &[u32], busy: f64, percents: Option<&[(u32, u32)]>) {
        self.at += 1.0;
        let mut poll = poll(0, [RATED, busy, WATTS, busy / 2.0], 0);
        poll.utilization =
            Some(vec![crate::model::UtilizationSample { seconds: 1.0, ratio: busy }]);
        poll.reports[0].readings.extend([
            Reading::new(Field::SmActive, &[], busy),
            Reading::new(Field::MemoryReserved, &[], 0.0),
            Reading::new(Field::MemoryUsed, &[], self.hidden_bytes),
        ]);
        let process = |&pid| Process { pid, bytes: Some(100), ..Process::default() };
        poll.processes.push(ProcessUpdate::Listed(pids.iter().map(process).collect()));
        poll.processes.extend(
            percents.map(|it| ProcessUpdate::Utilization { seconds: 5.0, percents: it.to_vec() }),
        );
        self.send(Event::Poll(poll));
        let facts = |&pid| {
            (
                pid,
                (pid > 0).then(|| ProcessFacts {
                    uid: pid,
                    name: if pid == MPS_SERVER_PID { MPS_SERVER } else { "" }.into(),
                    placement: self.placement.clone(),
                    ..Default::default()
                }),
            )
        };
        let found = pids.iter().map(facts).collect();
        self.send(Event::Owners(OwnerEvent::Processes(found)));
    }

    /// Five seconds, and then a timing.
    fn run(&mut self, pids: &[u32], busy: f64, percents: &[(u32, u32)]) {
        (1..=5).for_each(|second| self.poll(pids, busy, (second == 5).then_some(percents)));
    }

    fn allocate(&mut self, jobs: &[&str]) {
        let device = Device::Index { index: 0, gpu_instance: None };
        let job = |&job: &&str| SlurmAllocation::new(job.into(), device.clone());
        let jobs = jobs.iter().map(job).collect();
        self.send(Event::Owners(OwnerEvent::SlurmAllocations(jobs)));
    }

    fn open_accounts(&self) -> Vec<JobRecord> {
        self.tracker.snapshot().gpus.remove(0).owner_records
    }

    /// Each owner's modes, joules and whether it has tensor FLOP, such as "idle 5, 3500 J".
    fn shares(&self) -> Vec<String> {
        let round = |value: f64| (value * 1e3).round() / 1e3;
        let describe = |it: JobRecord| {
            let used = it.account.total;
            let modes = used.seconds.iter().filter(|&(_, seconds)| seconds > 1e-9);
            let modes: String =
                modes.map(|(mode, it)| format!("{} {}, ", mode.name(), round(it))).collect();
            let has_flop = used.flop[Precision::TensorFp16] > Some(0.0);
            format!(
                "{modes}{} J{}",
                round(used.joules.unwrap_or(0.0)),
                if has_flop { ", FLOP" } else { "" }
            )
        };
        self.open_accounts().into_iter().map(describe).collect()
    }
}
