//! The NVML worker: a thread for each GPU, so that a call that hangs holds up only its own.

mod events;
mod fields;
mod gpm;
mod gpu;
mod load;
mod poller;
mod raw;
mod reads;
mod sampler;
mod sheet;

use std::convert::Infallible;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use nvml_wrapper::Nvml;

pub use gpu::{Use, find_use};
pub use load::init;
pub use reads::{ENERGY_REPORT, GPM_REPORT};

use super::child::send;
use super::{Settings, cuda_version};
use crate::gpu::{Event, Failure, MOST_GPUS, Reason, Seconds};
use crate::{clock, footprint};

const POLLS_OF_STARTING: f64 = 1.5;
const POLLS_BETWEEN_COUNTS: f64 = 10.0;

/// What the threads share. It lasts as long as the process.
struct Worker {
    nvml: &'static Nvml,
    settings: Settings,
    count: AtomicU32,
    /// Counts the GPUs again when it is woken.
    counter: thread::Thread,
    /// Every GPU is polled at whole intervals from here, so that the server wakes once for all.
    epoch: Seconds,
}

pub fn work(settings: Settings) -> Result<Infallible, Failure> {
    let (nvml, library) = init(&settings)?;
    let mut count = nvml.device_count().map_err(|error| load::failure(&error))?.min(MOST_GPUS);
    if count == 0 {
        return Err(Failure::new(Reason::NoDevice, "NVML lists no GPU"));
    }
    let interval = settings.interval;
    send(Event::NvmlUp {
        library,
        driver_version: raw::driver_version(nvml).ok(),
        cuda_version: nvml.sys_cuda_driver_version().ok().map(cuda_version),
        interval,
    });

    let counter = thread::current();
    let worker = Worker { nvml, settings, count: AtomicU32::new(0), counter, epoch: clock::now() };
    let worker: &'static Worker = Box::leak(Box::new(worker));
    let mut threads = 0;
    loop {
        if worker.count.load(Ordering::Relaxed) != count {
            send(Event::GpuCount(count));
            worker.count.store(count, Ordering::Relaxed);
        }
        for index in threads..count {
            let thread = thread::Builder::new().name(format!("gpu{index}"));
            thread.spawn(move || poller::run(worker, index)).map_err(|error| {
                Failure::new(Reason::Other, format!("cannot start a thread: {error}"))
            })?;
        }
        if count > threads {
            threads = count;
            thread::sleep(Duration::from_secs_f64(interval * POLLS_OF_STARTING));
            footprint::shed_startup_pages();
        }
        thread::park_timeout(Duration::from_secs_f64(interval * POLLS_BETWEEN_COUNTS));
        // A failure here says nothing about the GPUs that are open.
        count = nvml.device_count().map_or(count, |count| count.min(MOST_GPUS));
    }
}
