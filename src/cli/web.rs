//! The flags of the HTTP server, and of the command that probes it.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::BoolishValueParser;

use super::values;
use crate::web::ListenAddress;

#[derive(Args)]
pub struct WebOptions {
    /// Where to listen: :port, host:port or [::1]:port; repeatable
    #[arg(long = "web.listen-address", value_name = "ADDRESS", default_value = ":10075")]
    #[arg(value_delimiter = ',')]
    pub listen_addresses: Vec<ListenAddress>,
    /// Listen on the sockets that systemd passes, in place of --web.listen-address
    #[arg(long = "web.systemd-socket", value_parser = BoolishValueParser::new())]
    pub systemd_socket: bool,
    /// The path of the metrics
    #[arg(long = "web.telemetry-path", value_name = "PATH", default_value = "/metrics")]
    #[arg(value_parser = values::telemetry_path)]
    pub telemetry_path: String,
    /// TLS, passwords and headers, in the format of Prometheus's exporter-toolkit
    #[arg(long = "web.config.file", value_name = "FILE")]
    pub config_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct HealthcheckArgs {
    /// Ask /-/ready in place of /-/healthy
    #[arg(long)]
    pub ready: bool,
    /// How long to wait for an answer
    #[arg(id = "answer_timeout", long = "timeout", value_name = "DURATION", default_value = "5s")]
    #[arg(value_parser = values::duration)]
    pub timeout: Duration,
}
