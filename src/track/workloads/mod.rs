//! Joins what the driver says of processes with what is found of their owners: who uses each GPU,
//! who has been given it, and which GPUs are a sidecar's own.

mod allocations;
mod ledger;
mod names;
mod shown;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use allocations::Resolved;
use ledger::{Ledger, MOST_SERIES, Moment};
use names::Names;
pub use shown::{Allocation, Observed, Owner, PodProblem, PodSelection, Workload};

use super::history::History;
use super::{Notice, Settings, Snapshot};
use crate::gpu::{ProcessNews, Seconds};
use crate::workload::{
    Assignment, ClaimableDevice, Finding, Health, Lookup, Plan, PodMethod, Vantage,
};

/// ResourceSlices change only when GPUs are reconfigured, so they outlast an API server's restart.
/// In multiples of `--poll.timeout`.
const SLICE_LIFE: f64 = 30.0;

#[derive(Default)]
pub struct Workloads {
    plan: Plan,
    /// By the GPU's UUID.
    ledgers: BTreeMap<String, Ledger>,
    names: Names,
    vantage: Option<Vantage>,
    /// None before the kubelet's first answer, and once its last has expired.
    assignments: Option<Vec<Assignment>>,
    claimable: Vec<ClaimableDevice>,
    health: BTreeMap<Lookup, Health>,
    failing_since: BTreeMap<Lookup, Seconds>,
    /// The lookups whose first attempt has ended.
    tried: BTreeSet<Lookup>,
    /// The GPUs found to be the pod's. A pod keeps its GPUs for life, so none is ever taken away,
    /// and a kubelet that fails later costs no hardware series.
    own_gpus: BTreeSet<String>,
    selection: Option<PodSelection>,
    has_logged_unknown: bool,
}

impl Workloads {
    pub fn new(plan: Plan) -> Self {
        Self { plan, ..Self::default() }
    }

    pub fn reopen(&mut self, uuid: &str) {
        if let Some(ledger) = self.ledgers.get_mut(uuid) {
            ledger.interrupt();
        }
    }

    /// Call it after the GPU has seen the rest of the poll.
    pub fn see_news(
        &mut self,
        at: Seconds,
        news: Vec<ProcessNews>,
        gpu: &mut History,
        linger: Seconds,
    ) {
        if news.is_empty() {
            return;
        }
        let ledger = self.ledgers.entry(gpu.identity.uuid.clone()).or_default();
        let moment =
            Moment { at, board: gpu.latest(), reads_procfs: self.plan.reads_procfs, linger };
        let rejected = news.into_iter().map(|news| ledger.see(news, &moment)).sum();
        gpu.count_rejected(rejected);
    }

    pub fn learn(
        &mut self,
        at: Seconds,
        finding: Finding,
        settings: &Settings,
        notices: &mut Vec<Notice>,
    ) {
        match finding {
            Finding::Processes(found) => {
                self.ledgers.values_mut().for_each(|ledger| ledger.see_facts(&found, &self.names));
            }
            Finding::Vantage(vantage) => {
                self.vantage = Some(vantage);
                self.names.only_pod =
                    self.plan.own_pod.clone().filter(|_| self.sees_only_own_pids());
            }
            Finding::Pods(pods) => {
                self.names.pods = pods;
                self.ledgers.values_mut().for_each(|ledger| ledger.rename(&self.names));
            }
            Finding::Assignments(mut assignments) => {
                // A sidecar has no business with its neighbours.
                if self.plan.pod_method.is_some() {
                    assignments.retain(|it| Some(&it.pod) == self.plan.own_pod.as_ref());
                }
                self.assignments = Some(assignments);
            }
            Finding::ClaimableDevices(devices) => {
                self.claimable = devices;
                // A list that works is fresh, even if the watch after it is refused.
                self.failing_since.entry(Lookup::ResourceSlices).and_modify(|since| *since = at);
            }
            Finding::Health(lookup, health) => {
                self.see_health(at, lookup, health, settings, notices)
            }
            Finding::Unserved(lookup) => {
                self.tried.insert(lookup);
                self.health.remove(&lookup);
                self.failing_since.remove(&lookup);
                self.claimable.clear();
            }
        }
    }

    fn see_health(
        &mut self,
        at: Seconds,
        lookup: Lookup,
        health: Health,
        settings: &Settings,
        notices: &mut Vec<Notice>,
    ) {
        self.tried.insert(lookup);
        if let Some(message) = health.error.clone() {
            if !self.failing_since.contains_key(&lookup) {
                notices.push(Notice::LookupFailed { lookup, message });
            }
            // From the start of the request, so that one that timed out has had its time.
            let failing = at - *self.failing_since.entry(lookup).or_insert(at - health.seconds);
            match lookup {
                Lookup::Kubelet if failing >= settings.timeout => self.assignments = None,
                Lookup::ResourceSlices if failing >= settings.timeout * SLICE_LIFE => {
                    self.claimable.clear();
                }
                _ => {}
            }
        } else if self.failing_since.remove(&lookup).is_some() {
            notices.push(Notice::LookupBack(lookup));
        }
        self.health.insert(lookup, health);
    }

