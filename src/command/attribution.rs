//! From the options and the pod's variables to the lookups that name a GPU's users.

use std::time::Duration;

use crate::cli::Options;
use crate::error::Error;
use crate::gpu::{Collector, Collectors};
use crate::text::variable;
use crate::workload::{Cluster, Plan, PodMethod, PodName, Sources};

const POLLS_BETWEEN_KUBELET_CALLS: u32 = 5;
const LONGEST_BETWEEN_KUBELET_CALLS: Duration = Duration::from_secs(30);

/// What the worker must read, which can be more than is served.
pub fn driver_collectors(options: &Options) -> Collectors {
    let served = options.collectors.0;
    let needs_list = served.contains(Collector::Workload)
        || options.workload.pod_method == Some(PodMethod::Processes);
    served.iter().chain(needs_list.then_some(Collector::Process)).collect()
}

pub fn plan(options: &Options, is_replay: bool) -> Result<(Plan, Sources), Error> {
    let (pod_method, socket) = (options.workload.pod_method, &options.workload.kubelet_socket);
    let shows_workloads = options.collectors.0.contains(Collector::Workload);
    let own_pod = own_pod();
    let by_kubelet = pod_method == Some(PodMethod::Kubelet);
    if by_kubelet && socket.is_none() {
        return Err(Error::Usage("--gpu.pod=kubelet needs --kubelet.socket".into()));
    }
    if by_kubelet && own_pod.is_none() {
        let message = "--gpu.pod=kubelet needs the variables POD_NAMESPACE and POD_NAME";
        return Err(Error::Usage(message.into()));
    }
    if is_replay {
        if pod_method.is_some() || socket.is_some() {
            tracing::warn!("--gpu.pod and --kubelet.socket do not apply to a recording");
        }
        return Ok(Default::default());
    }
    if socket.is_some() && !shows_workloads && !by_kubelet {
        tracing::warn!(
            "--kubelet.socket is unused without --collector.workload or --gpu.pod=kubelet"
        );
    }

    let reads_procfs = driver_collectors(options).contains(Collector::Process);
    let is_sidecar = pod_method.is_some();
    // A sidecar has its workload's token whether it wants one or not, so NODE_NAME opts it in.
    let account = &options.workload.service_account;
    let sources = Sources {
        procfs: reads_procfs.then(|| options.procfs.clone()),
        kubelet_socket: socket.clone().filter(|_| shows_workloads || by_kubelet),
        cluster: (shows_workloads.then(|| Cluster::of_this_pod(account)).flatten())
            .filter(|cluster| !is_sidecar || cluster.knows_node()),
        kubelet_period: (options.interval * POLLS_BETWEEN_KUBELET_CALLS)
            .min(LONGEST_BETWEEN_KUBELET_CALLS),
        patience: options.timeout,
    };
    let own_pod = own_pod.filter(|_| is_sidecar);
    Ok((
        Plan { reads_procfs, lookups: sources.lookups(), shows_workloads, pod_method, own_pod },
        sources,
    ))
}

fn own_pod() -> Option<PodName> {
    Some(PodName { namespace: variable("POD_NAMESPACE")?, name: variable("POD_NAME")? })
}
