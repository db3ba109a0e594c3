//! Asks the kubelet's pod-resources API which devices each container has.
//!
//! That is one unary gRPC call, so it is made straight on HTTP/2.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http2;
use hyper::{HeaderMap, Request};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::UnixStream;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::{Assignment, DRA_DRIVER, Device, Finding, Lookup, PodName, Sink, describe, timed};

const LIST: &str = "http://localhost/v1.PodResourcesLister/List";
/// Four times gRPC's usual limit, which nodes with many replicas pass.
const LARGEST_REPLY: usize = 16 << 20;
const MOST_ASSIGNMENTS: usize = 16_384;
/// A compression flag, and the message's length.
const PREFIX: usize = 5;

/// The fields that we read of `k8s.io/kubelet/pkg/apis/podresources/v1/api.proto`.
#[derive(Message)]
struct ListResponse {
    #[prost(message, repeated, tag = "1")]
    pods: Vec<PodResources>,
}

#[derive(Message)]
struct PodResources {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(message, repeated, tag = "3")]
    containers: Vec<ContainerResources>,
}

#[derive(Message)]
struct ContainerResources {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    devices: Vec<ContainerDevices>,
    #[prost(message, repeated, tag = "5")]
    claims: Vec<DynamicResource>,
}

#[derive(Message)]
struct ContainerDevices {
    #[prost(string, tag = "1")]
    resource_name: String,
    #[prost(string, repeated, tag = "2")]
    device_ids: Vec<String>,
}

#[derive(Message)]
struct DynamicResource {
    #[prost(message, repeated, tag = "4")]
    resources: Vec<ClaimResource>,
}

#[derive(Message)]
struct ClaimResource {
    #[prost(string, tag = "2")]
    driver_name: String,
    #[prost(string, tag = "3")]
    pool_name: String,
    #[prost(string, tag = "4")]
    device_name: String,
}

pub async fn follow(socket: &Path, period: Duration, patience: Duration, sink: Sink<'_>) -> ! {
    loop {
        let (answer, health) = timed(patience, ask(socket)).await;
        if let Some(assignments) = answer {
            sink(Finding::Assignments(assignments));
        }
        sink(Finding::Health(Lookup::Kubelet, health));
        sleep(period).await;
    }
}

/// Connects afresh each time, because a kubelet that restarts makes a new socket.
async fn ask(socket: &Path) -> Result<Vec<Assignment>, String> {
    let stream = UnixStream::connect(socket).await;
    let stream = stream.map_err(|error| format!("{}: {error}", socket.display()))?;
    let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(describe)?;
    let request = Request::post(LIST)
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(Full::new(Bytes::from_static(&[0; PREFIX])))
        .map_err(describe)?;
    let exchange =
        async { read_reply(sender.send_request(request).await.map_err(describe)?).await };
    let keep_connected = async {
        // The exchange meets the same error, and may still have a whole reply to read.
        let _ = connection.await;
        std::future::pending().await
    };
    let reply = tokio::select! {
        reply = exchange => reply?,
        never = keep_connected => never,
    };
    spawn_blocking(move || decode(&reply)).await.map_err(describe)?
}

async fn read_reply(response: hyper::Response<hyper::body::Incoming>) -> Result<Vec<u8>, String> {
    let (head, mut body) = response.into_parts();
    if !head.status.is_success() {
        return Err(format!("the kubelet answered HTTP {}", head.status));
    }
    // A refusal has its status in the headers, and anything else in the trailers.
    let (mut reply, mut ending) = (Vec::new(), head.headers);
    while let Some(frame) = body.frame().await {
        match frame.map_err(describe)?.into_data() {
            Ok(data) if reply.len() + data.len() > PREFIX + LARGEST_REPLY => {
                return Err(format!("the reply is over the limit of {} MiB", LARGEST_REPLY >> 20));
            }
            Ok(data) => reply.extend_from_slice(&data),
            Err(frame) => ending = frame.into_trailers().unwrap_or_default(),
        }
    }
    check_status(&ending).map(|()| reply)
}

fn check_status(ending: &HeaderMap) -> Result<(), String> {
    let text = |name| ending.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    match text("grpc-status").as_deref() {
        Some("0") => Ok(()),
        Some(code) => {
            let message = text("grpc-message").unwrap_or_default().replace("%20", " ");
            Err(format!("the kubelet answered gRPC status {code}: {message}"))
        }
        None => Err("the reply has no gRPC status".to_owned()),
    }
}

fn decode(reply: &[u8]) -> Result<Vec<Assignment>, String> {
    let message = match reply.split_first_chunk::<PREFIX>() {
        Some((&[0, a, b, c, d], rest))
            if u32::from_be_bytes([a, b, c, d]) as usize == rest.len() =>
        {
            rest
        }
        _ => return Err("the reply is not one whole, uncompressed gRPC message".to_owned()),
    };
    // A set, so that a container's replicas of one device count once.
    let mut assignments = BTreeSet::new();
    for pod in ListResponse::decode(message).map_err(describe)?.pods {
        let name = PodName { namespace: pod.namespace, name: pod.name };
        for container in &pod.containers {
            for device in devices(container) {
                let (pod, container) = (name.clone(), container.name.clone());
                assignments.insert(Assignment { pod, container, device });
                if assignments.len() > MOST_ASSIGNMENTS {
                    return Err(format!("the reply has over {MOST_ASSIGNMENTS} GPU allocations"));
                }
            }
        }
    }
    Ok(assignments.into_iter().collect())
}

fn devices(container: &ContainerResources) -> impl Iterator<Item = Device> {
    let from_plugins = container.devices.iter().flat_map(|devices| {
        let ids = devices.device_ids.iter().filter(|id| is_gpu(&devices.resource_name, id));
        ids.map(|id| Device::Plugin(without_replica(id).to_owned()))
    });
    let claimed = container.claims.iter().flat_map(|claim| &claim.resources);
    from_plugins.chain(claimed.filter(|claimed| claimed.driver_name == DRA_DRIVER).map(|claimed| {
        Device::Claimed { pool: claimed.pool_name.clone(), name: claimed.device_name.clone() }
    }))
}

/// A GPU resource can be renamed, and `nvidia.com/` also has network cards.
fn is_gpu(resource: &str, id: &str) -> bool {
    let is_named_so =
        ["nvidia.com/gpu", "nvidia.com/mig"].iter().any(|name| resource.starts_with(name));
    is_named_so || id.starts_with("GPU-") || id.starts_with("MIG-")
}

/// NVIDIA's plugin numbers the replicas of a shared device with `::3`, and GKE's with `/vgpu3`.
fn without_replica(id: &str) -> &str {
    let split = id.rsplit_once("::").or_else(|| id.rsplit_once("/vgpu"));
    split.filter(|(_, replica)| replica.parse::<u32>().is_ok()).map_or(id, |(device, _)| device)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_reply_that_is_cut_off_or_compressed_is_not_an_empty_list() {
        assert_eq!(decode(&[0; PREFIX]), Ok(Vec::new()));
        for bad in [&[][..], &[0, 0, 0], &[0, 0, 0, 0, 2], &[1, 0, 0, 0, 0], &[0, 0, 0, 0, 1, 0x0A]]
        {
            assert!(decode(bad).is_err(), "{bad:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn noise_assigns_nothing(noise in prop::collection::vec(0..40_u8, 0..60)) {
            let reply = [&[0, 0, 0, 0, noise.len() as u8], &noise[..]].concat();
            prop_assert_eq!(decode(&reply).unwrap_or_default(), Vec::new());
        }
    }
}
