//! The server's side of the pipe: starting a child, reading its frames, and ending it.

use std::env;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStdout, Command};
use tokio::sync::watch;

use super::recording::LINE_LIMIT;
use crate::driver::child::{ARGUMENT, Job};
use crate::driver::cuda::HIDING_VARIABLES;
use crate::driver::{Settings, locate};
use crate::gpu::{Event, Failure, Frame, Library, Reason};

/// A child stuck inside the kernel survives SIGKILL. With this many of a kind, no more start.
pub const MOST_OF_A_KIND: usize = 3;

/// The children that have been started and not yet reaped.
#[derive(Clone, Default)]
pub struct Children(Arc<watch::Sender<Vec<(Library, u32)>>>);

impl Children {
    pub fn count(&self, library: Library) -> usize {
        self.0.borrow().iter().filter(|(kind, _)| *kind == library).count()
    }

    pub fn pids(&self) -> Vec<u32> {
        self.0.borrow().iter().map(|&(_, pid)| pid).collect()
    }

    /// Whether they were all gone within `patience`.
    pub async fn gone(&self, patience: Duration) -> bool {
        let mut list = self.0.subscribe();
        tokio::time::timeout(patience, list.wait_for(Vec::is_empty)).await.is_ok()
    }
}

/// Dropping this kills the process.
pub struct Child {
    process: Option<tokio::process::Child>,
    entry: (Library, u32),
    children: Children,
    pipe: BufReader<ChildStdout>,
    line: Vec<u8>,
}

impl Child {
    pub fn start(
        library: Library,
        settings: &Settings,
        children: &Children,
    ) -> Result<Self, Failure> {
        if children.count(library) >= MOST_OF_A_KIND {
            let message = "earlier child processes are stuck in the driver and cannot be killed";
            return Err(Failure::new(Reason::Timeout, message));
        }
        let cannot = |error: &dyn std::error::Error| {
            Failure::new(Reason::Other, format!("cannot start a child process: {error}"))
        };
        let parent = std::process::id().cast_signed();
        let job = Job { library, parent, settings: settings.clone() };

        // This path is the running program even after an upgrade has replaced its file, so the
        // child always speaks the server's own frames.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(env!("CARGO_PKG_NAME")).arg(ARGUMENT);
        command.arg(serde_json::to_string(&job).map_err(|error| cannot(&error))?);
        // What a driver prints would break the log's format.
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        if library == Library::Cuda {
            for variable in HIDING_VARIABLES {
                command.env_remove(variable);
            }
            let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
            command
                .env("LD_LIBRARY_PATH", locate::cuda_loader_path(&settings.libraries, &inherited));
            command.env("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
        }

        let mut process = command.spawn().map_err(|error| cannot(&error))?;
        let (Some(pid), Some(pipe)) = (process.id(), process.stdout.take()) else {
            return Err(Failure::new(Reason::Other, "the child process has no pipe"));
        };
        children.0.send_modify(|list| list.push((library, pid)));
        Ok(Self {
            process: Some(process),
            entry: (library, pid),
            children: children.clone(),
            pipe: BufReader::new(pipe),
            line: Vec::new(),
        })
    }

    /// The next frame, or why there will be no more. Safe to cancel.
    pub async fn next(&mut self) -> Result<Frame, Failure> {
        let room = LINE_LIMIT.saturating_sub(self.line.len()) as u64;
        let read = (&mut self.pipe).take(room).read_until(b'\n', &mut self.line).await;
        if self.line.len() < LINE_LIMIT && (read.is_err() || !self.line.ends_with(b"\n")) {
            return Err(self.death().await);
        }
        let frame = serde_json::from_slice(&self.line);
        self.line.clear();
        match frame {
            Ok(Frame { event: Event::Down { failure, .. }, .. }) => Err(failure),
            Ok(frame) => Ok(frame),
            Err(error) => Err(Failure::new(Reason::Crashed, format!("a garbled frame: {error}"))),
        }
    }

    async fn death(&mut self) -> Failure {
        let status = match &mut self.process {
            Some(process) => {
                tokio::time::timeout(Duration::from_secs(1), process.wait()).await.ok()
            }
            None => None,
        };
        let status = status.and_then(Result::ok).map(|status| format!(" with {status}"));
        Failure::new(Reason::Crashed, format!("the child ended{}", status.unwrap_or_default()))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        // This fails only if the child has already ended.
        let _ = process.start_kill();
        let (children, entry) = (self.children.clone(), self.entry);
        tokio::spawn(async move {
            let _ = process.wait().await;
            children.0.send_modify(|list| list.retain(|&other| other != entry));
        });
    }
}
