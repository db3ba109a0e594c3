//! What is wrong, how much it matters, and what to do about it.

use crate::gpu::xid::{self, Severity};
use crate::gpu::{
    Failure, Field, Library, MEASURE_LANES, NONE_SELECTED, Named, Outcome, Seconds, State, Throttle,
};
use crate::track::{Gpu, Snapshot};

/// XIDs are kept until the exporter restarts, so an older one is only noted.
const RECENT_XID: Seconds = 3600.0;
const RESET: &str = "Drain the GPU and reset it, or reboot.";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Fine,
    Note,
    Warning,
    Fault,
}

impl Level {
    pub fn class(self) -> &'static str {
        match self {
            Self::Fine => "fine",
            Self::Note => "note",
            Self::Warning => "warning",
            Self::Fault => "fault",
        }
    }
}

pub struct Finding {
    pub level: Level,
    pub title: String,
    /// The driver's own words.
    pub said: Option<String>,
    pub remedy: String,
}

fn finding(level: Level, title: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding { level, title: title.into(), said: None, remedy: remedy.into() }
}

pub fn worst(findings: &[Finding]) -> Level {
    findings.iter().map(|finding| finding.level).max().unwrap_or(Level::Fine)
}

fn failure(snapshot: &Snapshot, library: Library) -> Option<&Failure> {
    snapshot.libraries.get(&library)?.as_ref().err()
}

/// NVML's failure, unless CUDA alone keeps a GPU up, as on some Jetsons.
pub fn driver_failure(snapshot: &Snapshot) -> Option<&Failure> {
    let is_any_up = snapshot.gpus.iter().any(|gpu| gpu.state == State::Ok);
    failure(snapshot, Library::Nvml).filter(|_| !is_any_up)
}

pub fn of_host(snapshot: &Snapshot) -> Vec<Finding> {
    let down = |level, name, library, failure: &Failure| Finding {
        level,
        title: format!("{name} is down: {}", failure.reason.name().replace('_', " ")),
        said: Some(failure.message.clone()),
        remedy: failure.reason.remedy(library),
    };
    if snapshot.paused {
        let remedy = State::Paused.remedy().unwrap_or_default();
        return vec![finding(Level::Note, "The exporter has let go of the devices", remedy)];
    }
    // With no driver, CUDA's failure would only say the same again.
    if let Some(failure) = driver_failure(snapshot) {
        return vec![down(Level::Fault, "NVML", Library::Nvml, failure)];
    }
    let mut found = Vec::new();
    for (name, library) in [("NVML", Library::Nvml), ("CUDA", Library::Cuda)] {
        found
            .extend(failure(snapshot, library).map(|why| down(Level::Warning, name, library, why)));
    }
    if let Some(problem) = snapshot.pod.and_then(|pod| pod.problem) {
        let title = format!("This pod's GPUs are not known: {}", problem.explanation());
        found.push(finding(Level::Warning, title, problem.remedy()));
    } else if snapshot.ready && snapshot.gpus.is_empty() {
        found.push(finding(Level::Warning, "No GPU is selected", NONE_SELECTED));
    }
    found
}

/// The gravest first.
pub fn of_gpu(gpu: &Gpu) -> Vec<Finding> {
    let mut found: Vec<_> = state(gpu).into_iter().collect();
    found.extend(hardware(gpu));
    found.extend(xids(gpu));
    found.extend(gaps(gpu));
    found.sort_by_key(|finding| std::cmp::Reverse(finding.level));
    found
}

fn state(gpu: &Gpu) -> Option<Finding> {
    let title = match gpu.state {
        State::Ok | State::Paused => return None,
        State::Lost => "The driver can no longer reach this GPU",
        State::Stalled => "This GPU has stopped answering",
        State::Failed => "This GPU cannot be read",
    };
    Some(Finding { said: gpu.problem.clone(), ..finding(Level::Fault, title, gpu.state.remedy()?) })
}

