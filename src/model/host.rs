//! What a job's threads did on the host while its GPU lost time. Recordings store this, so it holds
//! numbers and never a name. CPU time is in cores: seconds of it in each second of the span.

use serde::{Deserialize, Serialize};

use super::Seconds;

/// A GPU that is busy for less of the time than this is losing time, and its host is looked at.
pub const WELL_FED: f64 = 0.9;
/// A process that uses this much of a core has no time left to do more.
const FULL_CORE: f64 = 0.75;

/// One group of threads over the `seconds` that end at its frame's time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostSample {
    /// The group's processes that NVML lists, on any GPU.
    pub pids: Vec<u32>,
    pub seconds: Seconds,
    pub view: HostView,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostView {
    Seen(Box<HostUsage>),
    /// The PIDs are not in the exporter's procfs, or are closed to it.
    Hidden,
    /// A read of procfs or of a cgroup has not returned.
    Stalled,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostUsage {
    /// The processes that NVML lists.
    pub own: ProcessSet,
    /// The rest of their Slurm job or container, and their descendants.
    pub helpers: ProcessSet,
    /// There were too many threads to read all. `wait` is then an estimate, and `blocked` a minimum.
    pub is_sampled: bool,
    /// How many CPUs it may run on.
    pub cpus: Option<u32>,
    /// How much of those CPUs nobody used.
    pub idle_cpus: Option<f64>,
    /// In each second.
    pub major_faults: f64,
    /// None where the cgroup's folder cannot be seen.
    pub cgroup: Option<CgroupUsage>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessSet {
    pub processes: u32,
    pub threads: u32,
    pub cpu: f64,
    /// Time spent ready to run, and not running. None where the kernel does not count it.
    pub wait: Option<f64>,
    /// Threads in state D at the end of the span.
    pub blocked: u32,
    /// The CPU of each process that used more than a trace, largest first. A helper's includes that
    /// of its short-lived children.
    pub working: Vec<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CgroupUsage {
    /// None where no cgroup above the process has one.
    pub quota: Option<CpuQuota>,
    pub memory: Option<MemoryLimit>,
    /// The share of the span in which some thread stalled. Only a job's or a container's own
    /// cgroup gives it, and only under cgroup v2.
    pub io_pressure: Option<f64>,
    pub memory_pressure: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuQuota {
    pub cores: f64,
    /// The share of the scheduler's periods in which the quota ran out.
    pub throttled: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryLimit {
    pub limit_bytes: u64,
    /// With the page cache.
    pub used_bytes: u64,
}

impl HostSample {
    /// How many threads ran, or would have.
    pub fn demand(&self) -> f64 {
        let HostView::Seen(usage) = &self.view else { return 0.0 };
        usage.cpu() + usage.wait().unwrap_or(0.0) + f64::from(usage.blocked())
    }
}

impl ProcessSet {
    /// How many of the processes each fill a core.
    pub fn full(&self) -> usize {
        self.working.iter().filter(|&&cores| cores >= FULL_CORE).count()
    }
}

impl HostUsage {
    pub fn cpu(&self) -> f64 {
        self.own.cpu + self.helpers.cpu
    }

    pub fn wait(&self) -> Option<f64> {
        self.own.wait.into_iter().chain(self.helpers.wait).reduce(|own, helpers| own + helpers)
    }

    pub fn blocked(&self) -> u32 {
        self.own.blocked.saturating_add(self.helpers.blocked)
    }

    pub fn quota(&self) -> Option<CpuQuota> {
        self.cgroup.as_ref()?.quota
    }

    /// How many more cores it could have used: idle ones, as far as its quota allows.
    pub fn spare_cores(&self) -> Option<f64> {
        let allowed = self.quota().map_or(f64::INFINITY, |quota| quota.cores - self.cpu());
        Some(self.idle_cpus?.min(allowed).max(0.0))
    }
}
