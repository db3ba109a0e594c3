//! Which processes are on the GPU, and how busy each has kept it.

use std::collections::BTreeMap;
use std::ffi::c_uint;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{nvmlProcessInfo_t, nvmlProcessUtilizationSample_t, nvmlReturn_t};

use super::{Cadence, Gpu, Read, Sheet, mig};
use crate::clock;
use crate::driver::nvml::raw::{self, Answer, Output};
use crate::gpu::{Collector, Outcome, Process, ProcessNews, Seconds};

/// The `workload` collector needs the list too, so the server switches `process` on with it.
pub(super) const READS: &[Read] = &[
    Read::new("processes", Collector::Process, Cadence::Spaced, list),
    Read::new("process_utilization", Collector::Workload, Cadence::Spaced, time),
];

/// Keeps a frame well under the length of a line.
const MOST_PROCESSES: usize = 16_384;
const MOST_ATTEMPTS: usize = 4;
/// Process utilisation takes 2 to 3 ms under a driver lock, so it is read at every fifth list.
/// The driver averages over the time between, of which it keeps some 14 s.
const LISTS_PER_TIMING: u32 = 5;
const LONGEST_BETWEEN_TIMINGS: Seconds = 4.5;

// SAFETY: a struct of numbers.
unsafe impl Output for nvmlProcessInfo_t {}
// SAFETY: a struct of numbers.
unsafe impl Output for nvmlProcessUtilizationSample_t {}

#[derive(Default)]
pub struct Processes {
    /// For the next frame.
    pub news: Vec<ProcessNews>,
    list_outcome: Outcome,
    timing_outcome: Outcome,
    last_timing: Option<Timing>,
    lists_since_timing: u32,
    any_since_timing: bool,
}

#[derive(Clone, Copy)]
struct Timing {
    at: Seconds,
    /// The same moment as the driver stamps its samples: in microseconds of Unix time.
    cursor: u64,
}

/// By PID and slice.
type Found = BTreeMap<(u32, Option<String>), (Option<u64>, bool)>;

fn list(gpu: &mut Gpu, sheet: &mut Sheet) {
    let mut found = Found::new();
    let mut listed = false;
    // A MIG board lists its processes only to a privileged caller, and a slice to any.
    let slices = mig::handles(gpu);
    for (uuid, slice) in &slices {
        listed |= add_lists(slice, Some(uuid), &mut found, sheet);
    }
    if slices.is_empty() {
        listed = add_lists(&gpu.device, None, &mut found, sheet);
    }
    if found.len() > MOST_PROCESSES {
        sheet.note(Outcome::Failed(format!("more than {MOST_PROCESSES} processes")));
        listed = false;
    }

    let state = &mut gpu.processes;
    state.list_outcome = sheet.outcome.clone();
    state.lists_since_timing = state.lists_since_timing.saturating_add(1);
    state.any_since_timing |= !found.is_empty();
    let process = |((pid, mig_uuid), (bytes, mps))| Process { pid, bytes, mig_uuid, mps };
    state.news.push(if listed {
        ProcessNews::Listed(found.into_iter().map(process).collect())
    } else {
        ProcessNews::Unlisted
    });
}

