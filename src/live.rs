//! The tracker as the running program shares it: on the real clock, with its notices logged and
//! its snapshot built at most once for each change.

use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, watch};
use tracing::{error, info, warn};

use crate::clock;
use crate::gpu::{Frame, Named, Seconds, xid};
use crate::locks::lock;
use crate::source::{Children, Usage};
use crate::track::{Notice, Settings, Snapshot, Tracker, Who};
use crate::workload::{Finding, Plan};

/// With no frames, only the exporter's own usage changes.
const OLDEST_SNAPSHOT: Seconds = 5.0;

pub struct Live {
    inner: Mutex<Inner>,
    children: Children,
    ready: watch::Sender<bool>,
    blind: watch::Sender<bool>,
    earlier_deadline: Notify,
}

struct Inner {
    tracker: Tracker,
    snapshot: Option<(Seconds, Arc<Snapshot>)>,
    usage: Usage,
    /// What `keep_time` is sleeping until.
    alarm: Seconds,
}

impl Live {
    pub fn new(settings: Settings, plan: Plan, children: Children) -> Self {
        let tracker = Tracker::new(settings, clock::now()).with_plan(plan);
        Self {
            inner: Mutex::new(Inner {
                tracker,
                snapshot: None,
                usage: Usage::default(),
                alarm: 0.0,
            }),
            children,
            ready: watch::Sender::new(false),
            blind: watch::Sender::new(false),
            earlier_deadline: Notify::new(),
        }
    }

    pub fn apply(&self, frame: Frame) {
        let mut inner = lock(&self.inner);
        inner.tracker.apply(frame, clock::unix_offset());
        inner.snapshot = None;
        self.publish(&mut inner.tracker);
        if inner.tracker.next_deadline().is_some_and(|deadline| deadline < inner.alarm) {
            self.earlier_deadline.notify_one();
        }
    }

    pub fn learn(&self, finding: Finding) {
        let mut inner = lock(&self.inner);
        inner.tracker.learn(clock::now(), finding);
        inner.snapshot = None;
        self.publish(&mut inner.tracker);
    }

    pub fn knows_owners(&self) -> bool {
        lock(&self.inner).tracker.knows_owners()
    }

    fn expire(&self, inner: &mut Inner, now: Seconds) {
        if inner.tracker.expire(now) {
            inner.snapshot = None;
        }
        self.publish(&mut inner.tracker);
    }

    fn publish(&self, tracker: &mut Tracker) {
        tracker.take_notices().into_iter().for_each(log);
        for (flag, value) in [(&self.ready, tracker.is_ready()), (&self.blind, tracker.is_blind())]
        {
            flag.send_if_modified(|held| std::mem::replace(held, value) != value);
        }
    }

    /// Makes stalls and readiness known when they happen, even if nobody scrapes.
    pub async fn keep_time(&self) -> ! {
        loop {
            let alarm = {
                let mut inner = lock(&self.inner);
                self.expire(&mut inner, clock::now());
                inner.alarm = inner.tracker.next_deadline().unwrap_or(f64::INFINITY);
                inner.alarm
            };
            let _ =
                tokio::time::timeout(clock::until(alarm), self.earlier_deadline.notified()).await;
        }
    }

    /// The same allocation until something changes, so that a renderer can cache by address.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        let now = clock::now();
        let inner = &mut *lock(&self.inner);
        self.expire(inner, now);
        inner.snapshot.take_if(|(built, _)| now - *built > OLDEST_SNAPSHOT);
        let build = || {
            inner.usage.refresh(&self.children);
            (now, Arc::new(Snapshot { usage: inner.usage.clone(), ..inner.tracker.snapshot() }))
        };
        Arc::clone(&inner.snapshot.get_or_insert_with(build).1)
    }

    pub fn is_ready(&self) -> bool {
        *self.ready.borrow()
    }

    pub async fn ready(&self) {
        // The sender is `self`, so the wait cannot fail.
        let _ = self.ready.subscribe().wait_for(|&ready| ready).await;
    }

    /// Ends once no GPU has answered for the whole of `span`.
    pub async fn blind_for(&self, span: std::time::Duration) {
        let mut blind = self.blind.subscribe();
        loop {
            let _ = blind.wait_for(|&blind| blind).await;
            if tokio::time::timeout(span, blind.wait_for(|&blind| !blind)).await.is_err() {
                return;
            }
        }
    }
}

fn log(notice: Notice) {
    match notice {
        Notice::LibraryDown(library, failure) => warn!(
            library = library.name(),
            reason = failure.reason.name(),
            error = failure.message,
            remedy = failure.reason.remedy(library),
            "driver library is down"
        ),
        Notice::LibraryBack(library) => info!(library = library.name(), "driver library is back"),
        Notice::GpuFound { gpu: Who { index, uuid }, name } => {
            info!(gpu = index, uuid, name, "found GPU");
        }
        Notice::GpuDown { gpu: Who { index, uuid }, state, message } => error!(
            gpu = index,
            uuid,
            state = state.name(),
            error = message,
            remedy = state.remedy(),
            "GPU is down"
        ),
        Notice::GpuBack(Who { index, uuid }) => info!(gpu = index, uuid, "GPU is back"),
        Notice::ReadFailed { gpu: Who { index, uuid }, read, message } => {
            warn!(gpu = index, uuid, read, error = message, "read is failing");
        }
        Notice::ReadBack { gpu: Who { index, uuid }, read } => {
            info!(gpu = index, uuid, read, "read works again");
        }
        Notice::Xid { gpu: Who { index, uuid }, code } => {
            warn!(
                gpu = index,
                uuid,
                xid = code,
                severity = xid::severity(code).name(),
                "XID event"
            );
        }
        Notice::UnknownArchitecture(capability) => warn!(
            compute_capability = %capability,
            remedy = "Run cuda-exporter measure --row and pass what it prints to \
                      --architectures.file. Until then the core count is NVML's, if it has one.",
            "unknown architecture"
        ),
        Notice::CoresMismatch { gpu: Who { index, uuid }, table, nvml } => warn!(
            gpu = index,
            uuid,
            table,
            nvml,
            remedy = "Run cuda-exporter measure, and correct the row with --architectures.file.",
            "the table and NVML disagree on the core count"
        ),
        Notice::NothingSelected(selector) => warn!(%selector, "--gpu matches no GPU"),
        Notice::LookupFailed { lookup, message } => warn!(
            lookup = lookup.name(),
            error = message,
            remedy = lookup.remedy(),
            "workload lookup is failing"
        ),
        Notice::LookupBack(lookup) => info!(lookup = lookup.name(), "workload lookup works again"),
        Notice::UnknownDevice(id) => warn!(id, "the kubelet names a device that matches no GPU"),
        Notice::PodGpu(uuid) => info!(uuid, "GPU belongs to this pod"),
        Notice::PodUnclear(problem) => warn!(
            reason = problem.name(),
            error = problem.explanation(),
            remedy = problem.remedy(),
            "cannot tell which GPUs are this pod's"
        ),
        Notice::Paused => info!("paused until SIGUSR2"),
        Notice::Resumed => info!("resumed"),
    }
}
