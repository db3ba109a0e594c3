//! The child's side of the pipe: how one starts, writes frames and ends.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Mutex, OnceLock};

use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};

use super::{Settings, cuda, nvml};
use crate::clock;
use crate::gpu::{Event, Failure, Frame, Library, Reason, Seconds};
use crate::locks::lock;

/// The first argument of a child. The second is a `Job` in JSON.
pub const ARGUMENT: &str = "__driver";

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub library: Library,
    pub parent: i32,
    pub settings: Settings,
}

static PIPE: OnceLock<Mutex<File>> = OnceLock::new();

pub fn run(job: &str) -> ! {
    let Ok(Job { library, parent, settings }) = serde_json::from_str(job) else { exit(2) };
    // A signal from the kernel ends even a child whose every thread is stuck in the driver.
    // The parent may have died before it was asked for.
    if set_parent_process_death_signal(Some(Signal::KILL)).is_err()
        || getppid() != Pid::from_raw(parent.max(0))
        || take_pipe().is_err()
    {
        exit(1);
    }
    // Otherwise `ps` shows "exe". The name differs from the server's so that `pause` and
    // `pkill -x` find only the server.
    let _ = rustix::thread::set_name(match library {
        Library::Nvml => c"cuda-exp-nvml",
        Library::Cuda => c"cuda-exp-cuda",
    });
    ignore_signals_for_the_server();
    std::panic::set_hook(Box::new(move |panic| {
        send(Event::Down { library, failure: Failure::new(Reason::Crashed, panic.to_string()) });
        exit(1);
    }));

    let result = match library {
        Library::Nvml => nvml::work(settings).map(|never| match never {}),
        Library::Cuda => cuda::probe(&settings),
    };
    send(result.unwrap_or_else(|failure| Event::Down { library, failure }));
    exit(0)
}

/// Moves the pipe off standard output, where a driver library may print.
fn take_pipe() -> std::io::Result<()> {
    let pipe = rustix::io::fcntl_dupfd_cloexec(std::io::stdout(), 3)?;
    rustix::stdio::dup2_stdout(std::io::stderr())?;
    PIPE.get_or_init(|| Mutex::new(File::from(pipe)));
    Ok(())
}

/// A terminal or `systemctl kill` signals the whole group. The server decides what follows.
fn ignore_signals_for_the_server() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2] {
        // SAFETY: SIG_IGN installs no handler, so no code runs in signal context.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

pub(super) fn send(event: Event) {
    send_at(clock::now(), event);
}

pub(super) fn send_at(at: Seconds, event: Event) {
    let (Some(pipe), Some(line)) = (PIPE.get(), encode(&Frame { at, event })) else { exit(1) };
    if lock(pipe).write_all(&line).is_err() {
        exit(1);
    }
}

/// The pipe's descriptor and a frame's line, for a caller that cannot use `send` when it is time.
pub(super) fn prepare(event: Event) -> Option<(RawFd, Vec<u8>)> {
    let pipe = lock(PIPE.get()?).as_raw_fd();
    Some((pipe, encode(&Frame { at: clock::now(), event })?))
}

fn encode(frame: &Frame) -> Option<Vec<u8>> {
    let mut line = serde_json::to_vec(frame).ok()?;
    line.push(b'\n');
    Some(line)
}

/// Skips the libraries' exit handlers, which can block on a sick GPU.
fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions, and frames are written unbuffered.
    unsafe { libc::_exit(status) }
}
