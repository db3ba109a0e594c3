//! Which processes are on the GPU, and how busy each has kept it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_uint;
use std::path::Path;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{
    nvmlDevice_t, nvmlProcessInfo_t, nvmlProcessUtilizationSample_t, nvmlReturn_t,
};

use super::mig;
use super::read::{Cadence, Read};
use crate::model::{
    Collector, DISPLAY_SERVERS, Field, MIN_PROCESS_BYTES, MPS_SERVER, Outcome, Process,
    ProcessUpdate, Seconds,
};
use crate::platform::clock;
use crate::sources::nvml::gpu::OpenGpu;
use crate::sources::nvml::process_state::UtilizationCursor;
use crate::sources::nvml::raw::{self, NvmlResult, Output, Symbol};
use crate::sources::nvml::read_result::ReadResult;

/// The `workload` collector needs the list too, so the server switches `process` on with it.
pub(super) const READS: &[Read] = &[
    Read::new("process_count", Collector::Utilization, Cadence::Spaced, count),
    Read::new("processes", Collector::Process, Cadence::Spaced, list),
    Read::new("process_utilization", Collector::Workload, Cadence::Spaced, time),
];

/// Keeps a frame well under the length of a line.
const MAX_PROCESSES: usize = 16_384;
const MAX_ATTEMPTS: usize = 4;
/// Process utilisation takes 2 to 3 ms under a driver lock, so it is read at every fifth list.
/// The driver averages over the time between, of which it keeps some 14 s.
const LISTS_PER_TIMING: u32 = 5;
const MAX_TIME_BETWEEN_TIMINGS: Seconds = 4.5;

// SAFETY: a struct of numbers.
unsafe impl Output for nvmlProcessInfo_t {}
// SAFETY: a struct of numbers.
unsafe impl Output for nvmlProcessUtilizationSample_t {}

/// By PID and slice.
type Found = BTreeMap<(u32, Option<String>), Process>;

type ListCall =
    Symbol<unsafe extern "C" fn(nvmlDevice_t, *mut c_uint, *mut nvmlProcessInfo_t) -> nvmlReturn_t>;

/// For compute, graphics and MPS processes.
fn list_calls<'a>(device: &Device<'a>) -> [&'a ListCall; 3] {
    let lib = device.nvml().lib();
    // Early releases of driver 535 gave the third version of these calls a longer struct.
    if raw::driver_branch(device.nvml()).is_none_or(|branch| branch <= 535) {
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
    }
}

fn read_list(device: &Device<'_>, symbol: &ListCall) -> NvmlResult<Vec<nvmlProcessInfo_t>> {
    let call = nvml_sym(symbol.as_ref())?;
    // SAFETY: the handle is NVML's own, and `growing` gives a buffer with its length.
    growing(|count, buffer| unsafe { call(raw::handle(device), count, buffer) })
}

/// Tells an idle GPU from a free one. Memory in use does that too, so a failure costs little.
fn count(gpu: &mut OpenGpu, result: &mut ReadResult) {
    let count = |device: &Device<'_>| count_holders(device, gpu.processes.procfs.as_deref());
    for (uuid, slice) in mig::handles(gpu) {
        result.set(Field::MigProcessCount, &[&uuid], count(&slice));
    }
    if !gpu.slices.enabled {
        result.set(Field::ProcessCount, &[], count(&gpu.device));
    }
}

/// The compute processes, less the services. An MPS server's clients stand in for it.
fn count_holders(device: &Device<'_>, procfs: Option<&Path>) -> Option<f64> {
    let [compute, _, mps] = list_calls(device);
    // Unlike the command line, from which NVML takes a name, `comm` cannot hang on a stuck process.
    let name = |pid| std::fs::read_to_string(procfs?.join(format!("{pid}/comm"))).ok();
    let mut holders = BTreeSet::new();
    for info in read_list(device, compute).ok()? {
        let is_small = (info.usedGpuMemory as f64) < MIN_PROCESS_BYTES;
        match is_small.then(|| name(info.pid)).flatten().as_deref().map(str::trim_end) {
            Some(MPS_SERVER) => {
                holders.extend(read_list(device, mps).unwrap_or_default().iter().map(|it| it.pid));
            }
            Some(name) if DISPLAY_SERVERS.contains(&name) => {}
            _ => holders.extend([info.pid]),
        }
    }
    Some(holders.len() as f64)
}

