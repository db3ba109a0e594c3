//! Finds out whose work is on the GPUs, from procfs, the kubelet and the Kubernetes API.
//!
//! Nothing here is waited for by a poll or a scrape: each lookup goes at its own pace, and hands
//! over a `Finding` when it has one.

mod api;
mod cgroup;
mod findings;
mod kubelet;
mod processes;
mod procfs;

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

pub use api::Cluster;
pub use findings::{
    Assignment, ClaimableDevice, Device, Finding, Health, Lookup, Plan, Pod, PodMethod, PodName,
    ProcessFacts, Vantage,
};

use crate::clock;
use crate::gpu::Frame;

/// NVIDIA's DRA driver for GPUs.
const DRA_DRIVER: &str = "gpu.nvidia.com";

/// Receives each finding as it comes.
pub type Sink<'a> = &'a dyn Fn(Finding);

/// Where to look. What is missing here is never looked at.
#[derive(Default)]
pub struct Sources {
    pub procfs: Option<PathBuf>,
    pub kubelet_socket: Option<PathBuf>,
    pub cluster: Option<Cluster>,
    pub kubelet_period: Duration,
    /// How long a request may take.
    pub patience: Duration,
}

#[derive(Default)]
pub struct Lookups {
    sources: Sources,
    listed: processes::Listed,
}

impl Sources {
    pub fn lookups(&self) -> Vec<Lookup> {
        let (kubelet, api) = (self.kubelet_socket.is_some(), self.cluster.is_some());
        [(Lookup::Kubelet, kubelet), (Lookup::Pods, api), (Lookup::ResourceSlices, kubelet && api)]
            .into_iter()
            .filter_map(|(lookup, is_made)| is_made.then_some(lookup))
            .collect()
    }
}

impl Lookups {
    pub fn new(sources: Sources) -> Self {
        Self { sources, listed: processes::Listed::default() }
    }

    pub fn see(&self, frame: &Frame) {
        if self.sources.procfs.is_some() {
            self.listed.see(&frame.event);
        }
    }

    /// Runs until it is dropped.
    pub async fn run(&self, sink: Sink<'_>) -> ! {
        let Sources { procfs, kubelet_socket, cluster, kubelet_period, patience } = &self.sources;
        let processes = async { self.listed.look_up(procfs.clone()?, sink).await };
        let kubelet = async {
            if let Some(socket) = kubelet_socket {
                Box::pin(kubelet::follow(socket, *kubelet_period, *patience, sink)).await
            }
        };
        let api = async {
            if let Some(cluster) = cluster {
                Box::pin(api::follow(cluster, kubelet_socket.is_some(), *patience, sink)).await;
            }
        };
        tokio::join!(processes, kubelet, api);
        std::future::pending().await
    }
}

/// Gives a request `patience`, and says how it went.
async fn timed<T>(
    patience: Duration,
    request: impl Future<Output = Result<T, String>>,
) -> (Option<T>, Health) {
    let start = clock::now();
    let late = |_| Err(format!("no answer within {}", humantime::format_duration(patience)));
    let result = tokio::time::timeout(patience, request).await.unwrap_or_else(late);
    let seconds = ((clock::now() - start) * 1e6).round() / 1e6;
    let health = Health { seconds, error: result.as_ref().err().cloned() };
    (result.ok(), health)
}

/// With its causes, since hyper's own message says little.
fn describe(error: impl Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}
