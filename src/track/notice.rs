//! Changes that are worth one line in the log. Each is given once, not at every poll.

use super::PodProblem;
use crate::gpu::{Capability, Failure, Library, Selector, State};
use crate::workload::Lookup;

#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    LibraryDown(Library, Failure),
    LibraryBack(Library),
    GpuFound { gpu: Who, name: String },
    GpuDown { gpu: Who, state: State, message: String },
    GpuBack(Who),
    ReadFailed { gpu: Who, read: String, message: String },
    ReadBack { gpu: Who, read: String },
    Xid { gpu: Who, code: u64 },
    UnknownArchitecture(Capability),
    CoresMismatch { gpu: Who, table: f64, nvml: f64 },
    NothingSelected(Selector),
    LookupFailed { lookup: Lookup, message: String },
    LookupBack(Lookup),
    UnknownDevice(String),
    PodGpu(String),
    PodUnclear(PodProblem),
    Paused,
    Resumed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Who {
    pub index: u32,
    pub uuid: String,
}
