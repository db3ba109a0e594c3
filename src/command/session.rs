//! From the options to a running source and tracker, for every command that watches the GPUs.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

use super::attribution;
use crate::arch::{self, Table};
use crate::cli::Options;
use crate::error::Error;
use crate::gpu::{Frame, Selection};
use crate::live::Live;
use crate::metrics::{Compat, Scope};
use crate::source::{Children, Driver, Recording, Sink, Source, recording};
use crate::track::{self, Snapshot};
use crate::workload::Lookups;
use crate::{driver, text};

pub struct Session {
    pub live: Arc<Live>,
    pub paused: watch::Sender<bool>,
    source: Source,
    children: Children,
    lookups: Lookups,
    timeout: Duration,
}

impl Session {
    pub fn new(options: &Options) -> Result<Self, Error> {
        let table = table(options)?;
        let children = Children::default();
        let source = source(options, &children)?;
        let settings = track::Settings {
            table,
            selection: Selection(options.gpu.clone()),
            window: options.window.as_secs_f64(),
            timeout: options.timeout.as_secs_f64(),
            replay: matches!(source, Source::Replay(_)),
        };
        let (plan, sources) = attribution::plan(options, settings.replay)?;
        let live = Arc::new(Live::new(settings, plan, children.clone()));
        let (lookups, timeout) = (Lookups::new(sources), options.timeout);
        Ok(Self { live, paused: watch::Sender::new(false), source, children, lookups, timeout })
    }

    /// Follows the GPUs until `work` ends.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.run_into(&|frame| self.live.apply(frame), work).await
    }

    /// As `run`, and shows each frame to `tap` first.
    pub async fn run_tapped<T>(&self, tap: impl Fn(&Frame), work: impl Future<Output = T>) -> T {
        let sink = |frame| {
            tap(&frame);
            self.live.apply(frame);
        };
        self.run_into(&sink, work).await
    }

    async fn run_into<T>(&self, sink: Sink<'_>, work: impl Future<Output = T>) -> T {
        let sink = |frame| {
            self.lookups.see(&frame);
            sink(frame);
        };
        let learn = |finding| self.live.learn(finding);
        let result = tokio::select! {
            never = self.source.run(&sink, self.paused.subscribe()) => never,
            never = self.live.keep_time() => never,
            never = self.lookups.run(&learn) => never,
            result = work => result,
        };
        // A child that outlasts this is stuck in the kernel, and ends when its call does.
        self.children.gone(Duration::from_millis(500)).await;
        result
    }

    /// The snapshot once the first attempts at both libraries, and at naming owners, have ended.
    pub async fn first_look(&self) -> Arc<Snapshot> {
        self.run(async {
            self.live.ready().await;
            let named = async {
                while !self.live.knows_owners() {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
            };
            // Longer than a request may take, so that one that times out is shown as failed.
            let _ = tokio::time::timeout(self.timeout + Duration::from_secs(1), named).await;
            self.live.snapshot()
        })
        .await
    }
}

pub fn scope(options: &Options) -> Scope {
    let node = text::variable("NODE_NAME");
    let host = node.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into());
    let compat = Compat { generations: options.compat.clone(), host };
    Scope { collectors: options.collectors.0, compat }
}

pub fn driver_settings(options: &Options) -> driver::Settings {
    driver::Settings {
        libraries: options.nvml_libraries.clone(),
        procfs: options.procfs.clone(),
        interval: options.interval.as_secs_f64(),
        collectors: attribution::driver_collectors(options),
        avoided: Default::default(),
        selection: Selection(options.gpu.clone()),
    }
}

pub fn table(options: &Options) -> Result<Table, Error> {
    let Some(path) = &options.architectures_file else { return Ok(Table::default()) };
    load("--architectures.file", path, arch::file::SIZE_LIMIT, arch::file::parse)
}

fn source(options: &Options, children: &Children) -> Result<Source, Error> {
    let recording = match (&options.replay, options.demo) {
        (Some(_), true) => return Err(Error::Usage("give --demo or --replay, not both; CUDA_EXPORTER_DEMO and CUDA_EXPORTER_REPLAY count too".into())),
        (Some(path), _) => load("--replay", path, recording::SIZE_LIMIT, Recording::parse)?,
        (None, true) => Recording::parse(recording::DEMO).map_err(Error::Failed)?,
        (None, false) => {
            return Ok(Source::Driver(Driver {
                settings: driver_settings(options),
                timeout: options.timeout.as_secs_f64(),
                cuda_interval: options.cuda_interval.as_secs_f64(),
                children: children.clone(),
            }));
        }
    };
    tracing::warn!("this is a replay of a recording, not this machine's GPUs");
    if let Some(line) = recording.cut_at {
        tracing::warn!(line, "the recording is cut off; playing up to the cut");
    }
    Ok(Source::Replay(recording))
}

fn load<T>(
    flag: &str,
    path: &Path,
    limit: u64,
    parse: fn(&str) -> Result<T, String>,
) -> Result<T, Error> {
    let loaded = text::read_file(path, limit).and_then(|text| parse(&text));
    loaded.map_err(|reason| Error::Usage(format!("{flag} {}: {reason}", path.display())))
}

pub fn listen_for(kind: SignalKind) -> Result<Signal, Error> {
    signal(kind).map_err(|error| Error::Failed(format!("cannot handle signals: {error}")))
}

/// Starts listening at once, and ends at SIGTERM or Ctrl-C.
pub fn stop_request() -> Result<impl Future<Output = ()>, Error> {
    let mut terminate = listen_for(SignalKind::terminate())?;
    let mut interrupt = listen_for(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
