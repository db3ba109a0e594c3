//! All that is remembered of one GPU. It outlives the workers that report on the GPU.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::accounts::{Accounts, Step};
use super::extremes::Extremes;
use super::notice::{Notice, Who};
use super::screen::Screen;
use super::snapshot::{Gpu, XidTally};
use super::{Settings, derived};
use crate::arch::{self, Row, Source, Table};
use crate::driver::nvml::{ENERGY_REPORT, GPM_REPORT};
use crate::gpu::{
    Collector, CudaDevice, Field, Identity, Outcome, Poll, Reading, Readings, Report, Seconds,
    State,
};

/// More than NVIDIA has defined, so that garbage codes cannot add series without end.
const MOST_XID_CODES: usize = 512;

pub struct History {
    pub index: u32,
    pub identity: Identity,
    /// Whether frames for `index` are about this GPU.
    pub holds_index: bool,
    /// None until its first poll has ended.
    pub state: Option<State>,
    /// When it is stalled, if it has not answered by then.
    pub deadline: Option<Seconds>,
    /// Every read has been tried at least once, or the GPU is down.
    pub settled: bool,
    pub architecture: Option<String>,
    /// From CUDA, the table and NVML's core count. These stay when the GPU is down.
    pub facts: Readings,
    problem: Option<String>,
    cuda: Vec<Reading>,
    nvml_facts: Vec<Reading>,
    under_mig: bool,
    reports: BTreeMap<String, Report>,
    /// The facts, the reports and all that is derived from them, as of the latest poll.
    current: Arc<Readings>,
    /// In Unix time.
    last_poll: Option<Seconds>,
    rejected: u64,
    extremes: Extremes,
    accounts: Accounts,
    xids: BTreeMap<u64, XidTally>,
    last_xid: Option<u64>,
}

impl History {
    pub fn new(index: u32, settings: &Settings) -> Self {
        Self {
            index,
            identity: Identity::default(),
            holds_index: true,
            state: None,
            deadline: None,
            settled: false,
            architecture: None,
            facts: Readings::default(),
            problem: None,
            cuda: Vec::new(),
            nvml_facts: Vec::new(),
            under_mig: false,
            reports: BTreeMap::new(),
            current: Arc::default(),
            last_poll: None,
            rejected: 0,
            extremes: Extremes::new(settings.window),
            accounts: Accounts::default(),
            xids: BTreeMap::new(),
            last_xid: None,
        }
    }

    pub fn who(&self) -> Who {
        Who { index: self.index, uuid: self.identity.uuid.clone() }
    }

    /// As of the latest poll, however long ago that was.
    pub fn latest(&self) -> &Readings {
        &self.current
    }

    pub fn count_rejected(&mut self, readings: u64) {
        self.rejected += readings;
    }

    /// A worker has opened the GPU, so a new series of polls begins.
    pub fn reopen(&mut self, identity: Identity, table: &Table) {
        self.identity = identity.or(&self.identity);
        self.accounts.interrupt();
        self.rebuild_facts(table);
    }

    pub fn see_cuda(&mut self, device: &CudaDevice, table: &Table) {
        self.identity = std::mem::take(&mut self.identity).or(&device.identity);
        // Under MIG, older drivers give a slice's attributes under the board's UUID.
        if !self.under_mig {
            self.cuda.clone_from(&device.readings);
            let mut screen = Screen::new(&self.facts);
            screen.readings(&mut self.cuda);
            self.rejected += screen.rejected;
        }
        self.rebuild_facts(table);
        self.refresh_facts_in_current();
    }

    fn rebuild_facts(&mut self, table: &Table) {
        let name = self.identity.name.as_deref().unwrap_or_default();
        let (row, source) = match self.identity.capability {
            Some(capability) => table.row(capability, name),
            None => (Row::default(), Source::Table),
        };
        // Where NVML knows the GPU, its account of the memory is the only one shown.
        let is_fact = |reading: &&Reading| reading.field != Field::MemoryTotal || !self.holds_index;
        self.facts = self.cuda.iter().filter(is_fact).chain(&self.nvml_facts).cloned().collect();
        arch::derive(&row, source, &mut self.facts);
        self.architecture = row.name.map(String::from);
    }

    /// So that the table's cores need not wait for the next poll.
    fn refresh_facts_in_current(&mut self) {
        let current = Arc::make_mut(&mut self.current);
        current.retain(|reading| reading.field != Field::CoresSource);
        for fact in self.facts.iter() {
            current.insert(fact.clone());
        }
        if self.state == Some(State::Ok) {
            derived::add(current);
            if self.settled {
                self.accounts.show(current);
            }
        }
    }

    pub fn set_state(&mut self, state: State, problem: Option<&str>, notices: &mut Vec<Notice>) {
        let before = self.state.replace(state);
        // A GPU that went down with its library may then turn out to have a fault of its own.
        if before != Some(state) || (self.problem.is_none() && problem.is_some()) {
            let gpu = self.who();
            notices.extend(match (before, state, problem) {
                (None, State::Ok, _) => Some(Notice::GpuFound {
                    gpu,
                    name: self.identity.name.clone().unwrap_or_default(),
                }),
                (_, State::Ok, _) => self.problem.is_some().then_some(Notice::GpuBack(gpu)),
                (.., Some(message)) => {
                    Some(Notice::GpuDown { gpu, state, message: message.into() })
                }
                (.., None) => None,
            });
            self.problem = None;
        }
        self.problem = problem.map(str::to_owned).or(self.problem.take());
        if state != State::Ok {
            (self.deadline, self.settled) = (None, true);
            self.accounts.interrupt();
        }
    }

