//! `pause` and `resume`, for an image that has no `kill`.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::error::Error;

pub fn send(pid: Option<i32>, signal: Signal) -> Result<(), Error> {
    let pid = match pid {
        Some(pid) if is_server(pid) => pid,
        Some(pid) => {
            return Err(Error::Failed(format!("process {pid} is not a serving cuda-exporter")));
        }
        None => only_server()?,
    };
    let target = Pid::from_raw(pid).ok_or(Error::failed("not a process id"))?;
    kill_process(target, signal)
        .map_err(|error| Error::Failed(format!("cannot signal process {pid}: {error}")))
}

fn only_server() -> Result<i32, Error> {
    let entries =
        fs::read_dir("/proc").map_err(|error| Error::Failed(format!("/proc: {error}")))?;
    let pids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    match pids.filter(|&pid| is_server(pid)).collect::<Vec<_>>()[..] {
        [pid] => Ok(pid),
        [] => Err(Error::failed("no cuda-exporter is serving in this PID namespace")),
        ref several => {
            Err(Error::Failed(format!("several exporters are serving; name one of {several:?}")))
        }
    }
}

/// These signals end a process that does not handle them. Of the processes with this program's
/// name, only a server does.
fn is_server(pid: i32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let entry = |key: &str| status.lines().find_map(|line| Some(line.strip_prefix(key)?.trim()));
    let handled = entry("SigCgt:").and_then(|mask| u64::from_str_radix(mask, 16).ok());
    let both = 1 << (libc::SIGUSR1 - 1) | 1 << (libc::SIGUSR2 - 1);
    // A downloaded binary often keeps a suffix, such as its version.
    entry("Name:").is_some_and(|name| name.starts_with(env!("CARGO_PKG_NAME")))
        && handled.is_some_and(|handled| handled & both == both)
}
