//! Waits for one GPU's XID events. This has a thread of its own because the faults behind XIDs
//! are the ones that hang a polling thread.

use std::ptr;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::*;

use super::raw::{self, Answer};
use super::sheet::outcome_of;
use crate::driver::child::send;
use crate::gpu::{Event, Outcome};

const XID: u64 = nvmlEventTypeXidCriticalError as u64;
/// Only bounds how long the thread outlives its `XidWatch`.
const WAIT_MILLISECONDS: u32 = 30_000;

/// Dropping this ends the thread.
pub struct XidWatch {
    pub uuid: String,
    outcome: Arc<Mutex<Outcome>>,
}

impl XidWatch {
    pub fn start(device: &Device<'static>, uuid: &str) -> Answer<Self> {
        let set = EventSet::register(device)?;
        let outcome = Arc::new(Mutex::new(Outcome::Works));
        let (shared, gpu) = (Arc::downgrade(&outcome), uuid.to_owned());
        let watch = move || {
            while shared.strong_count() > 0 {
                match set.wait() {
                    // The watch that replaced this one has the same event.
                    _ if shared.strong_count() == 0 => {}
                    Ok(Some(code)) => send(Event::Xid { uuid: gpu.clone(), code }),
                    Ok(None) | Err(NvmlError::Timeout) => {}
                    // Go on waiting: events may be queued behind the error.
                    Err(error) => {
                        if let Some(outcome) = shared.upgrade() {
                            *outcome.lock().unwrap_or_else(PoisonError::into_inner) =
                                outcome_of(&error);
                        }
                        thread::sleep(Duration::from_millis(250));
                    }
                }
            }
        };
        let thread = thread::Builder::new().name("xid".to_owned());
        thread.spawn(watch).map_err(|_| NvmlError::InsufficientMemory)?;
        Ok(Self { uuid: uuid.to_owned(), outcome })
    }

    /// Anything but `Works` once a wait has failed.
    pub fn outcome(&self) -> Outcome {
        self.outcome.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// nvml-wrapper's set panics when dropped on a library that lacks a symbol.
struct EventSet {
    lib: &'static NvmlLib,
    set: nvmlEventSet_t,
}

// SAFETY: NVML is thread-safe, and one thread at a time owns the set.
unsafe impl Send for EventSet {}

impl EventSet {
    fn register(device: &Device<'static>) -> Answer<Self> {
        let lib = device.nvml().lib();
        let create = nvml_sym(lib.nvmlEventSetCreate.as_ref())?;
        let register = nvml_sym(lib.nvmlDeviceRegisterEvents.as_ref())?;
        nvml_sym(lib.nvmlEventSetWait_v2.as_ref())?;

        let mut set = ptr::null_mut();
        // SAFETY: the call writes one handle.
        nvml_try(unsafe { create(&mut set) })?;
        let events = Self { lib, set };
        // SAFETY: both handles are NVML's own.
        nvml_try(unsafe { register(raw::handle(device), XID, set) })?;
        Ok(events)
    }

    fn wait(&self) -> Answer<Option<u64>> {
        let wait = nvml_sym(self.lib.nvmlEventSetWait_v2.as_ref())?;
        // SAFETY: zeros are a value of this C struct, which the call then fills; the set is live.
        let event = unsafe {
            let mut event: nvmlEventData_t = std::mem::zeroed();
            nvml_try(wait(self.set, &mut event, WAIT_MILLISECONDS))?;
            event
        };
        Ok((event.eventType & XID != 0).then_some(event.eventData))
    }
}

impl Drop for EventSet {
    fn drop(&mut self) {
        if let Ok(free) = &self.lib.nvmlEventSetFree {
            // SAFETY: the set is live, and is not used again.
            unsafe { free(self.set) };
        }
    }
}
