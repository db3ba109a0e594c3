//! What NVML says of the processes on a GPU. Recordings store this, so it holds numbers and never
//! a name: whose a process is, is looked up apart from the frames.

use serde::{Deserialize, Serialize};

use super::Seconds;

/// More than the driver uses by itself, and less than the smallest CUDA context on a current GPU.
/// It shows a process that the driver does not list, as one in another PID namespace.
pub const MIN_PROCESS_BYTES: f64 = 200.0 * 1_048_576.0;

/// As the kernel cuts its name.
pub const MPS_SERVER: &str = "nvidia-cuda-mps";
/// These can have a CUDA context of their own.
pub const DISPLAY_SERVERS: [&str; 6] =
    ["Xorg", "Xwayland", "gnome-shell", "kwin_wayland", "kwin_x11", "cosmic-comp"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessUpdate {
    /// The compute, graphics and MPS lists, with each process once for each slice that it uses.
    Listed(Vec<Process>),
    /// No list could be read.
    Unlisted,
    /// For each PID that worked, the percentage of the `seconds` since the previous such update, or of
    /// its life if that is shorter. The first of a series covers no time.
    #[serde(rename = "timed")]
    Utilization { seconds: Seconds, percents: Vec<(u32, u32)> },
    /// The driver will not say how busy each process is.
    #[serde(rename = "untimed")]
    NoUtilization,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mig_uuid: Option<String>,
    /// A client of MPS, whose work the driver may put down to the MPS server.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub mps: bool,
    /// It is only in the graphics list, and so has no CUDA context.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub graphics_only: bool,
}
