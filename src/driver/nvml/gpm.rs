//! GPM, the performance counters of Hopper and later: metrics over the span between two samples.

use std::ptr;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::*;

use super::raw::{self, Answer};
use super::sheet::Sheet;
use crate::gpu::Field;

/// A GPM metric's id, with the field and label that it becomes.
pub type Wanted = (nvmlGpmMetricId_t, Field, Option<&'static str>);

pub fn require_support(device: &Device<'_>) -> Answer<()> {
    let request = nvmlGpmSupport_t { version: NVML_GPM_SUPPORT_VERSION, isSupportedDevice: 0 };
    let support = raw::fill(device, &device.nvml().lib().nvmlGpmQueryDeviceSupport, request)?;
    if support.isSupportedDevice == 0 { Err(NvmlError::NotSupported) } else { Ok(()) }
}

/// The previous sample of one GPU, or of one MIG GPU instance.
#[derive(Default)]
pub struct Baseline {
    previous: Option<Sample>,
    spare: Option<Sample>,
}

impl Baseline {
    /// Takes a sample, and stores the metrics since the previous one. The first sample, and the
    /// first after a failure, store nothing.
    pub fn read(
        &mut self,
        device: &Device<'static>,
        instance: Option<u32>,
        wanted: &[Wanted],
        sheet: &mut Sheet,
    ) {
        let previous = self.previous.take();
        let supported = if previous.is_some() { Ok(()) } else { require_support(device) };
        let sample = supported.and_then(|()| Sample::take(device, instance, self.spare.take()));
        let Some(sample) = sheet.check(sample) else { return };

        if let Some(previous) = &previous
            && let Some(values) = sheet.check(sample.since(previous, wanted))
        {
            let instance = instance.map(|id| id.to_string());
            for (&(_, field, label), value) in wanted.iter().zip(values) {
                let labels: Vec<&str> = instance.as_deref().into_iter().chain(label).collect();
                sheet.put(field, &labels, value.map(|value| in_base_unit(field, value)));
            }
        }
        (self.previous, self.spare) = (Some(sample), previous);
    }
}

fn in_base_unit(field: Field, value: f64) -> f64 {
    match field {
        Field::PcieTransmitRate | Field::PcieReceiveRate => value * 1_048_576.0,
        // Two counters that were not latched together can give a little over 100%.
        _ if (100.0..=102.0).contains(&value) => 1.0,
        _ => value / 100.0,
    }
}

struct Sample {
    lib: &'static NvmlLib,
    handle: nvmlGpmSample_t,
}

impl Sample {
    fn allocate(lib: &'static NvmlLib) -> Answer<Self> {
        let mut handle = ptr::null_mut();
        // SAFETY: the call writes one handle.
        nvml_try(unsafe { nvml_sym(lib.nvmlGpmSampleAlloc.as_ref())?(&mut handle) })?;
        Ok(Self { lib, handle })
    }

    fn take(device: &Device<'static>, instance: Option<u32>, spare: Option<Self>) -> Answer<Self> {
        let lib = device.nvml().lib();
        let sample = spare.map_or_else(|| Self::allocate(lib), Ok)?;
        let gpu = raw::handle(device);
        // SAFETY: both handles are NVML's own, and the sample is allocated.
        nvml_try(unsafe {
            match instance {
                None => nvml_sym(lib.nvmlGpmSampleGet.as_ref())?(gpu, sample.handle),
                Some(id) => nvml_sym(lib.nvmlGpmMigSampleGet.as_ref())?(gpu, id, sample.handle),
            }
        })?;
        Ok(sample)
    }

    fn since(&self, earlier: &Self, wanted: &[Wanted]) -> Answer<Vec<Answer<f64>>> {
        let call = nvml_sym(self.lib.nvmlGpmMetricsGet.as_ref())?;
        // SAFETY: zeros are a value of this C struct.
        let mut request: nvmlGpmMetricsGet_t = unsafe { std::mem::zeroed() };
        request.version = NVML_GPM_METRICS_GET_VERSION;
        (request.sample1, request.sample2) = (earlier.handle, self.handle);
        for (metric, &(id, ..)) in request.metrics.iter_mut().zip(wanted) {
            metric.metricId = id;
            request.numMetrics += 1;
        }
        // SAFETY: both samples are allocated, and `numMetrics` is within the array.
        nvml_try(unsafe { call(&mut request) })?;
        let answers = request.metrics.iter().take(wanted.len());
        Ok(answers.map(|metric| nvml_try(metric.nvmlReturn).map(|()| metric.value)).collect())
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        if let Ok(free) = &self.lib.nvmlGpmSampleFree {
            // SAFETY: the sample is allocated, and is not used again.
            unsafe { free(self.handle) };
        }
    }
}
