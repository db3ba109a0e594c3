//! The flags that tie GPUs to pods.

use std::path::PathBuf;

use clap::Args;

use crate::workload::PodMethod;

#[derive(Args)]
pub struct WorkloadOptions {
    /// For a sidecar, only its pod's GPUs: those that a process in its PID namespace has used, or
    /// those that the kubelet has given to $POD_NAMESPACE/$POD_NAME
    #[arg(long = "gpu.pod", value_name = "METHOD")]
    #[arg(value_parser = super::one_of::<PodMethod>())]
    pub pod_method: Option<PodMethod>,
    /// The kubelet's pod-resources socket, usually /var/lib/kubelet/pod-resources/kubelet.sock
    #[arg(long = "kubelet.socket", value_name = "PATH")]
    pub kubelet_socket: Option<PathBuf>,
    /// The service account's token and ca.crt, with which the workload collector names pods
    #[arg(long = "kubernetes.service-account", value_name = "FOLDER")]
    #[arg(default_value = "/var/run/secrets/kubernetes.io/serviceaccount")]
    pub service_account: PathBuf,
}
