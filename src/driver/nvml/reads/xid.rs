//! Keeps the XID watch running, and says whether it is.

use super::{Cadence, Gpu, Read, Sheet};
use crate::driver::nvml::events;
use crate::gpu::{Collector, Field, Outcome};

pub(super) const READS: &[Read] =
    &[Read::new("xid", Collector::Xid, Cadence::EveryOrWhen(10.0, has_failed), watch)];

fn has_failed(gpu: &Gpu) -> bool {
    events::outcome(&gpu.identity.uuid).is_some_and(|outcome| outcome != Outcome::Works)
}

fn watch(gpu: &mut Gpu, sheet: &mut Sheet) {
    let so_far = events::outcome(&gpu.identity.uuid);
    // A watch that has failed is kept until it can be replaced, as it may yet deliver an event.
    if so_far != Some(Outcome::Works) {
        sheet.check(events::start(&gpu.device, &gpu.identity.uuid));
    }
    sheet.note(so_far.unwrap_or_default());
    sheet.set(Field::XidWatchUp, &[], f64::from(sheet.outcome == Outcome::Works));
}
