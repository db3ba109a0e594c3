//! Keeps the XID watch running, and says whether it is.

use super::{Cadence, Gpu, Read, Sheet};
use crate::driver::nvml::events::XidWatch;
use crate::gpu::{Collector, Field, Outcome};

pub(super) const READS: &[Read] =
    &[Read::new("xid", Collector::Xid, Cadence::EveryOrWhen(10.0, has_failed), watch)];

fn has_failed(gpu: &Gpu) -> bool {
    gpu.xid_watch.as_ref().is_some_and(|watch| watch.outcome() != Outcome::Works)
}

fn watch(gpu: &mut Gpu, sheet: &mut Sheet) {
    let uuid = &gpu.identity.uuid;
    gpu.xid_watch.take_if(|watch| watch.uuid != *uuid);
    let so_far = gpu.xid_watch.as_ref().map(XidWatch::outcome);
    // A watch that has failed is kept until it can be replaced, as it may yet deliver an event.
    if so_far != Some(Outcome::Works)
        && let Some(watch) = sheet.check(XidWatch::start(&gpu.device, uuid))
    {
        gpu.xid_watch = Some(watch);
    }
    sheet.note(so_far.unwrap_or_default());
    sheet.set(Field::XidWatchUp, &[], f64::from(sheet.outcome == Outcome::Works));
}
