//! NVML and CUDA. The server runs this code only in child processes, because a driver call can
//! hang past any timeout or crash its process, and a loaded driver cannot be fully let go.

pub mod child;
mod crash;
pub mod cuda;
pub mod locate;
pub mod nvml;

use std::collections::BTreeSet;
use std::ffi::c_char;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::gpu::{Collectors, Seconds, Selection};
use crate::text::printable;

/// What a child needs to know.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// Where to look for NVML; empty for the usual places.
    pub libraries: Vec<PathBuf>,
    pub procfs: PathBuf,
    pub interval: Seconds,
    pub collectors: Collectors,
    pub selection: Selection,
    /// The indexes of GPUs that are not to be opened, because that crashed an earlier worker.
    pub avoided: BTreeSet<u32>,
}

/// The text in a C buffer, which may lack its terminator or be no UTF-8.
fn text_from(buffer: &[c_char]) -> String {
    let bytes = buffer.iter().map(|c| c.to_ne_bytes()[0]);
    let bytes: Vec<u8> = bytes.take_while(|&byte| byte != 0).collect();
    printable(String::from_utf8_lossy(&bytes).trim())
}

/// Both libraries give 13020 for 13.2.
fn cuda_version(number: i32) -> String {
    format!("{}.{}", number / 1000, number % 1000 / 10)
}
