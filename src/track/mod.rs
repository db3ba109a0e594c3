//! Folds frames into a `Snapshot`. Pure: time is passed in, and what should be logged is handed
//! back. Peaks, windows, counters and expiry live here, so they survive a child's restart.

mod accounts;
mod derived;
mod energy;
mod extremes;
mod history;
mod notice;
mod roster;
mod screen;
mod snapshot;
#[cfg(test)]
mod tests;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};

use history::History;
pub use notice::{Notice, Who};
use roster::Roster;
pub use snapshot::{Gpu, Snapshot, XidTally};
use workloads::Workloads;
pub use workloads::{Allocation, Observed, Owner, PodProblem, PodSelection, Workload};

use crate::arch::Table;
use crate::gpu::{
    Capability, CudaDevice, Event, Failure, Field, Frame, Library, Reason, Seconds, Selection,
    Selector, State,
};
use crate::workload::{Finding, Plan};

pub struct Settings {
    pub table: Table,
    pub selection: Selection,
    pub window: Seconds,
    pub timeout: Seconds,
    pub replay: bool,
}

pub struct Tracker {
    settings: Settings,
    started: Seconds,
    /// The worker's, which for a replay is the recording's.
    interval: Seconds,
    roster: Roster,
    cuda_devices: Vec<CudaDevice>,
    /// CUDA's devices as GPUs in their own right, for when NVML knows none.
    cuda_only: Vec<History>,
    cuda_skipped: bool,
    workloads: Workloads,
    /// All of the snapshot that is not about one GPU.
    host: Snapshot,
    /// Faults that have been logged and have not yet ended.
    logged_faults: BTreeMap<Library, Reason>,
    warned_capabilities: BTreeSet<Capability>,
    warned_mismatches: BTreeSet<String>,
    notices: Vec<Notice>,
}

impl Tracker {
    pub fn new(settings: Settings, now: Seconds) -> Self {
        Self {
            host: Snapshot { replay: settings.replay, ..Snapshot::default() },
            settings,
            started: now,
            interval: 1.0,
            roster: Roster::default(),
            cuda_devices: Vec::new(),
            cuda_only: Vec::new(),
            cuda_skipped: false,
            workloads: Workloads::default(),
            logged_faults: BTreeMap::new(),
            warned_capabilities: BTreeSet::new(),
            warned_mismatches: BTreeSet::new(),
            notices: Vec::new(),
        }
    }

    /// For a tracker that is also to be told who uses the GPUs.
    pub fn with_plan(self, plan: Plan) -> Self {
        Self { workloads: Workloads::new(plan), ..self }
    }

    pub fn learn(&mut self, at: Seconds, finding: Finding) {
        self.workloads.learn(at, finding, &self.settings, &mut self.notices);
        self.review_workloads();
    }

    fn review_workloads(&mut self) {
        if self.workloads.needs_review() {
            let mut workloads = std::mem::take(&mut self.workloads);
            let mut notices = Vec::new();
            workloads.review(&self.visible_gpus(), self.host.ready, &mut notices);
            self.workloads = workloads;
            self.notices.append(&mut notices);
        }
    }

    /// Every owner that can be named so far has been.
    pub fn knows_owners(&self) -> bool {
        self.workloads.is_settled()
    }

