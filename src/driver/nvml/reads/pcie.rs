//! The PCIe link. Its traffic comes with GPM.

use nvml_wrapper_sys::bindings::field_id::*;

use super::{Cadence, Gpu, Read, Sheet};
use crate::driver::nvml::fields;
use crate::driver::nvml::raw::Answer;
use crate::gpu::Collector::Pcie;
use crate::gpu::Field;

pub(super) const READS: &[Read] = &[
    Read::new("pcie", Pcie, Cadence::EachPoll, link),
    Read::new("pcie_lanes", Pcie, Cadence::Every(10.0), lanes),
    Read::new("pcie_errors", Pcie, Cadence::Every(30.0), errors),
];

fn link(Gpu { device, .. }: &mut Gpu, sheet: &mut Sheet) {
    put(Field::PcieGeneration, device.current_pcie_link_gen(), sheet);
    put(Field::PcieMaxGeneration, device.max_pcie_link_gen(), sheet);
    put(Field::PcieMaxLanes, device.max_pcie_link_width(), sheet);
}

fn lanes(gpu: &mut Gpu, sheet: &mut Sheet) {
    put(Field::PcieLanes, gpu.device.current_pcie_link_width(), sheet);
}

/// A GPU that is not on PCIe can answer zero.
fn put(field: Field, answer: Answer<u32>, sheet: &mut Sheet) {
    let value = sheet.check(answer).filter(|&value| value != 0);
    sheet.set(field, &[], value.map(f64::from));
}

fn errors(gpu: &mut Gpu, sheet: &mut Sheet) {
    sheet.put(Field::PcieReplays, &[], gpu.device.pcie_replay_counter());
    let errors: [(u32, Field, &[&str]); 3] = [
        (NVML_FI_DEV_PCIE_COUNT_CORRECTABLE_ERRORS, Field::PcieErrors, &["correctable"]),
        (NVML_FI_DEV_PCIE_COUNT_NON_FATAL_ERROR, Field::PcieErrors, &["non_fatal"]),
        (NVML_FI_DEV_PCIE_COUNT_FATAL_ERROR, Field::PcieErrors, &["fatal"]),
    ];
    fields::put(&gpu.device, &errors, sheet);
}
