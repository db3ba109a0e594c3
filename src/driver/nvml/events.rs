//! Waits for one GPU's XID events. This has a thread of its own because the faults behind XIDs
//! are the ones that hang a polling thread.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::Mutex;
use std::thread::{self, ThreadId};
use std::time::Duration;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::*;

use super::raw::{self, Answer};
use super::sheet::outcome_of;
use crate::driver::child::send;
use crate::gpu::{Event, Outcome};
use crate::locks::lock;

const XID: u64 = nvmlEventTypeXidCriticalError as u64;
/// Only bounds how long a watch outlives its replacement.
const WAIT_MILLISECONDS: u32 = 30_000;

/// The newest watch of each GPU, by UUID. A watch outlasts its GPU's faults, since the XID that
/// explains one often comes after it, and is not tied to an index, since GPUs can move.
static WATCHES: Mutex<BTreeMap<String, (ThreadId, Outcome)>> = Mutex::new(BTreeMap::new());

/// None before the GPU has a watch, and anything but `Works` once a wait has failed.
pub fn outcome(uuid: &str) -> Option<Outcome> {
    lock(&WATCHES).get(uuid).map(|(_, outcome)| outcome.clone())
}

/// Replaces the GPU's watch, if it has one.
pub fn start(device: &Device<'static>, uuid: &str) -> Answer<()> {
    let (set, gpu) = (EventSet::register(device)?, uuid.to_owned());
    // Held until the new thread is listed, which it would otherwise take for being replaced.
    let mut watches = lock(&WATCHES);
    let thread = thread::Builder::new().name("xid".to_owned()).spawn(move || watch(&set, &gpu));
    let thread = thread.map_err(|_| NvmlError::InsufficientMemory)?.thread().id();
    watches.insert(uuid.to_owned(), (thread, Outcome::Works));
    Ok(())
}

fn watch(set: &EventSet, uuid: &str) {
    loop {
        let answer = set.wait();
        match lock(&WATCHES).get_mut(uuid) {
            Some((newest, outcome)) if *newest == thread::current().id() => {
                *outcome = answer.as_ref().map_or_else(outcome_of, |_| outcome.clone());
            }
            // The watch that replaced this one has the same event.
            _ => return,
        }
        match answer {
            Ok(Some(code)) => send(Event::Xid { uuid: uuid.to_owned(), code }),
            Ok(None) => {}
            // Go on waiting: events may be queued behind the error.
            Err(_) => thread::sleep(Duration::from_millis(250)),
        }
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
            match nvml_try(wait(self.set, &mut event, WAIT_MILLISECONDS)) {
                Err(NvmlError::Timeout) => return Ok(None),
                answer => answer.map(|()| event)?,
            }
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
