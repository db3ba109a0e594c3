//! `doctor`: for each library, GPU and collector, whether it works, and what to do if not.

use super::print;
use super::session::Session;
use super::table::{align, or_dash};
use crate::cli::Options;
use crate::error::Error;
use crate::gpu::{
    Collector, Collectors, Field, Library, MEASURE_LANES, NONE_SELECTED, Named, Outcome, Reason,
};
use crate::text::printable;
use crate::track::{Gpu, Snapshot};
use crate::web;

#[derive(Default)]
struct Report {
    text: String,
    faults: usize,
}

pub async fn run(options: &Options) -> Result<(), Error> {
    web::Config::load(options.web.config_file.as_deref())?;
    let snapshot = Session::new(options)?.first_look().await;
    let mut report = Report::default();
    for &library in Library::ALL {
        report.library(library, &snapshot);
    }
    for gpu in &snapshot.gpus {
        report.gpu(gpu, options.collectors.0);
    }
    report.owners(&snapshot);
    if snapshot.gpus.is_empty() && report.faults == 0 {
        report.fault("\nNo GPU is selected", NONE_SELECTED);
    }
    print(&report.text)?;
    match report.faults {
        0 => Ok(()),
        count => Err(Error::Failed(format!("faults found: {count}"))),
    }
}

impl Report {
    fn fault(&mut self, finding: &str, remedy: &str) {
        self.faults += 1;
        self.text += &format!("{finding}\n  Remedy: {remedy}\n");
    }

    fn library(&mut self, library: Library, snapshot: &Snapshot) {
        let (name, version) = match library {
            Library::Nvml => ("NVML", &snapshot.driver_version),
            Library::Cuda => ("CUDA", &snapshot.cuda_version),
        };
        match snapshot.libraries.get(&library) {
            Some(Ok(())) => {
                let version = printable(&or_dash(version.as_ref()));
                self.text += &format!("{name}: works, version {version}\n");
            }
            Some(Err(failure)) => {
                let verdict = if failure.reason == Reason::Denied { "denied" } else { "failed" };
                let (reason, message) = (failure.reason.name(), printable(&failure.message));
                let finding = format!("{name}: {verdict} ({reason}): {message}");
                self.fault(&finding, &failure.reason.remedy(library));
            }
            None if snapshot.replay => self.text += &format!("{name}: not in the recording\n"),
            None => self.text += &format!("{name}: not needed by the enabled collectors\n"),
        }
    }

    fn owners(&mut self, snapshot: &Snapshot) {
        for (lookup, health) in &snapshot.lookups {
            let title = format!("\nLookup of {}", lookup.name());
            match &health.error {
                Some(error) => {
                    self.fault(&format!("{title}: failed: {}", printable(error)), lookup.remedy());
                }
                None => self.text += &format!("{title}: works\n"),
            }
        }
        if let Some(problem) = snapshot.pod.and_then(|pod| pod.problem) {
            let (reason, explanation) = (problem.name(), problem.explanation());
            let finding = format!("\nThis pod's GPUs: not found ({reason}): {explanation}");
            self.fault(&finding, problem.remedy());
        }
    }

    fn gpu(&mut self, gpu: &Gpu, enabled: Collectors) {
        let name = gpu.identity.name.as_deref().unwrap_or("unidentified");
        let title = printable(format!("GPU {} {name} {}", gpu.index, gpu.identity.uuid).trim_end());
        if let Some(remedy) = gpu.state.remedy() {
            let problem = gpu.problem.as_ref().map(|problem| format!(": {}", printable(problem)));
            let finding = format!("\n{title}: {}{}", gpu.state.name(), problem.unwrap_or_default());
            return self.fault(&finding, &remedy);
        }

        let mut rows = Vec::new();
        for &collector in Collector::ALL {
            let name = collector.name();
            let (verdict, advice) = match gpu.collectors.get(&collector) {
                _ if !enabled.contains(collector) => {
                    ("off", format!("Enable with --collector.{name}."))
                }
                Some(Outcome::Works) => ("works", String::new()),
                Some(Outcome::Unsupported) => {
                    ("unsupported", why_unsupported(collector).to_owned())
                }
                Some(Outcome::Denied) => ("denied", remedy_for_denial(collector).to_owned()),
                Some(Outcome::Failed(message)) => {
                    ("failed", format!("{message}. Check dmesg, or use --no-collector.{name}."))
                }
                None => ("unsupported", "NVML gave no answer for it.".to_owned()),
            };
            self.faults += usize::from(matches!(verdict, "denied" | "failed"));
            rows.push(vec![format!("  {name}"), verdict.to_owned(), advice]);
        }
        self.text += &format!("\n{title}: works\n{}", align(&rows));

        if gpu.identity.capability.is_some() && gpu.readings.value(Field::CoresPerSm).is_none() {
            self.fault(
                "  The table has no cores per SM for this compute capability.",
                MEASURE_LANES,
            );
        } else if gpu.readings.value(Field::CoresMismatch) == Some(1.0) {
            self.fault("  The table and NVML disagree on the core count.", MEASURE_LANES);
        }
    }
}

fn why_unsupported(collector: Collector) -> &'static str {
    match collector {
        Collector::Cores => "Needs CUDA, or driver 510 or later with MIG off.",
        Collector::Utilization => "The driver has none under MIG, or on some vGPUs.",
        Collector::Memory => "An integrated GPU shares the host's memory.",
        Collector::Gpm => "Needs Hopper or later; achieved FLOP/s and PCIe traffic go with it.",
        Collector::Xid => "The driver sends no events here; XIDs are in the kernel log.",
        Collector::Ecc => "This GPU has no ECC.",
        Collector::Nvlink => "This GPU has no NVLink that the driver can see.",
        Collector::Mig => "This GPU has no MIG.",
        Collector::Process | Collector::Workload => "Process lists need driver 510 or later.",
        _ => "The driver does not give it here; a vGPU guest often lacks it.",
    }
}

fn remedy_for_denial(collector: Collector) -> &'static str {
    match collector {
        Collector::Gpm => "Run with CAP_SYS_ADMIN, or set NVreg_RestrictProfilingToAdminUsers=0.",
        // Under MIG, a whole board's memory is privileged too.
        Collector::Mig | Collector::Memory => {
            "Under MIG, a container needs NVIDIA_MIG_MONITOR_DEVICES=all and CAP_SYS_ADMIN."
        }
        _ => "Run as root, or give this user access to /dev/nvidia*.",
    }
}
