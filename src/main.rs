//! A Prometheus exporter for NVIDIA GPUs.

mod error;
mod text;

fn main() {}
