//! Plain data about GPUs and their owners: what can be read, and the frames that carry it. No I/O.

#[macro_use]
mod named;

mod account;
mod action;
mod activity;
mod board_state;
mod by_name;
mod cause;
mod claims;
mod collector;
mod counter_mean;
mod field;
mod frame;
mod gpu_entry;
mod gpu_table;
mod gpu_test;
mod holding;
mod host;
mod host_cause;
mod host_figures;
mod identity;
mod idle_phases;
mod job_record;
mod job_timeline;
mod kernel;
mod mig_slice;
mod mode;
mod node_event;
mod own_job;
mod owner;
mod owner_events;
mod pcie_link;

mod problem;
mod process;
mod profiling;
mod readings;
mod remedy;
mod run_query;
mod saved_record;
mod selection;
mod signs_of_use;
mod source_status;
mod test_history;
mod text;
mod throttle;
mod time;
mod usage;
mod uuid;
mod work_cause;
mod workload_info;
pub mod xid;
mod yaml;

pub use account::{Account, BUSY_IDLE, Consumption, MIN_WORK, add_known};
pub use action::Action;
pub use activity::{Activity, Ratio};
pub use by_name::ByName;
pub use cause::{Cause, LostSeconds};
pub use claims::{Claims, Reservation};
pub use collector::{Collector, Collectors};
pub use counter_mean::CounterMean;
pub use field::Field;
pub use frame::{
    CudaDevice, ENERGY_REPORT, Event, FastSample, Frame, GPM_REPORT, MAX_FRAME_BYTES, Outcome,
    Poll, ReadReport, State, UtilizationSample,
};
pub use gpu_entry::GpuEntry;
pub use gpu_table::GpuTable;
pub use gpu_test::{
    Checksums, Measurements, MemoryCheck, Speed, SustainedLoad, TestEnding, TestKind, TestRun,
    TestTarget, WrongWord,
};
pub use holding::Holding;
pub use host::{
    CgroupUsage, CpuQuota, HostSample, HostUsage, HostView, MemoryLimit, ProcessSet, WELL_FED,
};
pub use host_figures::{HostFigure, HostFigures};
pub use identity::{Capability, Identity, MAX_GPUS, PciAddress};
pub use idle_phases::IdlePhases;
pub use job_record::{GpuDescription, JobRecord};
pub use job_timeline::{JobTimeline, TimelineCell};
pub use kernel::{
    DriverLine, KernelLogEvent, LinkErrors, PciBus, PciEvent, PciGpu, RECOVERY_ACTIONS,
    StartFailure, XidDetail, recovery_action, recovery_name,
};
pub use mig_slice::MigSlice;
pub use mode::{ByPrecision, Mode, ModeSeconds, Precision};
pub use named::Named;
pub(crate) use named::named;
pub use node_event::{EventKind, NodeEvent};
pub use own_job::OwnJob;
pub use owner::{Owner, PodName, Subject};
pub use owner_events::{
    AttributionPlan, ClaimableDevice, Device, OwnerEvent, PidNamespace, Placement, Pod,
    PodAllocation, PodMethod, ProcessFacts, SlurmAllocation,
};
pub use pcie_link::{PcieLink, lane_rate};
pub use problem::{Ending, OpenProblem, Problem, ProblemKind, Severity};
pub use process::{DISPLAY_SERVERS, MIN_PROCESS_BYTES, MPS_SERVER, Process, ProcessUpdate};
pub use profiling::{CounterSample, FIRST_WITH_PM_SAMPLING, MAX_PROFILING_PERIOD, ProfilingUpdate};
pub use readings::{Reading, Readings};
pub use remedy::{MEASURE_LANES, NONE_SELECTED};
pub use run_query::{RunName, RunQuery};
pub use saved_record::{RecordState, SavedRecord};
pub use selection::{Selection, Selector};
pub use source_status::{Failure, Library, Lookup, Reason, SourceId, SourceStatus};
pub use test_history::{TestHistories, TestHistory, TestRecord};
pub use text::{capitalized, printable, steers_terminal};
pub use throttle::Throttle;
pub use time::{Seconds, unix_time};
pub use usage::Usage;
pub use uuid::{canonical_uuid, uuid_digits};
pub use work_cause::SM_FILLED;
pub use workload_info::WorkloadInfo;
pub use yaml::{YamlError, parse_yaml};