    fn sees_only_own_pids(&self) -> bool {
        matches!(self.vantage, Some(Vantage::Shared | Vantage::Own))
    }

    /// Every lookup has had its first attempt, and no process is waiting for its name.
    pub fn is_settled(&self) -> bool {
        self.has_tried_all() && !self.ledgers.values().any(Ledger::awaits_procfs)
    }

    fn has_tried_all(&self) -> bool {
        self.tried.len() == self.plan.lookups.len()
            && self.vantage.is_some() == self.plan.reads_procfs
    }

    pub fn includes(&self, gpu: &History) -> bool {
        self.plan.pod_method.is_none() || self.own_gpus.contains(&gpu.identity.uuid)
    }

    /// Whether there is anything for `review` to do.
    pub fn needs_review(&self) -> bool {
        self.plan.pod_method.is_some() || (self.assignments.is_some() && !self.has_logged_unknown)
    }

    fn resolve(&self, gpus: &[&History]) -> Option<Resolved> {
        Some(allocations::resolve(self.assignments.as_ref()?, &self.claimable, gpus))
    }

    /// Brings the pod's GPUs up to date. `gpus` are all that are visible, and until the driver is
    /// `ready`, one that is missing may only be late.
    pub fn review(&mut self, gpus: &[&History], ready: bool, notices: &mut Vec<Notice>) {
        let resolved = self.resolve(gpus);
        let is_judged = ready && self.has_tried_all();
        let unknown = resolved.as_ref().and_then(|resolved| resolved.unknown.first());
        if let Some(id) = unknown.filter(|_| is_judged && !self.has_logged_unknown) {
            self.has_logged_unknown = true;
            notices.push(Notice::UnknownDevice(id.chars().take(200).collect()));
        }

        let Some(method) = self.plan.pod_method else { return };
        let is_own = |uuid: &&String| match method {
            PodMethod::Kubelet => resolved.as_ref().is_some_and(|it| it.by_gpu.contains_key(*uuid)),
            PodMethod::Processes => {
                self.sees_only_own_pids()
                    && self.ledgers.get(*uuid).is_some_and(Ledger::has_identified)
            }
        };
        let own: Vec<String> =
            gpus.iter().map(|gpu| &gpu.identity.uuid).filter(is_own).cloned().collect();
        for uuid in own {
            if self.own_gpus.insert(uuid.clone()) {
                notices.push(Notice::PodGpu(uuid));
            }
        }

        let problem = self.problem(method, gpus, resolved.as_ref());
        let is_first_look =
            self.selection.is_none() && self.ledgers.values().any(Ledger::awaits_procfs);
        if problem.is_none() || (is_judged && !(is_first_look && self.own_gpus.is_empty())) {
            let selection = Some(PodSelection { method, problem });
            if std::mem::replace(&mut self.selection, selection) != selection {
                notices.extend(problem.map(Notice::PodUnclear));
            }
        }
    }

    fn problem(
        &self,
        method: PodMethod,
        gpus: &[&History],
        resolved: Option<&Resolved>,
    ) -> Option<PodProblem> {
        let has_unknown = resolved.is_some_and(|resolved| !resolved.unknown.is_empty());
        let any = |test: fn(&Ledger) -> bool| self.ledgers.values().any(test);
        Some(match method {
            _ if gpus.is_empty() => PodProblem::NoGpuVisible,
            PodMethod::Kubelet if has_unknown => PodProblem::UnknownDevice,
            _ if !self.own_gpus.is_empty() => return None,
            PodMethod::Kubelet if resolved.is_none() => PodProblem::KubeletDown,
            PodMethod::Kubelet => PodProblem::NotAllocated,
            PodMethod::Processes => match self.vantage {
                Some(Vantage::Host | Vantage::Outer) => PodProblem::HostPids,
                Some(Vantage::Own) => PodProblem::PidsNotShared,
                _ if !any(Ledger::has_list) => PodProblem::NoProcessList,
                _ if any(Ledger::has_unidentified) => PodProblem::ForeignPids,
                _ => PodProblem::NoProcess,
            },
        })
    }

    pub fn show(&self, gpus: &[&History], snapshot: &mut Snapshot) {
        let mut resolved = self.plan.shows_workloads.then(|| self.resolve(gpus)).flatten();
        for gpu in &mut snapshot.gpus {
            let uuid = &gpu.identity.uuid;
            // A worker that has just reopened the GPU has not yet listed its processes.
            let ledger = self.ledgers.get(uuid).filter(|_| gpu.state == crate::gpu::State::Ok);
            gpu.observed = ledger.and_then(Ledger::show);
            if let Some(resolved) = &mut resolved {
                let all = resolved.by_gpu.remove(uuid).unwrap_or_default();
                gpu.allocations_omitted = Some(all.len().saturating_sub(MOST_SERIES));
                gpu.allocations = all.into_iter().take(MOST_SERIES).collect();
            }
        }
        let is_judged = snapshot.ready && self.has_tried_all();
        snapshot.unknown_devices =
            resolved.filter(|_| is_judged).map(|resolved| resolved.unknown.len());
        snapshot.lookups.clone_from(&self.health);
        snapshot.pod = self.selection;
    }
}