    /// `unix_offset` turns the frame's time into Unix time.
    pub fn apply(&mut self, Frame { at, event }: Frame, unix_offset: Seconds) {
        self.expire(at);
        let Self { settings, roster, notices, .. } = self;
        let unix_time = ((at + unix_offset) * 1e3).round() / 1e3;
        let first_answer_by = at + settings.timeout;
        match event {
            Event::NvmlUp { driver_version, cuda_version, interval, .. } => {
                self.interval = interval.clamp(0.01, 86_400.0);
                self.host.driver_version = driver_version;
                self.host.cuda_version = cuda_version.or(self.host.cuda_version.take());
                self.host.libraries.insert(Library::Nvml, Ok(()));
            }
            Event::CudaUp { cuda_version, devices } => self.see_cuda(cuda_version, devices),
            // The worker's end follows, and the next one reports the GPU as down.
            Event::GpuCrashed { .. } => {}
            Event::CudaSkipped => self.cuda_skipped = true,
            Event::Down { library, failure } => self.see_failure(library, failure),
            Event::GpuCount(count) => roster.expect(count, first_answer_by, settings, notices),
            Event::GpuFound { index, identity } => {
                self.workloads.reopen(&identity.uuid);
                let cuda =
                    self.cuda_devices.iter().find(|cuda| cuda.identity.uuid == identity.uuid);
                let gpu = roster.identify(index, identity, first_answer_by, settings, notices);
                if let Some((gpu, cuda)) = gpu.zip(cuda) {
                    gpu.see_cuda(cuda, &settings.table);
                }
            }
            Event::GpuIgnored { index } => roster.ignore(index, notices),
            Event::GpuDown { index, state, message } => {
                if let Some(gpu) = roster.fill(index, settings) {
                    gpu.set_state(state, Some(&message), notices);
                }
            }
            Event::Poll(mut poll) => {
                let news = std::mem::take(&mut poll.processes);
                let (index, complete) = (poll.index, poll.complete);
                if let Some(gpu) = roster.holder(index) {
                    gpu.see_poll(
                        (at, unix_time),
                        poll,
                        settings,
                        2.0 * self.interval + 1.0,
                        notices,
                    );
                    gpu.deadline = Some(at + self.interval + settings.timeout);
                    self.workloads.see_news(at, news, gpu, settings.window);
                }
                // Not at `NvmlUp`: a worker that crashes in its first poll has not recovered.
                if complete {
                    self.end_fault(Library::Nvml);
                    self.check_cores(|gpu| gpu.index == index);
                }
            }
            Event::Xid { uuid, code } => {
                if let Some(gpu) = roster.by_uuid(&uuid) {
                    gpu.see_xid(code, unix_time, notices);
                }
            }
            Event::Paused => {
                for gpu in roster.gpus.iter_mut().filter(|gpu| gpu.holds_index) {
                    gpu.set_state(State::Paused, None, notices);
                }
                notices.push(Notice::Paused);
                self.host.paused = true;
                self.host.libraries.clear();
            }
            Event::Resumed => {
                notices.push(Notice::Resumed);
                self.host.paused = false;
            }
        }
        self.check_ready(at);
        self.review_workloads();
    }

    fn see_cuda(&mut self, version: Option<String>, devices: Vec<CudaDevice>) {
        self.host.cuda_version = version.or(self.host.cuda_version.take());
        self.host.libraries.insert(Library::Cuda, Ok(()));
        self.end_fault(Library::Cuda);
        self.cuda_only.clear();
        for device in &devices {
            if let Some(gpu) = self.roster.by_uuid(&device.identity.uuid) {
                gpu.see_cuda(device, &self.settings.table);
            }
            let mut alone = History::new(device.ordinal, &self.settings);
            (alone.holds_index, alone.identity) = (false, device.identity.clone());
            alone.see_cuda(device, &self.settings.table);
            if self.cuda_only.iter().all(|other| other.identity.uuid != alone.identity.uuid) {
                self.cuda_only.push(alone);
            }
        }
        self.cuda_devices = devices;
        self.check_cores(|_| true);
    }

    fn see_failure(&mut self, library: Library, failure: Failure) {
        if self.logged_faults.insert(library, failure.reason) != Some(failure.reason) {
            self.notices.push(Notice::LibraryDown(library, failure.clone()));
        }
        if library == Library::Nvml {
            let state = match failure.reason {
                Reason::Timeout => State::Stalled,
                Reason::NoDevice => State::Lost,
                _ => State::Failed,
            };
            // The library's line in the log speaks for all its GPUs.
            for gpu in self.roster.gpus.iter_mut().filter(|gpu| gpu.state != Some(State::Lost)) {
                gpu.set_state(state, None, &mut self.notices);
            }
        }
        self.host.libraries.insert(library, Err(failure));
    }

    fn end_fault(&mut self, library: Library) {
        if self.logged_faults.remove(&library).is_some() {
            self.notices.push(Notice::LibraryBack(library));
        }
    }

    /// Warns, once, of a table that has no row for a GPU or disagrees with the driver.
    fn check_cores(&mut self, wanted: impl Fn(&History) -> bool) {
        for gpu in self.roster.gpus.iter().chain(&self.cuda_only).filter(|gpu| wanted(gpu)) {
            if let Some(capability) = gpu.identity.capability
                && gpu.facts.value(Field::CoresPerSm).is_none()
                && self.settings.selection.includes(gpu.index, &gpu.identity)
                && self.warned_capabilities.insert(capability)
            {
                self.notices.push(Notice::UnknownArchitecture(capability));
            }
            if let (Some(table), Some(nvml)) =
                (gpu.facts.value(Field::Cores), gpu.facts.value(Field::NvmlCores))
                && table != nvml
                && self.warned_mismatches.insert(gpu.identity.uuid.clone())
            {
                self.notices.push(Notice::CoresMismatch { gpu: gpu.who(), table, nvml });
            }
        }
    }

    /// Applies the passing of time, and says whether that changed anything.
    pub fn expire(&mut self, now: Seconds) -> bool {
        let (mut changed, was_ready) = (false, self.host.ready);
        for gpu in &mut self.roster.gpus {
            if gpu.deadline.is_some_and(|deadline| now >= deadline) {
                let message = format!("no answer for {}s past its poll", self.settings.timeout);
                gpu.set_state(State::Stalled, Some(&message), &mut self.notices);
                changed = true;
            }
        }
        self.check_ready(now);
        changed || self.host.ready != was_ready
    }