fn list(gpu: &mut OpenGpu, result: &mut ReadResult) {
    let mut found = Found::new();
    let mut listed = false;
    // A MIG board lists its processes only to a privileged caller, and a slice to any.
    let slices = mig::handles(gpu);
    for (uuid, slice) in &slices {
        listed |= add_lists(slice, Some(uuid), &mut found, result);
    }
    if slices.is_empty() {
        listed = add_lists(&gpu.device, None, &mut found, result);
    }
    if found.len() > MAX_PROCESSES {
        result.note(Outcome::Failed(format!("more than {MAX_PROCESSES} processes")));
        listed = false;
    }

    let state = &mut gpu.processes;
    state.list_outcome = result.outcome.clone();
    state.lists_since_timing = state.lists_since_timing.saturating_add(1);
    state.any_since_timing |= !found.is_empty();
    state.updates.push(if listed {
        ProcessUpdate::Listed(found.into_values().collect())
    } else {
        ProcessUpdate::Unlisted
    });
}

/// Says whether the lists can be relied on: one answered, and any other is only unsupported.
fn add_lists(
    device: &Device<'_>,
    mig_uuid: Option<&String>,
    found: &mut Found,
    result: &mut ReadResult,
) -> bool {
    let mut attempt = ReadResult::default();
    let kinds = [(false, false), (true, false), (false, true)];
    for (symbol, (is_graphics, is_mps)) in list_calls(device).into_iter().zip(kinds) {
        for info in attempt.check(read_list(device, symbol)).unwrap_or_default() {
            // Each list gives all of a process's memory, so two entries are never added up.
            let (pid, mig_uuid) = (info.pid, mig_uuid.cloned());
            let new = Process { pid, mig_uuid, graphics_only: true, ..Process::default() };
            let it = found.entry((pid, new.mig_uuid.clone())).or_insert(new);
            it.bytes = Some(info.usedGpuMemory).filter(|&bytes| bytes != u64::MAX).max(it.bytes);
            it.mps |= is_mps;
            it.graphics_only &= is_graphics;
        }
    }
    let is_whole = attempt.outcome == Outcome::Works;
    result.absorb_if_supported(attempt);
    is_whole
}

fn time(OpenGpu { device, processes: state, .. }: &mut OpenGpu, result: &mut ReadResult) {
    let at = clock::now();
    let is_due = state.last_timing.is_none_or(|last| {
        state.lists_since_timing >= LISTS_PER_TIMING || at - last.at >= MAX_TIME_BETWEEN_TIMINGS
    });
    if is_due {
        let now = UtilizationCursor { at, cursor: ((at + clock::unix_offset()) * 1e6) as u64 };
        let since = state.last_timing.replace(now).unwrap_or(now);
        let was_working = state.timing_outcome == Outcome::Works;
        let is_vacant = !std::mem::take(&mut state.any_since_timing);
        let answer =
            if is_vacant && was_working { Ok(Vec::new()) } else { percents(device, since.cursor) };
        let seconds = if was_working { ((at - since.at) * 1e4).round() / 1e4 } else { 0.0 };
        state.updates.push(match result.check_failure(answer) {
            Some(percents) => {
                result.note(Outcome::Works);
                ProcessUpdate::Utilization { seconds, percents }
            }
            None => ProcessUpdate::NoUtilization,
        });
        (state.timing_outcome, state.lists_since_timing) = (result.outcome.clone(), 0);
    }
    // Without a list there is nobody to time, so the collector stands or falls with it.
    if state.list_outcome == Outcome::Unsupported {
        result.outcome = Outcome::Unsupported;
    } else {
        result.note(state.list_outcome.clone().max(state.timing_outcome.clone()));
    }
}

fn percents(device: &Device<'_>, after: u64) -> NvmlResult<Vec<(u32, u32)>> {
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
) -> NvmlResult<Vec<T>> {
    // Enough that one call is the rule: process utilisation asks for 100 however few have run.
    let mut room = 128;
    for _ in 0..MAX_ATTEMPTS {
        let mut buffer = vec![T::empty(); room];
        let mut count = room as c_uint;
        match nvml_try(call(&raw mut count, buffer.as_mut_ptr())) {
            Err(NvmlError::InsufficientSize(_)) if room < MAX_PROCESSES => {
                room = (count as usize).max(room).saturating_mul(2).min(MAX_PROCESSES);
            }
            answer => {
                buffer.truncate(count as usize);
                return answer.map(|()| buffer);
            }
        }
    }
    Err(NvmlError::InsufficientSize(None))
}
