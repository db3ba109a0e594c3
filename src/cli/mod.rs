//! The command line. Each flag is declared once; its variable, the help, the man page, the
//! completions and docs/configuration.md's table all follow from that.

mod collectors;
pub mod completions;
pub mod manual;
#[cfg(test)]
mod reference;
mod values;
mod web;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use collectors::CollectorFlags;
pub use web::{HealthcheckArgs, WebOptions};
use workload::WorkloadOptions;

use crate::gpu::{Named, Selector};
use crate::logging;
use crate::metrics::Generation;

/// A Prometheus exporter for NVIDIA GPUs: CUDA cores, clocks, and the compute used and lost.
///
/// With no command, it serves the metrics over HTTP. Exit status: 0 for success, 1 for failure,
/// 2 for a usage or configuration error.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Subcommand)]
pub enum Command {
    /// List the GPUs with their cores, clocks and limits, fastest first
    Devices(DevicesArgs),
    /// Show what works here, what does not, why, and the remedy
    Doctor,
    /// Measure the FP32 and FP64 lanes in an SM with a short kernel
    Measure(MeasureArgs),
    /// Save what the driver says, for a bug report or for --replay
    Record(RecordArgs),
    /// Exit with status 0 if the exporter that these flags describe answers
    Healthcheck(HealthcheckArgs),
    /// Make a running exporter let go of every device (SIGUSR1)
    Pause(TargetArgs),
    /// Make a paused exporter go on (SIGUSR2)
    Resume(TargetArgs),
    /// Print a completion script for a shell
    Completions {
        /// The shell that will load the script
        shell: clap_complete::Shell,
    },
    /// Print the manual page, in roff
    Man,
}

#[derive(Args)]
pub struct DevicesArgs {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print only the fastest working GPU's UUID, for CUDA_VISIBLE_DEVICES
    #[arg(long, conflicts_with = "json")]
    pub fastest: bool,
}

#[derive(Args)]
pub struct MeasureArgs {
    /// Measure even a GPU that is in use
    #[arg(long)]
    pub force: bool,
    /// Print only the rows for --architectures.file
    #[arg(long)]
    pub row: bool,
}

#[derive(Args)]
pub struct RecordArgs {
    /// The file to write
    pub file: PathBuf,
    /// How long to record; Ctrl-C ends it sooner
    #[arg(long, default_value = "60s", value_parser = values::duration)]
    pub duration: Duration,
    /// Overwrite the file if it exists
    #[arg(long)]
    pub force: bool,
    /// Keep the real UUIDs
    #[arg(long)]
    pub keep_uuids: bool,
}

#[derive(Args)]
pub struct TargetArgs {
    /// The exporter's process; needed only when several are running
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pub pid: Option<i32>,
}

#[derive(Args)]
pub struct Options {
    /// Print one scrape and exit
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub once: bool,
    /// Play a recording in a loop, in place of the driver
    #[arg(long, value_name = "FILE")]
    pub replay: Option<PathBuf>,
    /// Play the built-in recording of a real GPU
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub demo: bool,

    #[command(flatten)]
    pub web: WebOptions,

    /// How often NVML is read; at least 100ms
    #[arg(long = "poll.interval", value_name = "DURATION", default_value = "1s")]
    #[arg(value_parser = values::duration)]
    pub interval: Duration,
    /// How often CUDA's attributes are read; also read at the start and when the GPUs change
    #[arg(long = "poll.cuda-interval", value_name = "DURATION", default_value = "1h")]
    #[arg(value_parser = values::duration)]
    pub cuda_interval: Duration,
    /// The span of the _window_ gauges; a scrape resets nothing
    #[arg(long = "poll.window", value_name = "DURATION", default_value = "60s")]
    #[arg(value_parser = values::duration)]
    pub window: Duration,
    /// A GPU that gives no answer for this long past its poll is down
    #[arg(long = "poll.timeout", value_name = "DURATION", default_value = "10s")]
    #[arg(value_parser = values::duration)]
    pub timeout: Duration,

    /// Only these GPUs: indexes, UUIDs or PCI addresses, comma-separated
    #[arg(long, value_name = "GPUS", default_value = "all", value_delimiter = ',')]
    pub gpu: Vec<Selector>,
    #[command(flatten)]
    pub workload: WorkloadOptions,
    /// Exit with status 1 when the driver, or every GPU, has been down this long
    #[arg(long = "driver.exit-after", value_name = "DURATION", default_value = "never")]
    #[arg(value_parser = values::duration_or_never)]
    pub exit_after: Duration,
    /// NVML's file or folder, in place of the usual search; repeatable. CUDA is sought there first
    #[arg(long = "nvml.library", value_name = "PATH", value_delimiter = ',')]
    pub nvml_libraries: Vec<PathBuf>,
    /// YAML rows that add to or correct the architecture table
    #[arg(long = "architectures.file", value_name = "FILE")]
    pub architectures_file: Option<PathBuf>,
    /// The host's procfs, for naming processes and their owners
    #[arg(long = "path.procfs", value_name = "FOLDER", default_value = "/proc")]
    pub procfs: PathBuf,

    /// Also serve dcgm-exporter's names, up to 4.8 or from 4.9; comma-separated
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    #[arg(value_parser = one_of::<Generation>())]
    pub compat: Vec<Generation>,

    /// The least severe messages to log; info when serving, and warn for a one-off command
    #[arg(long = "log.level", value_name = "LEVEL", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(["debug", "info", "warn", "error"])
        .try_map(|level| level.parse::<tracing::Level>()))]
    pub log_level: Option<tracing::Level>,
    /// The form of log lines
    #[arg(long = "log.format", value_name = "FORMAT", default_value = "logfmt")]
    pub log_format: logging::Format,

    #[command(flatten)]
    pub collectors: CollectorFlags,
}

fn one_of<T: Named + Send + Sync>() -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(T::ALL.iter().map(|choice| choice.name()))
        .try_map(|name| T::from_name(&name).ok_or("no such choice"))
}

/// `poll.interval` is `CUDA_EXPORTER_POLL_INTERVAL`.
fn variable(flag: &str) -> String {
    format!("CUDA_EXPORTER_{}", flag.to_uppercase().replace(['.', '-'], "_"))
}

/// Every option can stand before or after a command, and has a variable.
pub fn definition() -> clap::Command {
    Cli::command().mut_args(|flag| {
        let variable = variable(flag.get_long().unwrap_or_default());
        // Compose files and templates often leave a variable set but empty.
        let is_empty = std::env::var_os(&variable).is_some_and(|value| value.is_empty());
        let flag = flag.global(true).hide_env_values(true);
        if is_empty { flag } else { flag.env(variable) }
    })
}

/// Exits with status 2 on a bad flag, and with 0 after `--help`.
pub fn parse() -> Cli {
    Cli::from_arg_matches(&definition().get_matches()).unwrap_or_else(|error| error.exit())
}
