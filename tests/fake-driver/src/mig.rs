//! MIG slices. Their names, UUIDs and memory come through the same calls as a board's.

use nvml_wrapper_sys::bindings::nvmlDeviceAttributes_t;

use crate::call::*;

getters! {
    nvmlDeviceGetMaxMigDeviceCount(gpu) -> u32 = if gpu.mig == Some(true) { 7 } else { 0 };
    nvmlDeviceGetGpuInstanceId(gpu) -> u32 = gpu.slice().ok_or(INVALID_ARGUMENT)?.gpu_instance;
    nvmlDeviceGetComputeInstanceId(gpu) -> u32 = gpu.slice().ok_or(INVALID_ARGUMENT)?.compute_instance;
}

device_calls! {
    nvmlDeviceGetMigMode(gpu, current: &mut u32, pending: &mut u32) {
        [*current, *pending] = [(*supported(&gpu.mig)?).into(); 2];
    }
    nvmlDeviceGetMigDeviceHandleByIndex(gpu, slot: u32, out: &mut Handle) {
        let slice = gpu.slices.get(slot as usize).and_then(Option::as_ref).ok_or(NOT_FOUND)?;
        *out = Handle::new(gpu.position, Some(slice));
    }
    nvmlDeviceGetAttributes_v2(gpu, out: &mut nvmlDeviceAttributes_t) {
        out.multiprocessorCount = gpu.slice().ok_or(NOT_SUPPORTED)?.sms;
    }
}
