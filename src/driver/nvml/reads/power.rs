//! Power, its limits, and energy.

use super::{Cadence, FACT, Gpu, Read, Sheet};
use crate::driver::nvml::sheet::from_milli;
use crate::gpu::Collector::Power;
use crate::gpu::Field;

/// Each report of this name is a fresh look at the hardware's energy counter.
pub const ENERGY_REPORT: &str = "energy";

pub(super) const READS: &[Read] = &[
    Read::new("power", Power, Cadence::EachPoll, power),
    Read::new("power_samples", Power, Cadence::Spaced, samples),
    Read::new("power_limits", Power, FACT, limits),
    Read::new(ENERGY_REPORT, Power, Cadence::Every(60.0), energy),
];

fn power(gpu: &mut Gpu, sheet: &mut Sheet) {
    sheet.put(Field::Power, &[], gpu.device.power_usage().map(from_milli));
    sheet.put(Field::PowerLimit, &[], gpu.device.enforced_power_limit().map(from_milli));
}

fn samples(gpu: &mut Gpu, sheet: &mut Sheet) {
    sheet.note(gpu.sampler.drain_power(&gpu.device));
}

fn limits(gpu: &mut Gpu, sheet: &mut Sheet) {
    let default = gpu.device.power_management_limit_default();
    sheet.put(Field::PowerDefaultLimit, &[], default.map(from_milli));
    if let Some(range) = sheet.check(gpu.device.power_management_limit_constraints()) {
        sheet.set(Field::PowerMinLimit, &[], from_milli(range.min_limit));
        sheet.set(Field::PowerMaxLimit, &[], from_milli(range.max_limit));
    }
}

fn energy(gpu: &mut Gpu, sheet: &mut Sheet) {
    let millijoules = gpu.device.total_energy_consumption();
    sheet.put(Field::DriverEnergy, &[], millijoules.map(|millijoules| millijoules as f64 / 1e3));
}