/// Says whether the lists can be relied on: one answered, and any other is only unsupported.
fn add_lists(
    device: &Device<'_>,
    mig_uuid: Option<&String>,
    found: &mut Found,
    sheet: &mut Sheet,
) -> bool {
    let lib = device.nvml().lib();
    let mut attempt = Sheet::default();
    // Early releases of driver 535 gave the third version of these calls a longer struct.
    let lists = if raw::driver_branch(device.nvml()).is_none_or(|branch| branch <= 535) {
        [
            &lib.nvmlDeviceGetComputeRunningProcesses_v2,
            &lib.nvmlDeviceGetGraphicsRunningProcesses_v2,
            &lib.nvmlDeviceGetMPSComputeRunningProcesses_v2,
        ]
    } else {
        [
            &lib.nvmlDeviceGetComputeRunningProcesses_v3,
            &lib.nvmlDeviceGetGraphicsRunningProcesses_v3,
            &lib.nvmlDeviceGetMPSComputeRunningProcesses_v3,
        ]
    };
    for (symbol, is_mps) in lists.into_iter().zip([false, false, true]) {
        let answer = nvml_sym(symbol.as_ref()).and_then(|call| {
            // SAFETY: the handle is NVML's own, and `growing` gives a buffer with its length.
            growing(|count, buffer| unsafe { call(raw::handle(device), count, buffer) })
        });
        for info in attempt.check(answer).unwrap_or_default() {
            // Each list gives all of a process's memory, so two entries are never added up.
            let (bytes, mps) = found.entry((info.pid, mig_uuid.cloned())).or_default();
            *bytes = Some(info.usedGpuMemory).filter(|&bytes| bytes != u64::MAX).max(*bytes);
            *mps |= is_mps;
        }
    }
    let is_whole = attempt.outcome == Outcome::Works;
    sheet.absorb_if_supported(attempt);
    is_whole
}

fn time(Gpu { device, processes: state, .. }: &mut Gpu, sheet: &mut Sheet) {
    let at = clock::now();
    let is_due = state.last_timing.is_none_or(|last| {
        state.lists_since_timing >= LISTS_PER_TIMING || at - last.at >= LONGEST_BETWEEN_TIMINGS
    });
    if is_due {
        let now = Timing { at, cursor: ((at + clock::unix_offset()) * 1e6) as u64 };
        let since = state.last_timing.replace(now).unwrap_or(now);
        let was_working = state.timing_outcome == Outcome::Works;
        let is_vacant = !std::mem::take(&mut state.any_since_timing);
        let answer =
            if is_vacant && was_working { Ok(Vec::new()) } else { percents(device, since.cursor) };
        let seconds = if was_working { ((at - since.at) * 1e4).round() / 1e4 } else { 0.0 };
        state.news.push(match sheet.check_failure(answer) {
            Some(percents) => {
                sheet.note(Outcome::Works);
                ProcessNews::Timed { seconds, percents }
            }
            None => ProcessNews::Untimed,
        });
        (state.timing_outcome, state.lists_since_timing) = (sheet.outcome.clone(), 0);
    }
    // Without a list there is nobody to time, so the collector stands or falls with it.
    if state.list_outcome == Outcome::Unsupported {
        sheet.outcome = Outcome::Unsupported;
    } else {
        sheet.note(state.list_outcome.clone().max(state.timing_outcome.clone()));
    }
}

fn percents(device: &Device<'_>, after: u64) -> Answer<Vec<(u32, u32)>> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetProcessUtilization.as_ref())?;
    // SAFETY: the handle is NVML's own, and `growing` gives a buffer with its length.
    match growing(|count, buffer| unsafe { call(raw::handle(device), buffer, count, after) }) {
        // How the driver says that nothing has run.
        Err(NvmlError::NotFound) => Ok(Vec::new()),
        // Some drivers count entries that they have left blank.
        answer => Ok(answer?
            .iter()
            .filter(|sample| sample.timeStamp != 0)
            .map(|sample| (sample.pid, sample.smUtil))
            .collect()),
    }
}

/// Makes a call that fills a list, again with more room if the list has outgrown the buffer.
fn growing<T: Output + Clone>(
    call: impl Fn(*mut c_uint, *mut T) -> nvmlReturn_t,
) -> Answer<Vec<T>> {
    // Enough that one call is the rule: process utilisation asks for 100 however few have run.
    let mut room = 128;
    for _ in 0..MOST_ATTEMPTS {
        let mut buffer = vec![T::empty(); room];
        let mut count = room as c_uint;
        match nvml_try(call(&raw mut count, buffer.as_mut_ptr())) {
            Err(NvmlError::InsufficientSize(_)) if room < MOST_PROCESSES => {
                room = (count as usize).max(room).saturating_mul(2).min(MOST_PROCESSES);
            }
            answer => {
                buffer.truncate(count as usize);
                return answer.map(|()| buffer);
            }
        }
    }
    Err(NvmlError::InsufficientSize(None))
}
