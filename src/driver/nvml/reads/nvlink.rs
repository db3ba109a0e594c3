//! NVLinks, and the fabric that they join.

use nvml_wrapper::enum_wrappers::nv_link::ErrorCounter;
use nvml_wrapper_sys::bindings::field_id::*;
use nvml_wrapper_sys::bindings::{NVML_NVLINK_MAX_LINKS, nvmlGpuFabricInfo_v2_t};

use super::{Cadence, Gpu, Read, Sheet};
use crate::driver::nvml::sheet::is_unsupported;
use crate::driver::nvml::{fields, raw};
use crate::gpu::Collector::Nvlink;
use crate::gpu::Field;

/// `links` comes first, because it finds the links that `traffic` reads.
pub(super) const READS: &[Read] = &[
    Read::new("nvlink", Nvlink, Cadence::Every(10.0), links),
    Read::new("nvlink_traffic", Nvlink, Cadence::Spaced, traffic),
    Read::new("fabric", Nvlink, Cadence::Every(30.0), fabric),
];

const MOST_LINKS: u32 = 72;

/// The first three end with NVLink 4, and the rest begin with NVLink 5.
const ERRORS: &[(u32, &str)] = &[
    (NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY, "replay"),
    (NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY, "recovery"),
    (NVML_FI_DEV_NVLINK_ERROR_DL_CRC, "crc"),
    (NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS, "recovery"),
    (NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS, "recovery_failed"),
    (NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS, "receive"),
    (NVML_FI_DEV_NVLINK_COUNT_XMIT_DISCARDS, "transmit_discard"),
    (NVML_FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS, "malformed_packet"),
    (NVML_FI_DEV_NVLINK_COUNT_BUFFER_OVERRUN_ERRORS, "buffer_overrun"),
    (NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS, "link_integrity"),
    (NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS, "symbol"),
];

/// For drivers that have no per-link error fields.
const OLDER_ERRORS: [(ErrorCounter, &str); 4] = [
    (ErrorCounter::DlReplay, "replay"),
    (ErrorCounter::DlRecovery, "recovery"),
    (ErrorCounter::DlCrcFlit, "crc"),
    (ErrorCounter::DlCrcData, "crc_data"),
];

fn links(Gpu { device, links, .. }: &mut Gpu, sheet: &mut Sheet) {
    // Being able to count zero links is no sign of NVLink, so this goes on a sheet of its own.
    let count = fields::read_one(device, NVML_FI_DEV_NVLINK_LINK_COUNT, &mut Sheet::default());
    // The count is of links, whose numbers can have gaps.
    let numbers = count.map_or(0, |count| count as u32).clamp(NVML_NVLINK_MAX_LINKS, MOST_LINKS);
    links.clear();
    for number in 0..numbers {
        let link = device.link_wrapper_for(number);
        let Some(up) = sheet.check(link.is_active()) else { continue };
        let label = number.to_string();
        links.push(number);
        sheet.set(Field::NvlinkUp, &[&label], f64::from(up));

        let wanted: Vec<_> = ERRORS.iter().map(|&(id, _)| (id, number)).collect();
        let mut attempt = Sheet::default();
        let counts = fields::read(device, &wanted, &mut attempt);
        if !sheet.absorb_if_supported(attempt) {
            for (counter, kind) in OLDER_ERRORS {
                let count = link.error_counter(counter).map(|count| count as f64);
                sheet.put(Field::NvlinkErrors, &[&label, kind], count);
            }
        }
        for (&(_, kind), count) in ERRORS.iter().zip(counts) {
            sheet.set(Field::NvlinkErrors, &[&label, kind], count);
        }
    }
}

fn traffic(gpu: &mut Gpu, sheet: &mut Sheet) {
    for (field, kibibytes_id, bytes_id) in [
        (
            Field::NvlinkTransmitBytes,
            NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
            NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES,
        ),
        (
            Field::NvlinkReceiveBytes,
            NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX,
            NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES,
        ),
    ] {
        // The two counters differ, so a failure of the first must not switch to the second.
        for (id, unit) in [(kibibytes_id, 1024.0), (bytes_id, 1.0)] {
            let wanted: Vec<_> = gpu.links.iter().map(|&link| (id, link)).collect();
            let mut attempt = Sheet::default();
            let counts = fields::read(&gpu.device, &wanted, &mut attempt);
            for (link, count) in gpu.links.iter().zip(counts) {
                attempt.set(field, &[&link.to_string()], count.map(|count| count * unit));
            }
            if sheet.absorb_if_supported(attempt) {
                break;
            }
        }
    }
}

fn fabric(Gpu { device, lib, .. }: &mut Gpu, sheet: &mut Sheet) {
    let answer = match raw::fabric_v2(device) {
        Err(error) if is_unsupported(&error) => {
            raw::get(device, &lib.nvmlDeviceGetGpuFabricInfo).map(|info| (info.state, info.status))
        }
        answer => answer.map(|info: nvmlGpuFabricInfo_v2_t| (info.state, info.status)),
    };
    let position = match sheet.check_failure(answer) {
        // State 0 means that there is no fabric.
        None | Some((0, _)) => return,
        Some((1, _)) => 0,
        Some((2, _)) => 1,
        // The status means something only once registration is complete.
        Some((3, 0)) => 2,
        Some((3, _)) => 3,
        Some(_) => usize::MAX,
    };
    sheet.check(Ok(()));
    let names = ["not_started", "in_progress", "completed", "failed"];
    sheet.set_one_of(Field::FabricState, &names, position);
}
