//! MIG slices, which can be made and destroyed at any time.

use std::collections::BTreeMap;

use nvml_wrapper::Device;

use super::{Cadence, Gpu, Read, Sheet, memory, utilization};
use crate::driver::nvml::gpm::Baseline;
use crate::driver::nvml::raw::{self, Answer};
use crate::gpu::{Collector, Field};

/// `mode` comes first, because `slices` depends on it.
pub(super) const READS: &[Read] = &[
    Read::new("mig_mode", Collector::Mig, Cadence::Every(10.0), mode),
    Read::new("mig", Collector::Mig, Cadence::Spaced, slices),
];

const MOST_SLOTS: u32 = 64;

#[derive(Default)]
pub struct Slices {
    pub enabled: bool,
    /// By UUID, which also fixes everything else about a slice.
    known: BTreeMap<String, Slice>,
    /// By GPU instance.
    baselines: BTreeMap<u32, Baseline>,
}

struct Slice {
    gpu_instance: u32,
    compute_instance: u32,
    profile: String,
    multiprocessors: Option<u32>,
}

fn mode(gpu: &mut Gpu, sheet: &mut Sheet) {
    let mode = sheet.check(raw::pair(&gpu.device, &gpu.lib.nvmlDeviceGetMigMode));
    if let Some((current, _pending)) = mode {
        gpu.slices.enabled = current != 0;
        sheet.set(Field::MigMode, &[], f64::from(current));
    }
}

fn slices(gpu: &mut Gpu, sheet: &mut Sheet) {
    let slots = if gpu.slices.enabled { sheet.check(gpu.device.mig_device_count()) } else { None };
    let mut before = std::mem::take(&mut gpu.slices.known);
    let mut resliced = false;
    // Compute instances share their GPU instance's memory and counters, so one speaks for all.
    let mut instances = BTreeMap::new();

    // An empty slot, or a slice destroyed meanwhile, reads as unsupported and is passed over.
    for slot in 0..slots.unwrap_or(0).min(MOST_SLOTS) {
        let Some(device) = sheet.check(gpu.device.mig_device_by_index(slot)) else { continue };
        let Some(uuid) = sheet.check(raw::text(&device, &gpu.lib.nvmlDeviceGetUUID)) else {
            continue;
        };
        let known = before.remove(&uuid);
        resliced |= known.is_none();
        let known = known.filter(|slice| slice.multiprocessors.is_some());
        let Some(slice) = known.or_else(|| sheet.check(describe(&device))) else { continue };

        let (gpu_instance, compute) = (slice.gpu_instance, slice.compute_instance);
        let labels: [&str; 4] =
            [&uuid, &gpu_instance.to_string(), &compute.to_string(), &slice.profile];
        sheet.set(Field::MigSlice, &labels, 1.0);
        sheet.set(Field::MigMultiprocessors, &[&uuid], slice.multiprocessors.map(f64::from));
        instances.entry(gpu_instance).or_insert(device);
        gpu.slices.known.insert(uuid, slice);
    }
    // Instance ids are reused, and a sample of the old instance is no baseline for the new.
    if resliced || !before.is_empty() {
        gpu.slices.baselines.clear();
    }

    use Field::*;
    let activity =
        utilization::activity([MigSmActive, MigSmOccupancy, MigPipeActive, MigDramActive]);
    for (instance, device) in instances {
        let bytes = [MigMemoryTotal, MigMemoryUsed, MigMemoryFree, MigMemoryReserved];
        memory::frame_buffer(&device, bytes, &[&instance.to_string()], sheet);
        if gpu.collectors.contains(Collector::Gpm) {
            let baseline = gpu.slices.baselines.entry(instance).or_default();
            baseline.read(&gpu.device, Some(instance), (MigGraphicsActive, &activity), sheet);
        }
    }
}

/// Each slice that exists now, with its UUID. `slices` reports on any call that fails here.
pub(super) fn handles(gpu: &Gpu) -> Vec<(String, Device<'static>)> {
    let slots = if gpu.slices.enabled { gpu.device.mig_device_count().unwrap_or(0) } else { 0 };
    let open = |slot| {
        let device = gpu.device.mig_device_by_index(slot).ok()?;
        Some((raw::text(&device, &gpu.lib.nvmlDeviceGetUUID).ok()?, device))
    };
    (0..slots.min(MOST_SLOTS)).filter_map(open).collect()
}

fn describe(slice: &Device<'_>) -> Answer<Slice> {
    let lib = slice.nvml().lib();
    // A slice is named like "NVIDIA A100-SXM4-40GB MIG 1g.5gb".
    let name = raw::text(slice, &lib.nvmlDeviceGetName).unwrap_or_default();
    let attributes = raw::get(slice, &lib.nvmlDeviceGetAttributes_v2).ok();
    Ok(Slice {
        gpu_instance: raw::get(slice, &lib.nvmlDeviceGetGpuInstanceId)?,
        compute_instance: raw::get(slice, &lib.nvmlDeviceGetComputeInstanceId)?,
        profile: name.rsplit_once("MIG ").map_or("", |(_, profile)| profile).to_owned(),
        multiprocessors: attributes.map(|attributes| attributes.multiprocessorCount),
    })
}
