//! The frame buffer, and the BAR1 window onto it.

use nvml_wrapper::Device;
use nvml_wrapper_sys::bindings::nvmlMemory_v2_t;

use super::{Cadence, Gpu, Read, Sheet};
use crate::driver::nvml::raw::{self, Output};
use crate::driver::nvml::sheet::is_unsupported;
use crate::gpu::Collector::Memory;
use crate::gpu::Field;

pub(super) const READS: &[Read] = &[
    Read::new("memory", Memory, Cadence::EachPoll, board),
    Read::new("bar1", Memory, Cadence::Every(30.0), bar1),
];

fn board(gpu: &mut Gpu, sheet: &mut Sheet) {
    use Field::*;
    frame_buffer(&gpu.device, [MemoryTotal, MemoryUsed, MemoryFree, MemoryReserved], &[], sheet);
}

/// `fields` are for the total, used, free and reserved bytes.
pub(super) fn frame_buffer(
    device: &Device<'_>,
    fields: [Field; 4],
    labels: &[&str],
    sheet: &mut Sheet,
) {
    let lib = device.nvml().lib();
    let version = raw::struct_version::<nvmlMemory_v2_t>(2);
    let request = nvmlMemory_v2_t { version, ..Output::empty() };
    let bytes = match raw::fill(device, &lib.nvmlDeviceGetMemoryInfo_v2, request) {
        // Version 1 counts the reserved part as used, as the nvidia-smi of those drivers does.
        Err(error) if is_unsupported(&error) => raw::get(device, &lib.nvmlDeviceGetMemoryInfo)
            .map(|v1| [Some(v1.total), Some(v1.used), Some(v1.free), None]),
        answer => answer.map(|v2| [v2.total, v2.used, v2.free, v2.reserved].map(Some)),
    };
    for (field, bytes) in fields.into_iter().zip(sheet.check(bytes).unwrap_or_default()) {
        sheet.set(field, labels, bytes.map(|bytes| bytes as f64));
    }
}

fn bar1(gpu: &mut Gpu, sheet: &mut Sheet) {
    if let Some(bar1) = sheet.check(gpu.device.bar1_memory_info()) {
        sheet.set(Field::Bar1Total, &[], bar1.total as f64);
        sheet.set(Field::Bar1Used, &[], bar1.used as f64);
    }
}
