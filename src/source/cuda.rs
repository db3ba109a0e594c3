//! Runs the CUDA probe at the start, at its interval, and when the GPUs change.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::backoff::Backoff;
use super::child::Child;
use super::supervisor::{Inventory, announce, announce_failure};
use super::{Driver, Sink};
use crate::gpu::{Collector, Event, Failure, Frame, Library, Reason};

/// `cuInit` holds locks that NVML needs, so NVML's first readings go first if they are prompt.
const HEAD_START: Duration = Duration::from_millis(100);
/// `cuInit` takes seconds a GPU where persistence mode is off, so a late probe is not killed at
/// once. It has this many timeouts.
const PATIENCE: u32 = 6;

pub async fn supervise(driver: &Driver, sink: Sink<'_>, mut nvml: watch::Receiver<Inventory>) -> ! {
    let collectors = driver.settings.collectors;
    if !collectors.contains(Collector::Cores) && !collectors.contains(Collector::Clocks) {
        announce(sink, Event::CudaSkipped);
        std::future::pending::<()>().await;
    }
    let _ = timeout(HEAD_START, nvml.wait_for(|nvml| nvml.started)).await;

    let mut backoff = Backoff::new();
    loop {
        let mut seen = nvml.borrow().clone();
        let wait = match probe(driver, &seen, sink).await {
            Ok(frame) => {
                if let Event::CudaUp { devices, .. } = &frame.event {
                    seen.uuids.extend(devices.iter().map(|device| device.identity.uuid.clone()));
                }
                // Where NVML was slower than the probe, its first words are no change.
                if !seen.started {
                    seen.driver_version.clone_from(&nvml.borrow().driver_version);
                }
                sink(frame);
                backoff = Backoff::new();
                Duration::from_secs_f64(driver.cuda_interval)
            }
            Err(failure) => {
                announce_failure(sink, Library::Cuda, failure);
                backoff.next()
            }
        };
        let changed = nvml.wait_for(|now| {
            now.driver_version != seen.driver_version
                || now.mig_changes != seen.mig_changes
                || !now.uuids.is_subset(&seen.uuids)
        });
        if timeout(wait, changed).await.is_ok() {
            // GPUs appear one by one, and one probe serves them all.
            sleep(HEAD_START).await;
        }
    }
}

async fn probe(driver: &Driver, nvml: &Inventory, sink: Sink<'_>) -> Result<Frame, Failure> {
    let mut settings = driver.settings.clone();
    settings.libraries.splice(0..0, nvml.library.clone());
    let mut child = Child::start(Library::Cuda, &settings, &driver.children)?;

    let limit = Duration::from_secs_f64(driver.timeout);
    let late = || Failure::new(Reason::Timeout, format!("no answer within {limit:?}"));
    if let Ok(answer) = timeout(limit, child.next()).await {
        return answer;
    }
    announce_failure(sink, Library::Cuda, late());
    timeout(limit * (PATIENCE - 1), child.next()).await.unwrap_or_else(|_| Err(late()))
}