    /// When `expire` next has something to do.
    pub fn next_deadline(&self) -> Option<Seconds> {
        let readiness = (!self.host.ready).then_some(self.started + self.settings.timeout);
        self.roster.gpus.iter().filter_map(|gpu| gpu.deadline).chain(readiness).reduce(f64::min)
    }

    fn check_ready(&mut self, now: Seconds) {
        if self.host.ready {
            return;
        }
        let nvml = self.host.libraries.get(&Library::Nvml);
        let nvml = nvml.is_some_and(|nvml| nvml.is_err() || self.roster.is_settled());
        let cuda = self.cuda_skipped || self.host.libraries.contains_key(&Library::Cuda);
        self.host.ready = (nvml && cuda) || now >= self.started + self.settings.timeout;
        if self.host.ready {
            if !self.host.replay && !self.host.paused {
                self.time_out_the_silent();
            }
            self.review_workloads();
            let gpus = self.visible_gpus();
            let is_idle = |selector: &&Selector| {
                **selector != Selector::All
                    && !gpus.iter().any(|gpu| selector.matches(gpu.index, &gpu.identity))
            };
            let idle = self.settings.selection.0.iter().filter(is_idle);
            let idle: Vec<Notice> = idle.cloned().map(Notice::NothingSelected).collect();
            self.notices.extend(idle);
        }
    }

    /// So that whoever has waited for readiness finds a reason for all that is missing.
    fn time_out_the_silent(&mut self) {
        let message = format!("no answer within {}s", self.settings.timeout);
        for gpu in self.roster.gpus.iter_mut().filter(|gpu| !gpu.settled) {
            gpu.set_state(State::Stalled, Some(&message), &mut self.notices);
        }
        for (library, is_wanted) in [(Library::Nvml, true), (Library::Cuda, !self.cuda_skipped)] {
            if is_wanted && !self.host.libraries.contains_key(&library) {
                self.see_failure(library, Failure::new(Reason::Timeout, &message));
            }
        }
    }

    pub fn is_ready(&self) -> bool {
        self.host.ready
    }

    /// There should be something to report, and there is nothing.
    pub fn is_blind(&self) -> bool {
        let nvml_down = matches!(self.host.libraries.get(&Library::Nvml), Some(Err(_)));
        let mut states = self.shown().map(|(_, state)| state).peekable();
        let expected = nvml_down || states.peek().is_some();
        expected && !states.any(|state| matches!(state, State::Ok | State::Paused))
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// The state of the GPUs that only CUDA knows, if they are to be shown.
    fn cuda_only_state(&self) -> Option<State> {
        if self.roster.gpus.iter().any(|gpu| !gpu.identity.uuid.is_empty()) {
            return None;
        }
        if self.host.paused {
            return Some(State::Paused);
        }
        let cuda_up = matches!(self.host.libraries.get(&Library::Cuda), Some(Ok(())));
        Some(match self.host.libraries.get(&Library::Nvml)?.as_ref().err()?.reason {
            // NVML does not cover this machine, as on some Jetsons, so CUDA has the only word.
            Reason::NotFound | Reason::NotLoaded | Reason::NoDevice if cuda_up => State::Ok,
            Reason::Timeout => State::Stalled,
            _ => State::Failed,
        })
    }

    fn shown(&self) -> impl Iterator<Item = (&History, State)> {
        self.visible().filter(|(gpu, _)| self.workloads.includes(gpu))
    }

    fn visible_gpus(&self) -> Vec<&History> {
        self.visible().map(|(gpu, _)| gpu).collect()
    }

    /// Those that `--gpu` selects, before `--gpu.pod` narrows them.
    fn visible(&self) -> impl Iterator<Item = (&History, State)> {
        let alone = self.cuda_only_state().filter(|_| !self.cuda_only.is_empty());
        let gpus = if alone.is_some() { &self.cuda_only } else { &self.roster.gpus };
        let selected = |gpu: &&History| self.settings.selection.includes(gpu.index, &gpu.identity);
        gpus.iter().filter(selected).filter_map(move |gpu| Some((gpu, alone.or(gpu.state)?)))
    }

    /// Call `expire` first.
    pub fn snapshot(&self) -> Snapshot {
        let mut gpus: Vec<Gpu> = self.shown().map(|(gpu, state)| gpu.show(state)).collect();
        gpus.sort_by_key(|gpu| gpu.index);
        let mut snapshot = Snapshot { gpus, ..self.host.clone() };
        self.workloads.show(&self.visible_gpus(), &mut snapshot);
        snapshot
    }
}
