"""The pod watch and the DRA lookup against a real API server, with a token that RBAC limits, and
the queries of docs/workloads.md against a real Prometheus.

No kubelet can run here. Its service is played by gRPC's own server, with the message types that
the real kubelet binary was compiled with.
"""

import importlib
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import ROOT, Exporter, exporter, fetch, prometheus, scrape_job, wait_for
from kube import Cluster, cluster

NODE = "node-1"
DRIVER = "gpu.nvidia.com"
GIB = 1 << 30
UUIDS = [f"GPU-{position:08x}-aaaa-bbbb-cccc-dddddddddddd" for position in range(2)]
CONTAINER_ID = "c0" * 32

Json = dict[str, Any]


def kubelet_reply_type() -> Any:
    """Go embeds each .proto file in the binary, as a serialised FileDescriptorProto."""
    binary = Path(shutil.which("kubelet") or "kubelet").read_bytes()
    middle = binary.index(b'\x12\x02v1"\x1d\n\x1bAllocatableResourcesRequest')
    end = binary.index(b"b\x06proto3", middle) + len(b"b\x06proto3")
    pool = importlib.import_module("google.protobuf.descriptor_pool").DescriptorPool()
    pool.AddSerializedFile(b"\n\x09api.proto" + binary[middle:end])
    reply = pool.FindMessageTypeByName("v1.ListPodResourcesResponse")
    return importlib.import_module("google.protobuf.message_factory").GetMessageClass(reply)


@contextmanager
def kubelet(socket: Path, pods: Sequence[Json]) -> Iterator[None]:
    grpc = importlib.import_module("grpc")
    reply = kubelet_reply_type()(pod_resources=pods).SerializeToString()
    methods = {"List": grpc.unary_unary_rpc_method_handler(lambda _request, _context: reply)}
    service = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
    server = grpc.server(ThreadPoolExecutor(1), handlers=[service])
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    try:
        yield
    finally:
        server.stop(None).wait()


def pod_resources(name: str, **devices: Any) -> Json:
    return {"name": name, "namespace": "ml", "containers": [{"name": "main", **devices}]}


def claim(device: str) -> list[Json]:
    resource = {"driver_name": DRIVER, "pool_name": NODE, "device_name": device}
    return [{"claim_name": "gpu", "claim_namespace": "ml", "claim_resources": [resource]}]


def resource_slice(name: str, node: str, generation: int, gpu_0: str) -> Json:
    devices = [
        {"name": "gpu-0", "attributes": {"uuid": {"string": gpu_0}, "index": {"int": 0}}},
        {"name": "gpu-1", "attributes": {"type": {"string": "gpu"}}},
    ]
    pool = {"name": NODE, "generation": generation, "resourceSliceCount": 1}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": name},
        "spec": {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices},
    }


def grant(api: Cluster, account: str, resources: Mapping[str, str]) -> None:
    """Makes a service account that may list and watch `resources`, by their API groups."""
    rbac = "rbac.authorization.k8s.io"
    verbs = ["list", "watch"]
    rules = [{"apiGroups": [g], "resources": [r], "verbs": verbs} for r, g in resources.items()]
    subject = {"name": account, "namespace": "monitoring"}
    named = {"apiVersion": f"{rbac}/v1", "metadata": {"name": account}}
    api.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": subject},
        {**named, "kind": "ClusterRole", "rules": rules},
        {
            **named,
            "kind": "ClusterRoleBinding",
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": account},
            "subjects": [{"kind": "ServiceAccount", **subject}],
        },
    )


def create_pod(api: Cluster, name: str, node: str) -> str:
    spec = {"nodeName": node, "containers": [{"name": "main", "image": "trainer"}]}
    metadata = {"name": name, "namespace": "ml"}
    api.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    return api.kubectl("get", "pod", name, "--namespace=ml", "--output=jsonpath={.metadata.uid}")


def report_container(api: Cluster, pod: str) -> None:
    """As the kubelet does once the container has started."""
    status = f'{{"name": "main", "containerID": "containerd://{CONTAINER_ID}"}}'
    patch = f'--patch={{"status": {{"containerStatuses": [{status}]}}}}'
    api.kubectl("patch", "pod", pod, "--namespace=ml", "--subresource=status", patch)


def add_process(procfs: Path, pid: int, cgroup: str) -> None:
    (procfs / f"{pid}/fd").mkdir(parents=True)
    (procfs / f"{pid}/fd/9").symlink_to("/dev/nvidiactl")
    (procfs / f"{pid}/cgroup").write_text(f"0::{cgroup}\n")
    (procfs / f"{pid}/status").write_text(f"Name:\tpython\nTgid:\t{pid}\nUid:\t1000\n")


def scenario(*pids: int) -> Json:
    processes = [{"pid": pid, "memory": GIB, "sm": 40} for pid in pids]
    return {"gpus": [{"utilization": 80, "processes": processes}, {}]}


def series(server: Exporter, name: str, **labels: str) -> list[float]:
    """The values of the series with these labels. An empty one must be absent."""
    text = fetch(f"http://{server.address}/metrics")
    values = []
    for pairs, value in re.findall(rf"^{name}(\{{.*\}})? (\S+)$", text, re.MULTILINE):
        found = dict(re.findall(r'(\w+)="([^"]*)"', pairs))
        if all(found.get(label, "") == wanted for label, wanted in labels.items()):
            values.append(float(value))
    return values


