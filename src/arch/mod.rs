//! The architecture table, and the core totals and FLOP/s that follow from it. Pure.

mod exceptions;
pub mod file;
mod table;
mod totals;

pub use table::Row;
pub use totals::derive;

use crate::gpu::{Capability, named};

named! {
    /// Where a core count came from.
    Source {
        Table = "table",
        Nvml = "nvml",
        File = "file",
    }
}

named! {
    Precision {
        Fp32 = "fp32",
        Fp64 = "fp64",
        TensorFp16 = "tensor_fp16",
    }
}

impl Precision {
    /// The `pipe` label of the units that do this work.
    pub fn pipe(self) -> &'static str {
        match self {
            Self::Fp32 => "fp32",
            Self::Fp64 => "fp64",
            Self::TensorFp16 => "tensor",
        }
    }
}

/// The built-in rows, with the user's laid over them.
#[derive(Clone, Debug, Default)]
pub struct Table {
    overrides: Vec<file::Override>,
}

impl Table {
    /// The row for one product, empty where nothing is known, and the source of its FP32 lanes.
    pub fn row(&self, capability: Capability, product: &str) -> (Row, Source) {
        let built_in = table::ROWS.iter().find(|(key, _)| *key == capability);
        let mut row = built_in.map(|(_, row)| row.clone()).unwrap_or_default();
        exceptions::apply(capability, product, &mut row);

        let mut source = Source::Table;
        if let Some(user) = self.overrides.iter().find(|user| user.capability() == capability) {
            user.apply(&mut row);
            if user.sets_fp32_lanes() {
                source = Source::File;
            }
        }
        (row, source)
    }
}