fn hardware(gpu: &Gpu) -> Vec<Finding> {
    use Level::{Fault, Warning};
    let readings = &gpu.readings;
    let is = |field, labels: &[&str]| readings.get(field, labels).is_some_and(|value| value > 0.0);
    let held = |reason: Throttle| is(Field::ThrottleActive, &[reason.name()]);
    let is_hot = held(Throttle::SoftwareThermal) || held(Throttle::HardwareThermal);
    let is_braked = held(Throttle::PowerBrake);
    let signs = [
        (is(Field::EccErrors, &["uncorrectable"]), Fault, "Uncorrectable memory errors", RESET),
        (
            is(Field::RowRemapFailed, &[]),
            Fault,
            "A bad memory row could not be replaced",
            "Take the GPU out of service and ask its vendor for a replacement.",
        ),
        (
            is(Field::RowRemapPending, &[]) || is(Field::PageRetirementPending, &[]),
            Warning,
            "Bad memory is waiting to be retired",
            RESET,
        ),
        (
            is(Field::FabricState, &["failed"]),
            Fault,
            "Could not join the NVSwitch fabric",
            "Check that nvidia-fabricmanager runs, and read its log.",
        ),
        (is_hot, Warning, "Slowed down by heat", "Check the fans, airflow and inlet temperature."),
        (is_braked, Warning, "Slowed down by the power brake", "Check the power supplies."),
        (
            held(Throttle::HardwareSlowdown) && !is_hot && !is_braked,
            Warning,
            "Slowed down by the hardware",
            "If it lasts, check the cooling, power supplies and power cables.",
        ),
        (
            readings.value(Field::VgpuLicensed) == Some(0.0),
            Warning,
            "No vGPU licence",
            "Check that nvidia-gridd runs and reaches its licence server.",
        ),
    ];
    let seen = signs.into_iter().filter(|&(is_seen, ..)| is_seen);
    let actions = readings.of(Field::RecoveryAction).iter();
    let asked = actions.filter(|action| action.value > 0.0 && action.label() != "none");
    seen.map(|(_, level, title, remedy)| finding(level, title, remedy))
        .chain(asked.map(|action| {
            let title = format!("The driver asks for recovery: {}", action.label());
            finding(Fault, title, "Drain the node first. A reboot covers any reset.")
        }))
        .collect()
}

/// One finding for each severity, however many codes there are.
fn xids(gpu: &Gpu) -> impl Iterator<Item = Finding> {
    let kinds = [
        (Severity::Critical, Level::Fault, RESET),
        (Severity::Warning, Level::Warning, "Look for Xid lines in dmesg."),
        (Severity::Unknown, Level::Warning, "Look the code up in NVIDIA's XID catalogue."),
        (Severity::Application, Level::Note, "A program faulted; dmesg names it."),
    ];
    kinds.into_iter().filter_map(|(severity, level, remedy)| {
        let events = || gpu.xids.iter().filter(|&(&code, _)| xid::severity(code) == severity);
        let last = events().map(|(_, tally)| tally.last).reduce(f64::max)?;
        let codes: Vec<_> = events()
            .map(|(code, tally)| match tally.count {
                1 => code.to_string(),
                count => format!("{code} ({count} times)"),
            })
            .collect();
        let title = format!("XID {}", codes.join(", "));
        Some(if gpu.last_poll.is_some_and(|polled| polled - last > RECENT_XID) {
            finding(Level::Note, title, "None in the past hour.")
        } else {
            finding(level, title, remedy)
        })
    })
}

/// Why a figure may be missing or wrong.
fn gaps(gpu: &Gpu) -> Vec<Finding> {
    let mut found = Vec::new();
    if gpu.identity.capability.is_some() && gpu.readings.value(Field::CoresPerSm).is_none() {
        found.push(finding(Level::Note, "This architecture is not in the table", MEASURE_LANES));
    } else if gpu.readings.value(Field::CoresMismatch) == Some(1.0) {
        found.push(finding(Level::Note, "The table and NVML disagree on the cores", MEASURE_LANES));
    }
    let broken: Vec<_> = (gpu.collectors.iter())
        .filter(|(_, outcome)| matches!(outcome, Outcome::Denied | Outcome::Failed(_)))
        .map(|(collector, _)| collector.name())
        .collect();
    if !broken.is_empty() {
        let title = format!("Could not read: {}", broken.join(", "));
        found.push(finding(Level::Note, title, "cuda-exporter doctor says why."));
    }
    found
}