def expect(server: Exporter, values: Sequence[float], name: str, **labels: str) -> None:
    wait_for(f"{name}{labels} to be {values}", lambda: series(server, name, **labels) == values)


def check_claims(api: Cluster, server: Exporter, token: Path) -> None:
    expect(server, [1], "cuda_workload_lookup_up", lookup="pods")
    expect(server, [0], "cuda_workload_lookup_up", lookup="resource_slices")
    expect(server, [1], "cuda_allocation_info", workload_pod="trainer", uuid=UUIDS[0])
    expect(server, [2], "cuda_allocation_unknown_devices")
    print("a token that may not read ResourceSlices resolves no claim")

    token.write_text(api.token("monitoring", "exporter"))
    expect(server, [1], "cuda_workload_lookup_up", lookup="resource_slices")
    expect(server, [1], "cuda_allocation_info", workload_pod="claimer", uuid=UUIDS[0])
    print("a replaced token is picked up, and another node's slice is not read")

    api.apply(resource_slice("regenerated", NODE, 2, UUIDS[1]))
    expect(server, [1], "cuda_allocation_info", workload_pod="claimer", uuid=UUIDS[1])
    expect(server, [1], "cuda_allocation_info", workload_pod="claimer")
    expect(server, [1], "cuda_allocation_unknown_devices")
    print("the watch follows a new generation; the device with no UUID stays unknown")

    api.kubectl("delete", "resourceslices", "ours", "regenerated")
    expect(server, [], "cuda_allocation_info", workload_pod="claimer")
    expect(server, [2], "cuda_allocation_unknown_devices")
    api.apply(resource_slice("republished", NODE, 1, UUIDS[1]))
    expect(server, [1], "cuda_allocation_info", workload_pod="claimer", uuid=UUIDS[1])
    print("a claim is forgotten with its slices, and comes back with them")


def check_pods(api: Cluster, server: Exporter, procfs: Path) -> None:
    memory = "cuda_workload_memory_used_bytes"
    add_process(procfs, 11, f"/kubepods/pod{create_pod(api, 'elsewhere', 'node-2')}/{'e0' * 32}")
    add_process(procfs, 10, f"/kubepods/pod{create_pod(api, 'trainer', NODE)}/{CONTAINER_ID}")
    server.set_scenario(scenario(10, 11, 12))
    expect(server, [GIB], memory, workload_pod="early")
    print("the list names a pod that was there before the exporter")

    named = {"workload_namespace": "ml", "workload_pod": "trainer"}
    expect(server, [GIB], memory, **named, workload_container="")
    report_container(api, "trainer")
    expect(server, [GIB], memory, **named, workload_container="main")
    expect(server, [GIB], memory, workload_pod="", workload_container="e0" * 6)
    print("the watch names this node's pod and then its container, and no other node's")


def check_queries(server: Exporter) -> None:
    page = (ROOT / "docs/workloads.md").read_text()
    queries = re.findall(r"^```promql\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert queries, "docs/workloads.md has no queries"
    target = {"targets": [server.address], "labels": {"namespace": "monitoring", "pod": "exporter"}}
    for honor_labels in (True, False):
        job = scrape_job("gpu", honor_labels=honor_labels, static_configs=[target])
        with prometheus([job]) as store:
            for query in queries:
                # The claimer's GPU is the idle one.
                pod = "claimer" if "idle" in query else "trainer"

                def finds_the_pod(query: str = query, pod: str = pod) -> bool:
                    rows = store.query(query)
                    found = [row for row, value in rows if value > 0 and "workload_pod" in row]
                    owners = [(row["workload_namespace"], row["workload_pod"]) for row in found]
                    return ("ml", pod) in owners

                wait_for(f"{pod} in: {query}", finds_the_pod)
        print(f"{len(queries)} queries find the workload with honor_labels: {honor_labels}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name, cluster() as api:
        folder = Path(name)
        api.create_namespace("ml")
        api.create_namespace("monitoring")
        grant(api, "pods-only", {"pods": ""})
        grant(api, "exporter", {"pods": "", "resourceslices": "resource.k8s.io"})
        api.apply(
            resource_slice("ours", NODE, 1, UUIDS[0]),
            resource_slice("theirs", "node-2", 9, "GPU-of-another-node"),
        )
        add_process(folder / "proc", 12, f"/kubepods/pod{create_pod(api, 'early', NODE)}")
        shutil.copy(api.ca_file, folder / "ca.crt")
        (folder / "token").write_text(api.token("monitoring", "pods-only"))

        replica = {"resource_name": "nvidia.com/gpu", "device_ids": [f"{UUIDS[0]}::1"]}
        pods = [
            pod_resources("trainer", devices=[replica], cpu_ids=[1, 2]),
            pod_resources("claimer", dynamic_resources=claim("gpu-0")),
            pod_resources("unresolved", dynamic_resources=claim("gpu-1")),
        ]
        host, _, port = api.address.rpartition(":")
        env = {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port, "NODE_NAME": NODE}
        flags = [
            "--collector.workload",
            "--poll.interval=200ms",
            f"--kubelet.socket={folder / 'kubelet.sock'}",
            f"--kubernetes.service-account={folder}",
            f"--path.procfs={folder / 'proc'}",
        ]
        with (
            kubelet(folder / "kubelet.sock", pods),
            exporter(scenario(), *flags, env=env) as server,
        ):
            check_claims(api, server, folder / "token")
            check_pods(api, server, folder / "proc")
            check_queries(server)


if __name__ == "__main__":
    main()
