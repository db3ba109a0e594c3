//! A Prometheus exporter for NVIDIA GPUs. docs/architecture.md shows how the modules fit.

mod arch;
mod cli;
mod clock;
mod command;
mod cryptography;
mod driver;
mod error;
mod footprint;
mod gpu;
mod live;
mod locks;
mod logging;
mod metrics;
mod source;
mod text;
mod track;
mod web;
mod workload;

use std::io::Write;
use std::process::ExitCode;

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|first| first == driver::child::ARGUMENT) {
        driver::child::run(&arguments.next().unwrap_or_default().to_string_lossy());
    }
    match command::run(cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "error: {}", text::printable(&error.to_string()));
            error.exit_code()
        }
    }
}

/// Property tests run the same cases every time, so that a failure can be repeated.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(10075), failure_persistence: None, ..Config::default() }
}
