//! How much of the GPU's compute is really used. All of it needs GPM: Hopper or later.

use super::declare::{Subject, metrics};
use crate::gpu::Collector;

pub const GPM: Subject = Subject {
    title: "Achieved compute",
    collector: Some(Collector::Gpm),
    metrics: metrics! {
        cuda_achieved_flops {precision} = AchievedFlops,
            "Pipe activity times the FLOP/s available over the same span. Tensor work counts as its FP16 equivalent.";
        cuda_achieved_flop_total {precision} = AchievedFlop,
            "The integral of cuda_achieved_flops.";
        cuda_graphics_active_ratio = GraphicsActive,
            "Share of time in which any graphics or compute work ran. It is slow to read, so it covers ten polls, or 10 s if that is less.";
        cuda_sm_active_ratio = SmActive,
            "Share of time in which an SM had a warp, averaged over the SMs.";
        cuda_sm_active_seconds_total = SmActiveSeconds,
            "The integral of cuda_sm_active_ratio.";
        cuda_sm_occupancy_ratio = SmOccupancy,
            "Resident warps as a share of the most that fit.";
        cuda_resident_warps = ResidentWarps,
            "Mean number of warps resident on the whole GPU.";
        cuda_pipe_active_ratio {pipe} = PipeActive,
            "Share of cycles in which the tensor, fp64, fp32, fp16 or integer units worked.";
        cuda_dram_active_ratio = DramActive,
            "Share of the memory bandwidth in use.";
    },
};
