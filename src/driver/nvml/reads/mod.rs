//! What is asked of NVML and how often, one file a subject.
//!
//! Slow calls hold a driver lock that stalls a job's `cudaMalloc`, so each read's cadence follows
//! its cost. docs/performance.md has the costs.

mod board;
mod clocks;
mod ecc;
mod memory;
mod mig;
mod nvlink;
mod pcie;
mod power;
mod processes;
mod thermal;
mod utilization;
mod xid;

pub(super) use clocks::throttle_mask;
pub(super) use mig::Slices;
pub use power::ENERGY_REPORT;
pub(super) use processes::Processes;
pub use utilization::GPM_REPORT;

use super::gpu::Gpu;
use super::sheet::Sheet;
use crate::gpu::{Collector, Seconds};

pub(super) struct Read {
    pub name: &'static str,
    pub collector: Option<Collector>,
    pub cadence: Cadence,
    pub run: fn(&mut Gpu, &mut Sheet),
}

#[derive(Clone, Copy)]
pub(super) enum Cadence {
    /// For calls that take microseconds.
    EachPoll,
    /// At each poll that is far enough from the last for GPM, and not ahead of the first readings.
    Spaced,
    Every(Seconds),
    /// Also at each poll at which the condition holds.
    EveryOrWhen(Seconds, fn(&Gpu) -> bool),
}

/// For what only a reset or a firmware update changes.
const FACT: Cadence = Cadence::Every(3600.0);

impl Read {
    const fn new(
        name: &'static str,
        collector: Collector,
        cadence: Cadence,
        run: fn(&mut Gpu, &mut Sheet),
    ) -> Self {
        Self { name, collector: Some(collector), cadence, run }
    }
}

pub(super) fn all() -> impl Iterator<Item = &'static Read> {
    [
        clocks::READS,
        utilization::READS,
        memory::READS,
        power::READS,
        thermal::READS,
        xid::READS,
        ecc::READS,
        pcie::READS,
        nvlink::READS,
        mig::READS,
        processes::READS,
        board::READS,
    ]
    .into_iter()
    .flatten()
}
