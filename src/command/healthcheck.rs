//! `healthcheck`: probes a running exporter, for an image that has no shell.

use crate::cli::{HealthcheckArgs, Options};
use crate::error::Error;

pub async fn run(_: &Options, _: &HealthcheckArgs) -> Result<(), Error> {
    Err(Error::failed("not built yet"))
}
