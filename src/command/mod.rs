//! One file for each command.

mod attribution;
mod devices;
mod doctor;
mod healthcheck;
mod measure;
mod record;
mod serve;
mod session;
mod signal;
mod table;

use std::io::{ErrorKind, Write};

use rustix::process::Signal;
use tracing::Level;

use crate::cli::{self, Cli, Command};
use crate::error::Error;
use crate::logging;

pub fn run(Cli { command, options }: Cli) -> Result<(), Error> {
    let usual_level = match command {
        None if !options.once => Level::INFO,
        // Its report says all that the log would.
        Some(Command::Doctor) => Level::ERROR,
        _ => Level::WARN,
    };
    logging::init(options.log_level.unwrap_or(usual_level), options.log_format);
    match command {
        None if options.once => block_on(serve::once(&options)),
        None => block_on(serve::run(&options)),
        Some(Command::Devices(arguments)) => block_on(devices::run(&options, &arguments)),
        Some(Command::Doctor) => block_on(doctor::run(&options)),
        Some(Command::Measure(arguments)) => measure::run(&options, &arguments),
        Some(Command::Record(arguments)) => block_on(record::run(&options, &arguments)),
        Some(Command::Healthcheck(arguments)) => block_on(healthcheck::run(&options, &arguments)),
        Some(Command::Pause(target)) => signal::send(target.pid, Signal::USR1),
        Some(Command::Resume(target)) => signal::send(target.pid, Signal::USR2),
        Some(Command::Completions { shell }) => print(cli::completions::script(shell)),
        Some(Command::Man) => print(cli::manual::page()),
    }
}

/// One thread is enough, since a scrape only copies bytes, and it keeps the memory small.
fn block_on(command: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::failed)?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result
}

/// A reader that has gone, as `head` does, is no failure.
fn print(output: impl AsRef<[u8]>) -> Result<(), Error> {
    let mut stdout = std::io::stdout();
    match stdout.write_all(output.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::Failed(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}
