//! How busy the GPU is: by time for each engine, and by unit from GPM.

use nvml_wrapper_sys::bindings::*;

use super::{Cadence, Gpu, Read, Sheet};
use crate::driver::nvml::gpm::Wanted;
use crate::driver::nvml::raw;
use crate::driver::nvml::sheet::from_percent;
use crate::gpu::{Collector, Field};

/// Each report of this name covers the span since the one before.
pub const GPM_REPORT: &str = "gpm";

pub(super) const READS: &[Read] = &[
    Read::new("utilization", Collector::Utilization, Cadence::EachPoll, engines),
    Read::new(GPM_REPORT, Collector::Gpm, Cadence::Spaced, gpm),
];

fn engines(Gpu { device, lib, sampler, .. }: &mut Gpu, sheet: &mut Sheet) {
    if let Some(rates) = sheet.check(device.utilization_rates()) {
        sampler.saw_utilization(from_percent(rates.gpu));
        sheet.set(Field::Utilization, &["gpu"], from_percent(rates.gpu));
        sheet.set(Field::Utilization, &["memory"], from_percent(rates.memory));
    }
    for (engine, symbol) in [
        ("encoder", &lib.nvmlDeviceGetEncoderUtilization),
        ("decoder", &lib.nvmlDeviceGetDecoderUtilization),
        ("jpeg", &lib.nvmlDeviceGetJpgUtilization),
        ("ofa", &lib.nvmlDeviceGetOfaUtilization),
    ] {
        let ratio = raw::pair(device, symbol).map(|(percent, _period)| from_percent(percent));
        sheet.put(Field::Utilization, &[engine], ratio);
    }
}

/// The activity metrics, under the fields given: a board and a MIG instance have their own.
pub(super) const fn activity([sm, occupancy, pipe, dram]: [Field; 4]) -> [Wanted; 8] {
    [
        (nvmlGpmMetricId_t_NVML_GPM_METRIC_SM_UTIL, sm, None),
        (nvmlGpmMetricId_t_NVML_GPM_METRIC_SM_OCCUPANCY, occupancy, None),
        (nvmlGpmMetricId_t_NVML_GPM_METRIC_ANY_TENSOR_UTIL, pipe, Some("tensor")),
        (nvmlGpmMetricId_t_NVML_GPM_METRIC_FP64_UTIL, pipe, Some("fp64")),
        (nvmlGpmMetricId_t_NVML_GPM_METRIC_FP32_UTIL, pipe, Some("fp32")),
        (nvmlGpmMetricId_t_NVML_GPM_METRIC_FP16_UTIL, pipe, Some("fp16")),
        (nvmlGpmMetricId_t_NVML_GPM_METRIC_INTEGER_UTIL, pipe, Some("integer")),
        (nvmlGpmMetricId_t_NVML_GPM_METRIC_DRAM_BW_UTIL, dram, None),
    ]
}

fn gpm(gpu: &mut Gpu, sheet: &mut Sheet) {
    use Field::*;
    let mut wanted = activity([SmActive, SmOccupancy, PipeActive, DramActive]).to_vec();
    // The PCIe byte fields are 32 bits wide and wrap within a poll, so traffic comes from here.
    wanted.extend([
        (nvmlGpmMetricId_t_NVML_GPM_METRIC_PCIE_TX_PER_SEC, PcieTransmitRate, None),
        (nvmlGpmMetricId_t_NVML_GPM_METRIC_PCIE_RX_PER_SEC, PcieReceiveRate, None),
    ]);
    // A MIG board has no utilisation, so only graphics activity says that it is busy.
    gpu.gpm.is_urgent = gpu.slices.enabled;
    gpu.gpm.read(&gpu.device, None, (GraphicsActive, &wanted), sheet);

    // An idle GPU can show a trace.
    let graphics = sheet.readings.iter().find(|reading| reading.field == GraphicsActive);
    if let Some(graphics) = graphics.filter(|graphics| gpu.gpm.is_urgent && graphics.value >= 0.01)
    {
        gpu.sampler.saw_utilization(graphics.value);
    }
}
