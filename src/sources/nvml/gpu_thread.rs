//! The life of one GPU's thread: open the GPU, poll it until it fails, and try again.

use std::thread::{Thread, sleep};

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::avoided::Avoided;
use super::gpu::OpenGpu;
use super::gpu_threads::GpuThreads;
use super::poller::{Fault, Poller};
use super::{raw, xid_watch};
use crate::model::{Collector, Event, Failure, Reason, Seconds, State};
use crate::platform::clock;
use crate::sources::child::crash;
use crate::sources::child::pipe::{fail, send};
use crate::sources::driver::DriverConfig;

const MAX_RETRY_WAIT: Seconds = 30.0;

/// What the threads share. It lasts as long as the process.
pub struct SharedState {
    pub nvml: &'static Nvml,
    pub settings: DriverConfig,
    pub avoided: Avoided,
    pub table: GpuThreads,
    /// When woken, it starts a thread for each index that has none.
    pub main_thread: Thread,
    /// Every GPU is polled at whole intervals from here, so that the server wakes once for all.
    pub epoch: Seconds,
}

impl SharedState {
    /// A failure to count says nothing about the GPUs that are open.
    pub fn recount(&self) {
        if let Ok(count) = self.nvml.device_count() {
            self.table.set_count(count);
        }
    }
}

pub struct GpuThread {
    shared: &'static SharedState,
    index: u32,
    last_good_poll: Seconds,
}

impl GpuThread {
    /// Ends when the index is gone, or has passed to a GPU that has a thread already.
    pub fn run(shared: &'static SharedState, index: u32) {
        if !shared.settings.selection.may_include(index) {
            return shared.table.send_if_mine(index, Event::GpuIgnored { index });
        }
        crash::attribute_to(index);
        let mut this = Self { shared, index, last_good_poll: clock::now() };
        while shared.table.is_mine(this.index) {
            if let Err(fault) = this.open_and_poll() {
                shared.table.send_if_mine(this.index, fault.into_event(this.index, None));
            }
            let now = clock::now();
            let wait = ((now - this.last_good_poll) / 4.0).max(shared.settings.interval);
            sleep(clock::until(now + wait.min(MAX_RETRY_WAIT)));
        }
    }

    /// Fails if the GPU cannot be opened. A later fault is reported here, under the GPU's UUID.
    fn open_and_poll(&mut self) -> Result<(), Fault> {
        let SharedState { nvml, settings, avoided, table, .. } = self.shared;
        if avoided.has_index(self.index, table.count()) {
            return Err(crashed_earlier());
        }
        let mut gpu = match OpenGpu::open(nvml, self.index, settings.collectors) {
            Ok(gpu) => gpu,
            // As on some Jetsons. With NVML down, the GPU is shown as CUDA describes it.
            Err(NvmlError::NotSupported) if table.count() == 1 => {
                fail(Failure::new(Reason::NoDevice, "NVML does not support this GPU"))
            }
            Err(error) => {
                // The index itself may be gone.
                self.shared.recount();
                return Err(Fault::from_error(&error));
            }
        };
        let handle = raw::handle(&gpu.device).addr();
        let Some(_guard) = table.open(self.index, handle, &mut gpu.identity) else { return Ok(()) };
        gpu.processes.procfs = Some(settings.procfs.clone());
        if !settings.selection.includes(self.index, &gpu.identity) {
            table.send_if_mine(self.index, Event::GpuIgnored { index: self.index });
            return Ok(());
        }
        table.take_index(self.index, &gpu.identity);
        if settings.collectors.contains(Collector::Xid) {
            // The read of the same name tries again, and reports a failure.
            let _ = xid_watch::ensure(&gpu.device, &gpu.identity.uuid);
        }
        let is_avoided = avoided.has_uuid(&gpu.identity.uuid);
        let ending = if is_avoided { Err(crashed_earlier()) } else { self.poll(&mut gpu) };
        if let Err(fault) = ending {
            send(fault.into_event(self.index, Some(gpu.identity.uuid.clone())));
        }
        Ok(())
    }

    /// Ends with the GPU's fault, or when it has moved to an index that `--gpu` leaves out.
    fn poll(&mut self, gpu: &mut OpenGpu) -> Result<(), Fault> {
        let SharedState { settings, table, epoch, .. } = self.shared;
        let mut poller = Poller::new(settings);
        // The cheap readings go out first, so that they do not wait for the slow ones.
        let mut complete = false;
        loop {
            match gpu.device.index().map_err(|error| Fault::from_error(&error)) {
                Ok(index) if index != self.index || !table.is_mine(index) => {
                    self.move_to(index, gpu)?;
                    if !settings.selection.includes(index, &gpu.identity) {
                        table.send_if_mine(index, Event::GpuIgnored { index });
                        return Ok(());
                    }
                }
                Err(fault) if fault.state == State::Lost => return Err(fault),
                _ => {}
            }
            poller.poll(gpu, self.index, complete)?;
            self.last_good_poll = clock::now();
            if std::mem::replace(&mut complete, true) {
                poller.wait_for_next_poll(gpu, *epoch);
            }
        }
    }

    fn move_to(&mut self, index: u32, gpu: &OpenGpu) -> Result<(), Fault> {
        self.shared.recount();
        if index >= self.shared.table.count() {
            return Err(Fault::new(State::Lost, "NVML no longer lists it"));
        }
        self.index = index;
        self.shared.table.take_index(index, &gpu.identity);
        crash::attribute_to(index);
        self.shared.main_thread.unpark();
        Ok(())
    }
}

fn crashed_earlier() -> Fault {
    Fault::new(State::Failed, "the driver crashed in a call for this GPU")
}
