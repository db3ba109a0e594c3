//! What the reads of a GPU's processes keep between polls.

use std::path::PathBuf;

use crate::model::{Outcome, ProcessUpdate, Seconds};

#[derive(Default)]
pub struct ProcessState {
    /// Without it, a service counts as any other process.
    pub procfs: Option<PathBuf>,
    /// For the next frame.
    pub updates: Vec<ProcessUpdate>,
    pub list_outcome: Outcome,
    pub timing_outcome: Outcome,
    pub last_timing: Option<UtilizationCursor>,
    pub lists_since_timing: u32,
    pub any_since_timing: bool,
}

#[derive(Clone, Copy)]
pub struct UtilizationCursor {
    pub at: Seconds,
    /// The same moment as the driver stamps its samples: in microseconds of Unix time.
    pub cursor: u64,
}
