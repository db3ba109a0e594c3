//! What is learnt of owners, as plain data for `track`. None of it is a frame, so none of it can
//! reach a recording.

use std::collections::BTreeMap;

use super::cgroup::Placement;
use crate::gpu::{Seconds, named};

pub enum Finding {
    /// Each PID that NVML lists, with nothing for one that procfs cannot vouch for.
    Processes(BTreeMap<u32, Option<ProcessFacts>>),
    /// Whose PIDs procfs shows. Found once, at the start.
    Vantage(Vantage),
    Assignments(Vec<Assignment>),
    Pods(Vec<Pod>),
    ClaimableDevices(Vec<ClaimableDevice>),
    /// How a lookup's latest request went, and how long it took.
    Health(Lookup, Health),
    /// The cluster does not serve what this lookup asks for, which is no fault.
    Unserved(Lookup),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProcessFacts {
    /// The kernel's short name for it, never its command line.
    pub name: String,
    pub uid: u32,
    pub user_name: Option<String>,
    pub placement: Placement,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vantage {
    /// The exporter is in the host's PID namespace, so the driver's PIDs are procfs's.
    Host,
    /// The exporter has a PID namespace, and procfs is that of one further out.
    Outer,
    /// A PID namespace that another process began, as a pod's pause container does.
    Shared,
    /// A PID namespace that began with the exporter.
    Own,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub uid: String,
    pub name: PodName,
    /// Names by the runtime's id.
    pub containers: BTreeMap<String, String>,
}

/// One device that the kubelet has given to one container.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Assignment {
    pub pod: PodName,
    pub container: String,
    pub device: Device,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Device {
    /// A device plugin's id, without the number of the replica.
    Plugin(String),
    /// A name that only a ResourceSlice can explain.
    Claimed { pool: String, name: String },
}

/// One device of a ResourceSlice.
#[derive(Clone, Debug, PartialEq)]
pub struct ClaimableDevice {
    pub pool: String,
    pub name: String,
    pub uuid: Option<String>,
    /// The board, if this is a MIG slice.
    pub parent_uuid: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    pub seconds: Seconds,
    pub error: Option<String>,
}

named! {
    /// What is asked of Kubernetes.
    Lookup {
        Kubelet = "kubelet",
        Pods = "pods",
        ResourceSlices = "resource_slices",
    }
}

impl Lookup {
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Kubelet => {
                "Mount the folder /var/lib/kubelet/pod-resources, point --kubelet.socket at \
                 kubelet.sock in it, and run as root."
            }
            Self::Pods => "Set NODE_NAME, and let the service account list and watch pods.",
            Self::ResourceSlices => {
                "Set NODE_NAME, and let the service account list and watch resourceslices."
            }
        }
    }
}

named! {
    /// How a sidecar tells which GPUs are its pod's.
    PodMethod {
        Processes = "processes",
        Kubelet = "kubelet",
    }
}

/// Which findings to expect, and what they are for.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// False for a replay, whose PIDs mean nothing on this machine.
    pub reads_procfs: bool,
    pub lookups: Vec<Lookup>,
    /// The `workload` collector is on.
    pub shows_workloads: bool,
    pub pod_method: Option<PodMethod>,
    /// The sidecar's own pod.
    pub own_pod: Option<PodName>,
}
