//! The findings of a report: its large losses, or else what limits its work.

use serde::{Deserialize, Serialize};

use super::advice::Explanation;
use super::bottleneck::BottleneckKind;
use super::losses::Losses;
use crate::model::{Cause, JobRecord, Named, Owner, Seconds, State, named};
use crate::tracker::Gpu;

named! {
    /// The causes of loss, the bottlenecks that are no loss, and what shows only in a whole job.
    FindingKind {
        NoProcess = "no_process",
        CpuQuota = "cpu_quota",
        CpuShortage = "cpu_shortage",
        Workers = "workers",
        MainProcess = "main_process",
        Storage = "storage",
        HostMemory = "host_memory",
        Asleep = "asleep",
        Unknown = "unknown",
        SmallKernels = "small_kernels",
        Transfers = "transfers",
        Spinning = "spinning",
        Throttled = "throttled",
        Idle = "idle",
        Memory = "memory",
        NoTensor = "no_tensor",
        Compute = "compute",
        Video = "video",
        Mixed = "mixed",
        Hung = "hung",
        Straggler = "straggler",
        UnusedGpus = "unused_gpus",
        Oversized = "oversized",
    }
}

impl FindingKind {
    fn like(other: impl Named) -> Self {
        Self::from_name(other.name()).unwrap_or(Self::Unknown)
    }

    pub fn cause(self) -> Option<Cause> {
        Cause::from_name(self.name())
    }

    fn summary(self) -> &'static str {
        match self {
            Self::NoProcess => "allocated, with no process",
            Self::CpuQuota => "held to its CPU limit",
            Self::CpuShortage => "too few CPUs",
            Self::Workers => "too few data loader workers",
            Self::MainProcess => "waiting for its own process",
            Self::Storage => "waiting for storage",
            Self::HostMemory => "short of host memory",
            Self::Asleep => "idle while the job sleeps",
            Self::Unknown => "idle, cause unknown",
            Self::Hung => "hung",
            Self::Straggler => "held up by a slow GPU",
            Self::UnusedGpus => "some GPUs never worked",
            Self::Oversized => "a smaller GPU would do",
            _ => BottleneckKind::from_name(self.name()).map_or("", BottleneckKind::summary),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// A few words, for a table or a heading.
    pub summary: String,
    /// The GPU-seconds that it concerns.
    pub seconds: Seconds,
    pub evidence: String,
    pub advice: String,
    /// How many times as fast the job could be at the most.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_speedup: Option<f64>,
    /// These two are given where one GPU is at fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
}

impl Finding {
    pub fn new(kind: FindingKind, seconds: Seconds, evidence: String, advice: String) -> Self {
        let summary = kind.summary().to_owned();
        Self { kind, summary, seconds, evidence, advice, max_speedup: None, node: None, uuid: None }
    }

    fn of_cause(losses: &Losses, cause: Cause) -> Self {
        let Explanation { evidence, advice } = losses.explain(cause);
        let found = Self::new(FindingKind::like(cause), losses.used.lost[cause], evidence, advice);
        let waits = cause == Cause::Unknown && !losses.is_unused() && !losses.idles_outside_work();
        let summary = if waits { "waiting for input, cause unknown".into() } else { found.summary };
        Self { summary, max_speedup: losses.max_speedup(cause), ..found }
    }

    fn of_bottleneck(losses: &Losses) -> Option<Self> {
        let kind = BottleneckKind::of_job(losses)?;
        let seconds = match kind {
            BottleneckKind::Idle => losses.used.seconds.held().max(losses.unused_beside_others),
            _ => losses.used.seconds.work(),
        };
        let Explanation { evidence, advice } = kind.explain(losses);
        let found = Self::new(FindingKind::like(kind), seconds, evidence, advice);
        (seconds > 0.0).then(|| Self { summary: kind.summary().to_owned(), ..found })
    }

