//! Runs both libraries' children side by side, and none while paused.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::watch;

use super::{Driver, Sink, cuda, nvml};
use crate::clock;
use crate::gpu::{Event, Failure, Frame, Library};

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
}

pub fn announce(sink: Sink<'_>, event: Event) {
    sink(Frame { at: clock::now(), event });
}

pub fn announce_failure(sink: Sink<'_>, library: Library, failure: Failure) {
    announce(sink, Event::Down { library, failure });
}

pub async fn run(driver: &Driver, sink: Sink<'_>, mut paused: watch::Receiver<bool>) -> ! {
    loop {
        let (inventory, changes) = watch::channel(Inventory::default());
        tokio::select! {
            _ = nvml::supervise(driver, sink, &inventory) => {}
            _ = cuda::supervise(driver, sink, changes) => {}
            () = becomes(&mut paused, true) => {}
        }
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
