//! Plain data about GPUs: what can be read, and the frames that carry it. No I/O.

/// Declares an enum whose variants each have one name, used in labels, flags and recordings.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $text)] $variant,)+
        }

        impl $crate::gpu::Named for $name {
            const ALL: &[Self] = &[$(Self::$variant),+];

            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }
    };
}
pub(crate) use named;

/// More than any machine has, so that a garbage count, from a driver or a damaged recording,
/// cannot start a flood of threads or entries.
pub const MOST_GPUS: u32 = 1024;

pub trait Named: Copy + 'static {
    const ALL: &[Self];

    fn name(self) -> &'static str;

    fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|item| item.name() == name)
    }
}

mod collector;
mod field;
mod frame;
mod identity;
mod process;
mod readings;
mod remedy;
mod selection;
mod throttle;
pub mod xid;

pub use collector::{Collector, Collectors};
pub use field::Field;
pub use frame::{
    Activity, CudaDevice, Event, Failure, Frame, Library, Outcome, Poll, Reason, Report, Seconds,
    State,
};
pub use identity::{Capability, Identity, PciAddress};
pub use process::{Process, ProcessNews};
pub use readings::{Reading, Readings};
pub use remedy::{MEASURE_LANES, NONE_SELECTED};
pub use selection::{Selection, Selector};
pub use throttle::Throttle;