    /// The largest loss over `--poll.window`, of the whole GPU or of one who holds it now. None if no
    /// loss is large.
    pub fn recent(gpu: &Gpu, owner: Option<&Owner>) -> Option<Self> {
        let losses = Losses::recent(gpu, owner).filter(|_| gpu.state == State::Ok)?;
        Some(Self::of_cause(&losses, *losses.large().first()?))
    }
}

/// Of one job, from its records on all its GPUs. The largest comes first.
pub fn findings(records: &[&JobRecord]) -> Vec<Finding> {
    let job = Losses::of(records);
    let large = job.large();
    let mut found = Vec::from_iter(large.iter().map(|&cause| Finding::of_cause(&job, cause)));
    // One GPU that is slowed, or that spins, holds up a job however many others it has.
    for cause in [Cause::Throttled, Cause::Spinning] {
        let has_it = |&record: &&JobRecord| Losses::of(&[record]).large().contains(&cause);
        let at_fault = Vec::from_iter(records.iter().copied().filter(has_it));
        let Some(first) = at_fault.first() else { continue };
        let is_one_gpu = at_fault.iter().all(|it| it.gpu.uuid == first.gpu.uuid);
        let mut finding = Finding::of_cause(&Losses::of(&at_fault), cause);
        if is_one_gpu {
            (finding.node, finding.uuid) = (Some(first.node.clone()), Some(first.gpu.uuid.clone()));
        } else if large.contains(&cause) {
            continue;
        }
        found.retain(|it| it.kind != finding.kind);
        found.push(finding);
    }
    if found.is_empty() {
        found.extend(Finding::of_bottleneck(&job));
    }
    found.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{HostSample, HostUsage, HostView, Mode, ModeSeconds, ProcessSet};

    /// As Prometheus gives it: seconds by mode and by cause, and nothing else.
    fn record(uuid: &str, modes: &[(Mode, Seconds)], lost: &[(Cause, Seconds)]) -> JobRecord {
        let mut record = JobRecord { node: "a".into(), ..JobRecord::default() };
        record.gpu.uuid = uuid.into();
        let total = &mut record.account.total;
        modes.iter().for_each(|&(mode, it)| total.seconds.add(&ModeSeconds::only(mode, it), 1.0));
        lost.iter().for_each(|&(cause, seconds)| total.lost[cause] = seconds);
        record
    }

    #[test]
    fn every_cause_is_a_finding_even_with_no_figures_of_the_host() {
        for &cause in Cause::ALL {
            let mode = match cause {
                Cause::Throttled => Mode::Throttled,
                _ if cause.is_idle() => Mode::Idle,
                _ => Mode::EmptySms,
            };
            let record = record("0", &[(Mode::Compute, 25.0), (mode, 75.0)], &[(cause, 75.0)]);
            let [finding] = &findings(&[&record])[..] else { panic!("{cause:?}") };
            assert_eq!((finding.kind.name(), finding.seconds), (cause.name(), 75.0));
            assert!(finding.max_speedup.is_none_or(|it| it == 4.0) && !finding.summary.is_empty());
            assert!(!finding.advice.contains(char::is_numeric), "{finding:?}");
        }
    }

    #[test]
    fn a_lone_helper_is_not_taken_for_a_data_loader() {
        let advice = |cause, helpers| {
            let mut record =
                record("0", &[(Mode::Compute, 25.0), (Mode::Idle, 75.0)], &[(cause, 75.0)]);
            let helpers = ProcessSet { working: vec![0.05; helpers], ..ProcessSet::default() };
            let view = HostView::Seen(Box::new(HostUsage { helpers, ..HostUsage::default() }));
            record.account.host.see(cause, &HostSample { pids: vec![1], seconds: 1.0, view }, 75.0);
            findings(&[&record]).remove(0).advice
        };
        assert!(advice(Cause::Asleep, 1).contains("requests or a person"));
        assert!(advice(Cause::Asleep, 2).contains("The workers wait for a network"));
        assert!(advice(Cause::MainProcess, 1).contains("to data loader workers"));
        assert!(advice(Cause::MainProcess, 2).contains("Its workers keep up"));
    }

    #[test]
    fn modes_alone_tell_work_from_idle_time_of_unknown_cause() {
        let kind = |modes| findings(&[&record("0", modes, &[])])[0].kind;
        assert_eq!(kind(&[(Mode::Compute, 60.0), (Mode::Throttled, 30.0)]), FindingKind::Compute);
        assert_eq!(kind(&[(Mode::Compute, 10.0), (Mode::Memory, 80.0)]), FindingKind::Memory);
        assert_eq!(kind(&[(Mode::Compute, 60.0), (Mode::Idle, 40.0)]), FindingKind::Unknown);
    }

    #[test]
    fn one_slowed_gpu_among_many_is_named() {
        let fast = record("fast", &[(Mode::Compute, 100.0)], &[]);
        let slow = record("slow", &[(Mode::Compute, 30.0), (Mode::Throttled, 70.0)], &[]);
        let found = findings(&[[&fast; 7].as_slice(), &[&slow]].concat());
        let found = Vec::from_iter(found.iter().map(|it| (it.kind, it.uuid.as_deref())));
        assert_eq!(found, [(FindingKind::Throttled, Some("slow"))]);
    }
}
