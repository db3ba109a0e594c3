//! Clocks, and why they are held down.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper_sys::bindings::field_id::*;

use super::{Cadence, FACT, Gpu, Read, Sheet};
use crate::driver::nvml::fields;
use crate::driver::nvml::raw::{self, Answer};
use crate::driver::nvml::sheet::{from_mega, is_unsupported};
use crate::gpu::Collector::Clocks;
use crate::gpu::{Field, Named, Throttle};

pub(super) const READS: &[Read] = &[
    Read::new("clocks", Clocks, Cadence::EachPoll, current),
    Read::new("clock_limits", Clocks, FACT, limits),
    Read::new("application_clocks", Clocks, Cadence::Every(60.0), application),
    // These two counters are slow to read, and move only while their reason is active.
    Read::new(
        "hardware_throttle",
        Clocks,
        Cadence::EveryOrWhen(60.0, is_slowed),
        hardware_throttle,
    ),
];

const CLOCKS: [(Clock, &str); 4] = [
    (Clock::SM, "sm"),
    (Clock::Graphics, "graphics"),
    (Clock::Memory, "memory"),
    (Clock::Video, "video"),
];
const SETTABLE_CLOCKS: [(Clock, &str); 2] =
    [(Clock::Graphics, "graphics"), (Clock::Memory, "memory")];

/// The call was renamed in driver 535, and the old name is deprecated.
pub fn throttle_mask(device: &Device<'_>) -> Answer<u32> {
    let lib = device.nvml().lib();
    match raw::get(device, &lib.nvmlDeviceGetCurrentClocksEventReasons) {
        Err(error) if is_unsupported(&error) => {
            raw::get(device, &lib.nvmlDeviceGetCurrentClocksThrottleReasons)
        }
        answer => answer,
    }
    .map(|mask| mask as u32)
}

fn current(gpu: &mut Gpu, sheet: &mut Sheet) {
    for (clock, name) in CLOCKS {
        sheet.put(Field::Clock, &[name], gpu.device.clock_info(clock).map(from_mega));
    }
    if let Some(mask) = sheet.check(throttle_mask(&gpu.device)) {
        gpu.sampler.saw_throttle(mask);
        sheet.set(Field::ThrottleMask, &[], f64::from(mask));
    }
    let state = sheet.check(raw::get(&gpu.device, &gpu.lib.nvmlDeviceGetPerformanceState));
    // 32 means unknown.
    sheet.set(Field::PerformanceState, &[], state.filter(|&state| state < 16).map(f64::from));

    let counters = [
        (Throttle::PowerCap, NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP),
        (Throttle::SyncBoost, NVML_FI_DEV_CLOCKS_EVENT_REASON_SYNC_BOOST),
        (Throttle::SoftwareThermal, NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN),
    ];
    throttle_seconds(gpu, counters, sheet);
}

fn is_slowed(gpu: &Gpu) -> bool {
    gpu.sampler.was_throttled_by(Throttle::HardwareThermal.bit() | Throttle::PowerBrake.bit())
}

fn hardware_throttle(gpu: &mut Gpu, sheet: &mut Sheet) {
    let counters = [
        (Throttle::HardwareThermal, NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN),
        (Throttle::PowerBrake, NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN),
    ];
    throttle_seconds(gpu, counters, sheet);
}

fn throttle_seconds<const N: usize>(gpu: &Gpu, counters: [(Throttle, u32); N], sheet: &mut Sheet) {
    let nanoseconds = fields::read(&gpu.device, &counters.map(|(_, id)| (id, 0)), sheet);
    for ((reason, _), nanoseconds) in counters.into_iter().zip(nanoseconds) {
        sheet.set(Field::DriverThrottleSeconds, &[reason.name()], nanoseconds.map(|ns| ns / 1e9));
    }
}

fn limits(Gpu { device, lib, .. }: &mut Gpu, sheet: &mut Sheet) {
    for (clock, name) in CLOCKS {
        sheet.put(Field::ClockMax, &[name], device.max_clock_info(clock).map(from_mega));
    }
    for (clock, name) in SETTABLE_CLOCKS {
        let default = device.default_applications_clock(clock).map(from_mega);
        sheet.put(Field::ClockDefaultApplication, &[name], default);
    }
    let supported = raw::get(device, &lib.nvmlDeviceGetSupportedClocksEventReasons)
        .or_else(|_| raw::get(device, &lib.nvmlDeviceGetSupportedClocksThrottleReasons));
    sheet.put(Field::ThrottleSupportedMask, &[], supported.map(|mask| mask as u32));
}

fn application(gpu: &mut Gpu, sheet: &mut Sheet) {
    for (clock, name) in SETTABLE_CLOCKS {
        let hertz = gpu.device.applications_clock(clock).map(from_mega);
        sheet.put(Field::ClockApplication, &[name], hertz);
    }
}
