//! For each cause of loss: the evidence in figures, one change to try, and the most that it could
//! gain. A record from Prometheus has no figures of the host, and then only the cause is stated.

use super::losses::Losses;
use crate::model::{Cause, HostFigure, Mode, Ratio};

pub const RELEASE: &str = "Release the GPU while it is not needed.";
/// Workers may have this share of the cores. The main process and the system need the rest.
const CORES_FOR_WORKERS: f64 = 0.8;

pub struct Explanation {
    pub evidence: String,
    pub advice: String,
}

impl Explanation {
    pub fn new(evidence: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { evidence: evidence.into(), advice: advice.into() }
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Such as `1 core`, `2.5 cores` or `13 cores`.
fn count(amount: f64, noun: &str) -> String {
    let number = if amount >= 9.95 { format!("{amount:.0}") } else { format!("{amount:.1}") };
    let number = number.trim_end_matches(".0");
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

impl Losses {
    /// The speed-up if none of this cause's time were lost. None where there is no speed to raise.
    ///
    /// The causes of idle time overlap, as a main process computes while its workers do. So the
    /// bound is that of all idle time, and only the largest of its causes has it.
    pub fn max_speedup(&self, cause: Cause) -> Option<f64> {
        let lost = &self.used.lost;
        let has_speed = match cause {
            Cause::NoProcess | Cause::Spinning => false,
            _ if cause.is_idle() && lost.filter(Cause::is_idle).largest() != Some(cause) => false,
            Cause::Asleep => self.has_workers(cause),
            Cause::Unknown => !self.idles_outside_work() && !self.is_unused(),
            _ => true,
        };
        let seconds = if cause.is_idle() { lost.idle() } else { lost[cause] };
        let rest = 1.0 - self.share(seconds);
        (has_speed && self.used.seconds.work() > 0.0 && rest > 0.0).then(|| 1.0 / rest)
    }

    pub fn explain(&self, cause: Cause) -> Explanation {
        let with_figures = match cause {
            Cause::CpuQuota => self.quota(),
            Cause::CpuShortage => self.shortage(),
            Cause::Workers => self.workers(),
            Cause::MainProcess => Some(self.main_process()),
            Cause::Storage => Some(self.storage()),
            Cause::HostMemory => self.host_memory(),
            Cause::Asleep => self.asleep(),
            Cause::Unknown => Some(self.unknown()),
            Cause::Throttled => Some(self.throttled()),
            _ => None,
        };
        let found = with_figures.unwrap_or_else(|| self.in_general(cause));
        if !cause.is_idle() {
            return found;
        }
        let idle = percent(self.share(self.used.lost.idle()));
        let when = match () {
            () if self.idles_outside_work() && !self.is_unused() => ", before or after its work",
            () if self.has_pauses() => ", in pauses",
            () => "",
        };
        let evidence = format!("The GPU idled {idle} of the time{when}. {}", found.evidence);
        Explanation { evidence, ..found }
    }

    fn in_general(&self, cause: Cause) -> Explanation {
        let (busy, lost) = (percent(self.busy()), percent(self.share(self.used.lost[cause])));
        let (evidence, advice) = match cause {
            Cause::NoProcess => (
                "It was allocated, with no process on it.".into(),
                "Release the GPU while no program runs on it, or ask for fewer GPUs.",
            ),
            Cause::CpuQuota => {
                ("The job was held to its CPU limit.".into(), "Raise the CPU limit.")
            }
            Cause::CpuShortage => (
                "The job's threads waited for a CPU.".into(),
                "Ask for more CPUs. More workers would not help.",
            ),
            Cause::Workers => (
                "Its workers each filled a core.".into(),
                "Start more data loader workers, as far as there are cores for them.",
            ),
            Cause::HostMemory => {
                ("The job was short of host memory.".into(), "Ask for more host memory.")
            }
            Cause::Asleep if self.is_unused() => ("The job's threads slept.".into(), RELEASE),
            Cause::Asleep => (
                "The job's threads slept.".into(),
                "If it reads over a network, prefetch more or keep a local copy. If it waits for \
                 requests or a person, share the GPU or release it.",
            ),
            Cause::Transfers => (
                match self.used.activity.while_busy(Ratio::Pcie).filter(|&it| it >= 0.05) {
                    Some(pcie) => format!(
                        "The SMs stood empty for {lost} of the time, while PCIe ran at {} of its capacity.",
                        percent(pcie)
                    ),
                    None => format!(
                        "The SMs stood empty for {lost} of the time, while data crossed a link."
                    ),
                },
                "Keep the data on the GPU, or overlap the copies with computation.",
            ),
            Cause::Spinning => (
                format!(
                    "For {lost} of the time the GPU was busy, but did next to no arithmetic and moved no data."
                ),
                "Look for a hang, or for a wait on another rank that has stalled.",
            ),
            _ => (
                format!(
                    "The GPU was busy {busy} of the time, but its kernels left {} of the SMs empty.",
                    percent(self.used.lost[cause] / self.at_rated_clock())
                ),
                "Use larger batches, CUDA graphs or fused kernels, or move to a smaller GPU.",
            ),
        };
        Explanation::new(evidence, advice)
    }

    fn at_rated_clock(&self) -> f64 {
        self.used.seconds.work() - self.used.seconds[Mode::Throttled]
    }

    /// A lone helper may as well be a logger, or the front end of a server.
    fn has_workers(&self, cause: Cause) -> bool {
        self.host.mean(cause, HostFigure::Workers) >= Some(1.5)
    }

    /// How many times as much of what it has would keep the GPU busy. None if it did no work.
    fn needed_factor(&self) -> Option<f64> {
        let work = self.used.seconds.work();
        (work > 0.0).then(|| 1.0 + self.used.lost.idle() / work)
    }

    /// The cores that its threads ask for, or fewer if those would keep the GPU busy.
    fn needed_cores(&self, cause: Cause, limit: f64) -> Option<f64> {
        let cpu = self.host.mean(cause, HostFigure::Cpu)?;
        let wait = self.host.mean(cause, HostFigure::Wait).filter(|&wait| wait >= 0.25 * cpu);
        let estimates = [wait.map(|wait| cpu + wait), self.needed_factor().map(|it| it * cpu)];
        let cores = estimates.into_iter().flatten().reduce(f64::min)?;
        Some(cores.ceil().max(limit.floor() + 1.0))
    }

    fn waited(&self, cause: Cause) -> String {
        let wait = self.host.mean(cause, HostFigure::Wait).filter(|&wait| wait >= 0.05);
        wait.map(|wait| format!(", and its threads could have used {} more", count(wait, "core")))
            .unwrap_or_default()
    }

    fn quota(&self) -> Option<Explanation> {
        let cause = Cause::CpuQuota;
        let quota = self.host.mean(cause, HostFigure::Quota)?;
        let reached = percent(self.host.mean(cause, HostFigure::QuotaReached)?);
        Some(Explanation::new(
            format!(
                "The job ran into its limit of {} in {reached} of the scheduler's periods{}.",
                count(quota, "CPU"),
                self.waited(cause)
            ),
            format!("Raise the CPU limit to about {:.0}.", self.needed_cores(cause, quota)?),
        ))
    }

    fn shortage(&self) -> Option<Explanation> {
        let cause = Cause::CpuShortage;
        let cpus = self.host.mean(cause, HostFigure::Cpus)?.round();
        let cpu = self.host.mean(cause, HostFigure::Cpu)?;
        let (used, waited) = (count(cpu, "core"), self.waited(cause));
        let advice = match cpu < CORES_FOR_WORKERS * cpus - 0.5 {
            true => format!(
                "Other programs take its CPUs: give it about {:.0} of its own.",
                self.needed_cores(cause, cpu)?
            ),
            false => format!("Ask for about {:.0} CPUs.", self.needed_cores(cause, cpus)?),
        };
        Some(Explanation::new(
            format!("The job used {used} of its {}{waited}.", count(cpus, "CPU")),
            advice + " More workers alone would not help.",
        ))
    }

    fn workers(&self) -> Option<Explanation> {
        let workers = self.host.mean(Cause::Workers, HostFigure::Workers)?.round();
        let spare = self.host.mean(Cause::Workers, HostFigure::SpareCores)?;
        let room = ((workers + spare) * CORES_FOR_WORKERS).round().max(workers + 1.0);
        let needed = self.needed_factor().map_or(room, |it| (it * workers).ceil());
        let advice = match needed > room && room < 1.5 * workers {
            true => format!(
                "It would take about {needed:.0} workers, and it will run out of cores at about \
                 {room:.0}. Ask for more CPUs too, or make each sample cheaper to prepare."
            ),
            false => format!("Try about {:.0} workers.", needed.min(room)),
        };
        let each = if workers == 1.0 { "" } else { " each" };
        let (workers, spare) = (count(workers, "worker"), count(spare.round().max(1.0), "core"));
        let verb = if spare == "1 core" { "was" } else { "were" };
        let evidence = format!("{workers}{each} filled a core, and {spare} {verb} spare.");
        Some(Explanation::new(evidence, advice))
    }

    fn main_process(&self) -> Explanation {
        let cores = self.host.mean(Cause::MainProcess, HostFigure::OwnCpu);
        let cores = cores.map_or("the CPU".into(), |cores| count(cores, "core"));
        let mut evidence = format!("Meanwhile its own process computed on {cores}.");
        let advice = if self.used.seconds.work() == 0.0 {
            "Check that the work is meant to run on the CPU, and if so, release the GPU."
        } else if self.has_tiny_kernels() {
            let filled = 1.0 - self.used.lost[Cause::SmallKernels] / self.at_rated_clock();
            evidence += &format!(" Its kernels filled only {} of the SMs.", percent(filled));
            "The CPU cannot launch such small kernels fast enough. Use CUDA graphs or larger batches."
        } else if self.has_pauses() {
            "Move what it does in the pauses, such as saving a checkpoint, to the background."
        } else if self.has_workers(Cause::MainProcess) {
            "Its workers keep up. Profile what it does at each step, such as metrics or logging, and \
             move that to the GPU, the workers or the background."
        } else {
            "Move that work, such as decoding the data, to data loader workers."
        };
        Explanation::new(evidence, advice)
    }

    fn storage(&self) -> Explanation {
        let blocked = self.host.mean(Cause::Storage, HostFigure::Blocked).filter(|&it| it >= 0.5);
        let threads = blocked.map_or("threads".into(), |it| count(it.round(), "thread"));
        Explanation::new(
            format!("The job had {threads} blocked on I/O."),
            match self.has_pauses() && !self.has_workers(Cause::Storage) {
                true => "Write checkpoints in the background, or to a faster disk.",
                false => {
                    "Put the data on faster or local storage, or pack it into fewer, larger files."
                }
            },
        )
    }

    fn host_memory(&self) -> Option<Explanation> {
        let faults = self.host.mean(Cause::HostMemory, HostFigure::MajorFaults)?;
        let limit = self.host.mean(Cause::HostMemory, HostFigure::MemoryLimit)? / 1024_f64.powi(3);
        Some(Explanation::new(
            format!("The job was short of host memory, with {faults:.0} major faults a second."),
            format!("Ask for more host memory than its limit of {limit:.1} GiB."),
        ))
    }

    fn asleep(&self) -> Option<Explanation> {
        let workers = self.host.mean(Cause::Asleep, HostFigure::Workers)?;
        let cpu = count(self.host.mean(Cause::Asleep, HostFigure::Cpu)?, "core");
        if self.has_workers(Cause::Asleep) {
            return Some(Explanation::new(
                format!(
                    "Its {} slept for much of the time, and it used {cpu}.",
                    count(workers.round(), "worker")
                ),
                "The workers wait for a network or a remote store. Keep a local copy of the data, or \
                 fetch more of it at once.",
            ));
        }
        let advice = match () {
            () if self.is_unused() || self.idles_outside_work() => RELEASE,
            () if workers >= 0.5 => return None,
            () if self.has_pauses() => {
                "Find what it waits for in the pauses. If that is requests or a person, share the \
                 GPU or release it."
            }
            () => {
                "It waits for requests or a person. Share the GPU with other work, or release it."
            }
        };
        Some(Explanation::new(format!("The job's threads slept, and used {cpu}."), advice))
    }

    fn unknown(&self) -> Explanation {
        let (evidence, access) = match self.host.mean(Cause::Unknown, HostFigure::Unseen) {
            Some(unseen) if unseen >= 0.5 => (
                "The job's processes could not be read.",
                "To learn why, let the exporter see the host's processes, as hostPID does in a pod.",
            ),
            Some(_) => (
                "The job's threads waited for a CPU, and its cgroup could not be read.",
                "To tell a quota from a shortage, let the exporter read the host's /sys/fs/cgroup.",
            ),
            None => (
                "What the job did on the host meanwhile was not seen.",
                "To learn why, use cuda-exporter run, or --collector.workload with the host's \
                 processes in view.",
            ),
        };
        match self.is_unused() || self.idles_outside_work() {
            true => Explanation::new(evidence, RELEASE),
            false => Explanation::new(evidence, format!("Check what feeds the GPU. {access}")),
        }
    }

    fn throttled(&self) -> Explanation {
        let is_by = |reason| self.throttled_by(reason) >= 0.5;
        let (reason, advice) = match () {
            () if is_by(Ratio::ThrottledByHeat) => (
                ", because of heat",
                "Have the machine's cooling checked. The job is not at fault.",
            ),
            () if is_by(Ratio::ThrottledBySetting) => (
                ", because its clock was set or its power limit lowered",
                "Ask the machine's operator to restore the default clocks and power limit.",
            ),
            () if is_by(Ratio::ThrottledByHardware) => (
                ", because the hardware slowed it",
                "Have the machine's power supply and cooling checked. The job is not at fault.",
            ),
            () if is_by(Ratio::ThrottledByDefaultCap) => (
                ", at its default power limit",
                "Have the cooling checked, or the power limit raised if the board allows it.",
            ),
            () => (
                "",
                "Have the machine's cooling and power checked. cuda_throttle_lost_seconds_total \
                 gives the reason.",
            ),
        };
        let clock = percent(self.at_rated_clock() / self.used.seconds.work());
        Explanation::new(format!("The GPU ran at {clock} of its rated clock{reason}."), advice)
    }
}
