//! Everything that is known at one moment: what the metrics, the page and the commands show.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Allocation, Observed, PodSelection};
use crate::gpu::{Collector, Failure, Identity, Library, Outcome, Readings, Seconds, State};
use crate::source::Usage;
use crate::workload::{Health, Lookup};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub replay: bool,
    pub paused: bool,
    /// The first attempts at both libraries have ended, or have had their time.
    pub ready: bool,
    /// How each library's latest attempt went. One that has not been tried is missing.
    pub libraries: BTreeMap<Library, Result<(), Failure>>,
    pub driver_version: Option<String>,
    pub cuda_version: Option<String>,
    /// In order of index.
    pub gpus: Vec<Gpu>,
    pub usage: Usage,
    /// With `--gpu.pod`, once there is something to say.
    pub pod: Option<PodSelection>,
    /// How each request to Kubernetes last went.
    pub lookups: BTreeMap<Lookup, Health>,
    /// Allocated devices that match no GPU; none while allocations are not known.
    pub unknown_devices: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Gpu {
    pub index: u32,
    pub identity: Identity,
    pub architecture: Option<String>,
    pub state: State,
    /// What the driver said, when the state is not ok.
    pub problem: Option<String>,
    /// In Unix time.
    pub last_poll: Option<Seconds>,
    pub rejected_readings: u64,
    pub collectors: BTreeMap<Collector, Outcome>,
    /// Fixed facts, and also current and derived values while the state is ok.
    pub readings: Arc<Readings>,
    pub xids: BTreeMap<u64, XidTally>,
    pub last_xid: Option<u64>,
    /// Sorted, and empty unless the `workload` collector is on and the kubelet answers.
    pub allocations: Vec<Allocation>,
    /// Those past the cap; none while allocations are not known.
    pub allocations_omitted: Option<usize>,
    /// None unless the driver is asked for its processes, and lists them.
    pub observed: Option<Observed>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct XidTally {
    pub count: u64,
    /// In Unix time.
    pub last: Seconds,
}
