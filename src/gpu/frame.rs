//! Frames: what the driver said, and when. Children write them and recordings store them,
//! one JSON object a line, so a change here must still read every earlier recording.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Collector, Identity, ProcessNews, Reading};

/// A moment on the monotonic clock, or a span of it.
pub type Seconds = f64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub at: Seconds,
    pub event: Event,
}

/// A GPU is named by NVML's index, which `GpuFound` ties to an identity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// A worker has initialised NVML, and polls at `interval`.
    NvmlUp {
        library: PathBuf,
        driver_version: Option<String>,
        cuda_version: Option<String>,
        interval: Seconds,
    },
    CudaUp {
        cuda_version: Option<String>,
        devices: Vec<CudaDevice>,
    },
    /// No enabled collector needs CUDA.
    CudaSkipped,
    Down {
        library: Library,
        failure: Failure,
    },
    GpuCount(u32),
    GpuFound {
        index: u32,
        identity: Identity,
    },
    /// Left out by `--gpu`.
    GpuIgnored {
        index: u32,
    },
    GpuDown {
        index: u32,
        state: State,
        message: String,
    },
    /// A dying worker's last frame.
    GpuCrashed {
        index: u32,
    },
    Poll(Poll),
    /// By UUID, because the event may come when the GPU has already lost its index.
    Xid {
        uuid: String,
        code: u64,
    },
    Paused,
    Resumed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Poll {
    pub index: u32,
    /// False while the slow reads of a newly opened GPU are still to come.
    pub complete: bool,
    pub reports: Vec<Report>,
    /// The fast samples since the previous poll, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub activity: Vec<Activity>,
    /// Drained from the driver's buffer of 20 ms samples.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub milliwatts: Vec<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<ProcessNews>,
}

/// The result of one read. It stands until the next report of the same name replaces it whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collector: Option<Collector>,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readings: Vec<Reading>,
}

/// Ordered so that the greatest of several outcomes speaks for them all.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Unsupported,
    Works,
    Denied,
    Failed(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    /// Before the frame's own time.
    pub ago: Seconds,
    pub sm_hertz: Option<f64>,
    pub throttle: Option<u32>,
    pub utilization: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CudaDevice {
    pub ordinal: u32,
    pub identity: Identity,
    pub readings: Vec<Reading>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: Reason,
    pub message: String,
}

impl Failure {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

named! {
    Library {
        Nvml = "nvml",
        Cuda = "cuda",
    }
}

named! {
    Reason {
        NotFound = "not_found",
        NotLoaded = "not_loaded",
        VersionMismatch = "version_mismatch",
        Denied = "denied",
        NoDevice = "no_device",
        Timeout = "timeout",
        Crashed = "crashed",
        Other = "other",
    }
}

named! {
    State {
        Ok = "ok",
        Lost = "lost",
        Stalled = "stalled",
        Failed = "failed",
        Paused = "paused",
    }
}
