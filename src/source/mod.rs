//! Where frames come from: supervised children, or a recording.

mod backoff;
mod child;
mod cuda;
mod nvml;
pub mod recording;
mod supervisor;
mod usage;

use tokio::sync::watch;

pub use backoff::Backoff;
pub use child::Children;
pub use recording::Recording;
pub use usage::Usage;

use crate::driver::Settings;
use crate::gpu::{Frame, Seconds};

/// Receives each frame as it comes.
pub type Sink<'a> = &'a dyn Fn(Frame);

pub enum Source {
    Driver(Driver),
    Replay(Recording),
}

pub struct Driver {
    pub settings: Settings,
    /// How long a child may take to answer.
    pub timeout: Seconds,
    pub cuda_interval: Seconds,
    pub children: Children,
}

impl Source {
    /// Runs until it is dropped, which kills the children. Children die with the thread that
    /// started them, so this must run on the main thread.
    pub async fn run(&self, sink: Sink<'_>, paused: watch::Receiver<bool>) -> ! {
        match self {
            Self::Driver(driver) => supervisor::run(driver, sink, paused).await,
            Self::Replay(recording) => recording.play(sink).await,
        }
    }
}