    pub fn see_poll(
        &mut self,
        (at, unix_time): (Seconds, Seconds),
        mut poll: Poll,
        settings: &Settings,
        longest_step: Seconds,
        notices: &mut Vec<Notice>,
    ) {
        // After a fault, nothing from before it may show. A worker that has reopened the GPU
        // reads everything afresh; one that was only stalled goes on with its cadences.
        if self.state != Some(State::Ok) && !poll.complete {
            self.reports.clear();
            self.settled = false;
        }
        self.set_state(State::Ok, None, notices);
        self.settled |= poll.complete;
        self.last_poll = Some(unix_time);

        let mut screen = Screen::new(&self.current);
        poll.reports.iter_mut().for_each(|report| screen.readings(&mut report.readings));
        poll.activity.iter_mut().for_each(|sample| screen.activity(sample));
        let highest_power = screen.highest_power(&poll.milliwatts);
        self.rejected += screen.rejected;

        let has = |name| poll.reports.iter().any(|report| report.name == name);
        let (has_new_gpm, has_new_energy) = (has(GPM_REPORT), has(ENERGY_REPORT));
        for report in poll.reports {
            self.see_report(report, &settings.table, notices);
        }
        let reported = self.reports.values().flat_map(|report| &report.readings);
        let mut now: Readings = self.facts.iter().chain(reported).cloned().collect();
        derived::add(&mut now);

        for sample in &poll.activity {
            if let Some(hertz) = sample.sm_hertz {
                self.extremes.see_clock(at - sample.ago, "sm", hertz);
            }
        }
        for clock in now.of(Field::Clock) {
            self.extremes.see_clock(at, clock.label(), clock.value);
        }
        self.extremes.see_power(at, highest_power, now.value(Field::Power));
        self.extremes.show(at, &mut now);

        // Totals wait for the slow reads, which say where the driver's own counters stand.
        if self.settled {
            let step =
                Step { at, now: &now, activity: &poll.activity, has_new_gpm, has_new_energy };
            self.accounts.advance(&step, longest_step);
            self.accounts.show(&mut now);
        }
        self.current = Arc::new(now);
    }

    fn see_report(&mut self, mut report: Report, table: &Table, notices: &mut Vec<Notice>) {
        let trouble = |outcome: &Outcome| match outcome {
            Outcome::Failed(message) => Some(message.clone()),
            Outcome::Denied => Some("permission denied".to_owned()),
            Outcome::Works | Outcome::Unsupported => None,
        };
        let before = self.reports.get(&report.name).and_then(|report| trouble(&report.outcome));
        let read = || report.name.clone();
        match (before, trouble(&report.outcome)) {
            (None, Some(message)) => {
                notices.push(Notice::ReadFailed { gpu: self.who(), read: read(), message });
            }
            (Some(_), None) => notices.push(Notice::ReadBack { gpu: self.who(), read: read() }),
            _ => {}
        }

        if report.collector == Some(Collector::Cores) {
            let facts = std::mem::take(&mut report.readings);
            // A failed look at a fixed fact does not make it untrue.
            if report.outcome <= Outcome::Works || self.nvml_facts.is_empty() {
                self.nvml_facts = facts;
                self.rebuild_facts(table);
            }
        }
        let mode = report.readings.iter().find(|reading| reading.field == Field::MigMode);
        if let Some(under_mig) = mode.map(|mode| mode.value == 1.0)
            && std::mem::replace(&mut self.under_mig, under_mig) != under_mig
            && under_mig
        {
            self.cuda.clear();
            self.rebuild_facts(table);
        }
        self.reports.insert(report.name.clone(), report);
    }

    pub fn see_xid(&mut self, code: u64, unix_time: Seconds, notices: &mut Vec<Notice>) {
        if self.xids.len() >= MOST_XID_CODES && !self.xids.contains_key(&code) {
            self.rejected += 1;
            return;
        }
        let gpu = self.who();
        let tally = self.xids.entry(code).or_default();
        // A storm of one code is one line; the counter has the rest.
        if unix_time - tally.last > 60.0 {
            notices.push(Notice::Xid { gpu, code });
        }
        *tally = XidTally { count: tally.count + 1, last: unix_time };
        self.last_xid = Some(code);
    }

    pub fn show(&self, state: State) -> Gpu {
        let polled = self.state == Some(State::Ok);
        let mut collectors = BTreeMap::new();
        let reported = self.reports.values().filter(|_| polled);
        let reported = reported.filter_map(|report| Some((report.collector?, &report.outcome)));
        let from_cuda = (!self.cuda.is_empty()).then_some((Collector::Cores, &Outcome::Works));
        for (collector, outcome) in reported.chain(from_cuda.filter(|_| state == State::Ok)) {
            let so_far: &mut Outcome = collectors.entry(collector).or_default();
            if outcome > so_far {
                so_far.clone_from(outcome);
            }
        }
        Gpu {
            index: self.index,
            identity: self.identity.clone(),
            architecture: self.architecture.clone(),
            state,
            problem: self.problem.clone(),
            last_poll: self.last_poll,
            rejected_readings: self.rejected,
            collectors,
            readings: if polled { Arc::clone(&self.current) } else { Arc::new(self.facts.clone()) },
            xids: self.xids.clone(),
            last_xid: self.last_xid,
            allocations: Vec::new(),
            allocations_omitted: None,
            observed: None,
        }
    }
}
