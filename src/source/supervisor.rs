//! Runs both libraries' children side by side, and none while paused.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::watch;

use super::{Driver, Sink, cuda, nvml};
use crate::clock;
use crate::gpu::{Event, Failure, Field, Frame, Library, Poll};

/// What the CUDA probe needs to know of NVML.
#[derive(Clone, Default, PartialEq)]
pub struct Inventory {
    /// NVML has given its first readings, or has failed.
    pub started: bool,
    pub library: Option<PathBuf>,
    pub driver_version: Option<String>,
    pub uuids: BTreeSet<String>,
    /// Rises whenever MIG is switched on or off, which changes what CUDA shows.
    pub mig_changes: u32,
    /// By index.
    pub mig_modes: BTreeMap<u32, bool>,
}

impl Inventory {
    /// Says whether this poll shows MIG switched on or off.
    pub fn see_mig_mode(&mut self, poll: &Poll) -> bool {
        let mut readings = poll.reports.iter().flat_map(|report| &report.readings);
        let mode = readings.find(|reading| reading.field == Field::MigMode);
        let changed = mode.is_some_and(|mode| {
            let enabled = mode.value != 0.0;
            self.mig_modes.insert(poll.index, enabled) == Some(!enabled)
        });
        self.mig_changes += u32::from(changed);
        changed
    }
}

pub fn announce(sink: Sink<'_>, event: Event) {
    sink(Frame { at: clock::now(), event });
}

pub fn announce_failure(sink: Sink<'_>, library: Library, failure: Failure) {
    announce(sink, Event::Down { library, failure });
}

pub async fn run(driver: &Driver, sink: Sink<'_>, mut paused: watch::Receiver<bool>) -> ! {
    // Kept, because a pause is when an operator switches MIG.
    let mut mig_modes = BTreeMap::new();
    loop {
        let (inventory, changes) = watch::channel(Inventory { mig_modes, ..Inventory::default() });
        tokio::select! {
            _ = nvml::supervise(driver, sink, &inventory) => {}
            _ = cuda::supervise(driver, sink, changes) => {}
            () = becomes(&mut paused, true) => {}
        }
        mig_modes = inventory.borrow().mig_modes.clone();
        // "Paused" tells the operator that the devices are free, so it waits for the children.
        if !driver.children.gone(Duration::from_secs(2)).await {
            let pids = format!("{:?}", driver.children.pids());
            tracing::warn!(pids, "a child is stuck in the driver and still holds the devices");
        }
        announce(sink, Event::Paused);
        becomes(&mut paused, false).await;
        announce(sink, Event::Resumed);
    }
}

async fn becomes(flag: &mut watch::Receiver<bool>, wanted: bool) {
    if flag.wait_for(|&value| value == wanted).await.is_err() {
        std::future::pending().await
    }
}
