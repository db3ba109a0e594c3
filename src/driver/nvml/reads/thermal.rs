//! Temperatures, their limits, and fans.

use nvml_wrapper::enum_wrappers::device::{TemperatureSensor, TemperatureThreshold};
use nvml_wrapper_sys::bindings::field_id::NVML_FI_DEV_MEMORY_TEMP;
use nvml_wrapper_sys::bindings::nvmlMarginTemperature_t;

use super::{Cadence, FACT, Gpu, Read, Sheet};
use crate::driver::nvml::sheet::from_percent;
use crate::driver::nvml::{fields, raw};
use crate::gpu::Collector::Thermal;
use crate::gpu::Field;

const MOST_FANS: u32 = 16;

pub(super) const READS: &[Read] = &[
    Read::new("thermal", Thermal, Cadence::EachPoll, current),
    Read::new("temperature_margin", Thermal, Cadence::Every(30.0), margin),
    Read::new("temperature_limits", Thermal, FACT, limits),
];

fn current(Gpu { device, .. }: &mut Gpu, sheet: &mut Sheet) {
    sheet.put(Field::Temperature, &["gpu"], device.temperature(TemperatureSensor::Gpu));
    // A board with no memory sensor answers zero.
    let memory = fields::read_one(device, NVML_FI_DEV_MEMORY_TEMP, sheet);
    sheet.set(Field::Temperature, &["memory"], memory.filter(|&celsius| celsius != 0.0));

    // A driver too old to count the fans can still read the first.
    let fans = sheet.check_failure(device.num_fans()).unwrap_or(1);
    for fan in 0..fans.min(MOST_FANS) {
        sheet.put(Field::FanSpeed, &[&fan.to_string()], device.fan_speed(fan).map(from_percent));
    }
}

fn margin(gpu: &mut Gpu, sheet: &mut Sheet) {
    let version = raw::struct_version::<nvmlMarginTemperature_t>(1);
    let request = nvmlMarginTemperature_t { version, marginTemperature: 0 };
    let margin = raw::fill(&gpu.device, &gpu.lib.nvmlDeviceGetMarginTemperature, request);
    sheet.put(Field::TemperatureMargin, &[], margin.map(|margin| margin.marginTemperature));
}

fn limits(gpu: &mut Gpu, sheet: &mut Sheet) {
    for (threshold, name) in [
        (TemperatureThreshold::Slowdown, "slowdown"),
        (TemperatureThreshold::Shutdown, "shutdown"),
        (TemperatureThreshold::GpuMax, "gpu_max"),
        (TemperatureThreshold::MemoryMax, "memory_max"),
    ] {
        let celsius = sheet.check(gpu.device.temperature_threshold(threshold));
        sheet.set(Field::TemperatureLimit, &[name], celsius.filter(|&c| c != 0).map(f64::from));
    }
}
