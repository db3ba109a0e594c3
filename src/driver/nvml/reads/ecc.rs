//! Memory errors, the repairs made for them, and the recovery that the driver asks for.

use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper_sys::bindings::field_id::*;

use super::{Cadence, Gpu, Read, Sheet};
use crate::driver::nvml::{fields, raw};
use crate::gpu::Collector::Ecc;
use crate::gpu::Field;

pub(super) const READS: &[Read] = &[
    Read::new("ecc", Ecc, Cadence::EachPoll, errors),
    Read::new("ecc_setup", Ecc, Cadence::Every(60.0), setup),
];

/// In the order of `nvmlDeviceGpuRecoveryAction_t`.
const RECOVERY_ACTIONS: &[&str] = &[
    "none",
    "gpu_reset",
    "node_reboot",
    "drain_p2p",
    "drain_and_reset",
    "recover_imex_domain",
    "bus_reset",
    "system_reboot",
];

fn errors(Gpu { device, .. }: &mut Gpu, sheet: &mut Sheet) {
    for (error, kind) in
        [(MemoryError::Corrected, "correctable"), (MemoryError::Uncorrected, "uncorrectable")]
    {
        for (counter, field) in [
            (EccCounter::Volatile, Field::EccErrors),
            (EccCounter::Aggregate, Field::EccLifetimeErrors),
        ] {
            let count = device.total_ecc_errors(error, counter);
            sheet.put(field, &[kind], count.map(|count| count as f64));
        }
    }
    if let Some([correctable, uncorrectable, pending, failed]) =
        sheet.check(raw::remapped_rows(device))
    {
        sheet.set(Field::RemappedRows, &["correctable"], f64::from(correctable));
        sheet.set(Field::RemappedRows, &["uncorrectable"], f64::from(uncorrectable));
        sheet.set(Field::RowRemapPending, &[], f64::from(pending));
        sheet.set(Field::RowRemapFailed, &[], f64::from(failed));
    }
    if let Some(action) = fields::read_one(device, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, sheet) {
        sheet.set_one_of(Field::RecoveryAction, RECOVERY_ACTIONS, action as usize);
    }
}

fn setup(Gpu { device, lib, .. }: &mut Gpu, sheet: &mut Sheet) {
    if let Some((current, pending)) = sheet.check(raw::pair(device, &lib.nvmlDeviceGetEccMode)) {
        sheet.set(Field::EccMode, &["current"], f64::from(current));
        sheet.set(Field::EccMode, &["pending"], f64::from(pending));
    }
    if let Some(banks) = sheet.check(raw::get(device, &lib.nvmlDeviceGetRowRemapperHistogram)) {
        let counts = [banks.max, banks.high, banks.partial, banks.low, banks.none];
        for (spare, count) in ["max", "high", "partial", "low", "none"].into_iter().zip(counts) {
            sheet.set(Field::RowRemapBanks, &[spare], f64::from(count));
        }
    }
    // Before Ampere, pages are retired instead. That list is kept in the slow InfoROM.
    let retired: [(u32, Field, &[&str]); 3] = [
        (NVML_FI_DEV_RETIRED_SBE, Field::RetiredPages, &["correctable"]),
        (NVML_FI_DEV_RETIRED_DBE, Field::RetiredPages, &["uncorrectable"]),
        (NVML_FI_DEV_RETIRED_PENDING, Field::PageRetirementPending, &[]),
    ];
    fields::put(device, &retired, sheet);
}
