//! The board's fixed facts and its modes.

use super::{Cadence, FACT, Gpu, Read, Sheet};
use crate::driver::nvml::raw;
use crate::gpu::{Collector, Field};

pub(super) const READS: &[Read] = &[
    Read::new("cores", Collector::Cores, FACT, cores),
    Read { name: "modes", collector: None, cadence: Cadence::Every(30.0), run: modes },
];

fn cores(gpu: &mut Gpu, sheet: &mut Sheet) {
    // Zero is how the driver says that it does not know.
    let mut put = |field, answer| {
        let value = sheet.check(answer).filter(|&value: &u32| value > 0);
        sheet.set(field, &[], value.map(f64::from));
    };
    put(Field::NvmlCores, gpu.device.num_cores());
    put(Field::BusWidth, gpu.device.memory_bus_width());
}

fn modes(Gpu { device, lib, .. }: &mut Gpu, sheet: &mut Sheet) {
    if let Some(mode) = sheet.check(raw::get(device, &lib.nvmlDeviceGetComputeMode)) {
        let names = ["default", "exclusive_thread", "prohibited", "exclusive_process"];
        sheet.set_one_of(Field::ComputeMode, &names, mode as usize);
    }
    sheet.put(Field::PersistenceMode, &[], raw::get(device, &lib.nvmlDeviceGetPersistenceMode));
    if let Some(version) = sheet.check(raw::text(device, &lib.nvmlDeviceGetVbiosVersion)) {
        sheet.set(Field::Vbios, &[&version], 1.0);
    }
    let licences = raw::get(device, &lib.nvmlDeviceGetGridLicensableFeatures_v4);
    if let Some(licences) = sheet.check(licences) {
        let applies = licences.isGridLicenseSupported != 0;
        let features = licences.gridLicensableFeatures.iter();
        let mut features = features.take(licences.licensableFeaturesCount as usize);
        let licensed = features.any(|feature| feature.featureState != 0);
        sheet.set(Field::VgpuLicensing, &[], f64::from(applies));
        sheet.set(Field::VgpuLicensed, &[], applies.then_some(f64::from(licensed)));
    }
}
