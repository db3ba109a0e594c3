//! The processes on a GPU.

use std::cell::Cell;

use nvml_wrapper_sys::bindings::{nvmlProcessInfo_t, nvmlProcessUtilizationSample_t};
use serde::Deserialize;

use crate::call::*;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Process {
    pub pid: u32,
    pub memory: u64,
    /// In percent.
    pub sm: u32,
    /// Any of `compute`, `graphics` and `mps`; only `compute` if empty.
    pub lists: Vec<String>,
    /// The GPU instance and the compute instance.
    pub slice: Option<(u32, u32)>,
    /// Listed only once the caller's buffer has been too small this many times in a row, like a
    /// process that starts between two calls.
    pub after_retries: u32,
}

thread_local! {
    static RETRIES: Cell<u32> = const { Cell::new(0) };
}

fn fill<T>(answers: Vec<T>, count: &mut u32, out: Array<T>) -> Answer {
    let room = out.items(std::mem::replace(count, answers.len() as u32) as usize);
    if room.len() < answers.len() {
        RETRIES.set(RETRIES.get() + 1);
        return Err(INSUFFICIENT_SIZE);
    }
    RETRIES.set(0);
    room.iter_mut().zip(answers).for_each(|(place, answer)| *place = answer);
    Ok(())
}

fn list(gpu: &Device, name: &str) -> Vec<nvmlProcessInfo_t> {
    let is_listed = |process: &&Process| match &process.lists[..] {
        [] => name == "compute",
        lists => lists.iter().any(|list| list == name),
    };
    let describe = |process: &Process| {
        let (gpuInstanceId, computeInstanceId) = process.slice.unwrap_or((u32::MAX, u32::MAX));
        let (pid, usedGpuMemory) = (process.pid, process.memory);
        nvmlProcessInfo_t { pid, usedGpuMemory, gpuInstanceId, computeInstanceId }
    };
    let slice = gpu.slice().map(|slice| (slice.gpu_instance, slice.compute_instance));
    let is_here = |process: &&Process| {
        (slice.is_none() || process.slice == slice) && process.after_retries <= RETRIES.get()
    };
    gpu.processes.iter().filter(is_listed).filter(is_here).map(describe).collect()
}

device_calls! {
    nvmlDeviceGetComputeRunningProcesses_v2(gpu, count: &mut u32, out: Array<nvmlProcessInfo_t>) {
        fill(list(&gpu, "compute"), count, out)?;
    }
    nvmlDeviceGetComputeRunningProcesses_v3(gpu, count: &mut u32, out: Array<nvmlProcessInfo_t>) {
        assert_ne!(gpu.scenario.driver_version, "535.54.03", "its struct is 8 bytes longer");
        fill(list(&gpu, "compute"), count, out)?;
    }
    nvmlDeviceGetGraphicsRunningProcesses_v3(gpu, count: &mut u32, out: Array<nvmlProcessInfo_t>) {
        fill(list(&gpu, "graphics"), count, out)?;
    }
    nvmlDeviceGetMPSComputeRunningProcesses_v3(gpu, count: &mut u32, out: Array<nvmlProcessInfo_t>) {
        fill(list(&gpu, "mps"), count, out)?;
    }
    nvmlDeviceGetProcessUtilization(
        gpu, out: Array<nvmlProcessUtilizationSample_t>, count: &mut u32, _after: u64
    ) {
        let sample = |process: &Process| nvmlProcessUtilizationSample_t {
            pid: process.pid,
            timeStamp: (now() * 1e6) as u64,
            smUtil: process.sm,
            memUtil: 0,
            encUtil: 0,
            decUtil: 0,
        };
        let busy = gpu.whole()?.processes.iter().filter(|process| process.sm > 0);
        match busy.map(sample).collect::<Vec<_>>() {
            samples if samples.is_empty() => return Err(NOT_FOUND),
            samples => fill(samples, count, out)?,
        }
    }
}
