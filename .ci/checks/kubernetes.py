"""Dry-runs the chart and the sidecars on a real API server, and rehearses their containers."""

import base64
import json
import ssl
import subprocess
import tempfile
import textwrap
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.request import Request

import operator_kinds
import rehearsal
from harness import ROOT, fetch, wait_for
from kube import Cluster, Refused, cluster, write_certificates
from kubernetes_cases import ACCESS, LOGIN, MISTAKES, ON, PRIVILEGED, RESTRICTED, Values

CHART = ROOT / "deploy/helm/cuda-exporter"
SIDECARS = ROOT / "deploy/sidecar"
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]


def helm(*arguments: str, stdin: str = "") -> str:
    command = ["helm", *arguments]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise Refused(result.stdout + result.stderr)
    return result.stdout


def render(values: Values, namespace: str = "restricted", chart: Path = CHART) -> str:
    options = [f"--namespace={namespace}", "--values=-"]
    return helm("template", "gpus", str(chart), *options, stdin=json.dumps(values))


def dry_run(server: Cluster, manifest: str, *options: str) -> list[Any]:
    """The objects as the server would store them. Pod Security only warns about a template."""
    strict = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
    output = server.kubectl("apply", *strict, *options, "-o=json", "--filename=-", stdin=manifest)
    result = json.loads(output)
    return list(result.get("items", [result]))


def refusal(attempt: Callable[..., object], *arguments: object) -> str:
    try:
        attempt(*arguments)
    except Refused as error:
        return str(error)
    raise AssertionError(f"this was accepted: {arguments}")


def only(objects: list[Any], kind: str) -> Any:
    (found,) = (item for item in objects if item["kind"] == kind)
    return found


def pod_of(objects: list[Any]) -> Any:
    return only(objects, "DaemonSet")["spec"]["template"]["spec"]


def options(schema: Any, named: Any) -> Iterator[tuple[str, ...]]:
    if "$ref" in schema:
        schema = named[schema["$ref"].rpartition("/")[2]]
    if "properties" not in schema:
        yield ()
    for name, field in schema.get("properties", {}).items():
        yield from ((name, *path) for path in options(field, named))


def is_set(values: Any, path: tuple[str, ...]) -> bool:
    return not path or (path[0] in values and is_set(values[path[0]], path[1:]))


def check_every_option_has_a_case() -> None:
    schema = json.loads((CHART / "values.schema.json").read_text())
    cases = [*RESTRICTED.values(), *(values for values, _ in PRIVILEGED.values())]
    for path in set(options(schema, schema["definitions"])) - {("global",), ("enabled",)}:
        assert any(is_set(values, path) for values in cases), f"no case sets {'.'.join(path)}"


def check_monitor_finds(monitor: Any, target: Any, ports: list[Any]) -> None:
    spec = monitor["spec"]
    (endpoint,) = spec.get("endpoints") or spec["podMetricsEndpoints"]
    assert spec["selector"]["matchLabels"].items() <= target["metadata"]["labels"].items()
    assert endpoint["port"] in {port["name"] for port in ports}
    sources = {rule["targetLabel"]: rule.get("sourceLabels") for rule in endpoint["relabelings"]}
    assert sources["instance"] == sources["node"] == ["__meta_kubernetes_pod_node_name"]


def scrape(address: str, certificates: Path, credentials: set[str]) -> str:
    """Offers only the credentials that are named: tls, certificate and password."""
    context = ssl.create_default_context(cafile=certificates / "ca.crt")
    # The test authority lacks extensions that newer Pythons ask for.
    context.verify_flags = ssl.VERIFY_DEFAULT
    if "certificate" in credentials:
        context.load_cert_chain(certificates / "server.crt", certificates / "server.key")
    request = Request(f"{'https' if 'tls' in credentials else 'http'}://{address}/metrics")
    if "password" in credentials:
        request.add_header("Authorization", f"Basic {base64.b64encode(LOGIN.encode()).decode()}")
    return rehearsal.read(request, context)


def check_scrapes(values: Values, address: str, certificates: Path) -> None:
    asked_for = {
        "tls": "tls" in values,
        "certificate": values.get("tls", {}).get("requireClientCertificate"),
        "password": "basicAuthUsers" in values,
    }
    needed = {credential for credential, is_asked_for in asked_for.items() if is_asked_for}
    metric = "DCGM_FI_DEV_SM_CLOCK{" if "compat" in values else "cuda_cores{"
    wait_for(metric, lambda: metric in scrape(address, certificates, needed))
    for credential in needed:
        with suppress(OSError, HTTPException):
            scrape(address, certificates, needed - {credential})
            raise AssertionError(f"the metrics can be read with no {credential}: {values}")


def check_release(name: str, values: Values, objects: list[Any], certificates: Path) -> None:
    template = only(objects, "DaemonSet")["spec"]["template"]
    (container,) = template["spec"]["containers"]
    assert {"NODE_NAME", "NVIDIA_VISIBLE_DEVICES"} <= {entry["name"] for entry in container["env"]}
    assert template["spec"]["automountServiceAccountToken"] == ("workloads" in values)
    if "serviceMonitor" in values:
        service = only(objects, "Service")
        check_monitor_finds(only(objects, "ServiceMonitor"), service, service["spec"]["ports"])
    if "podMonitor" in values:
        check_monitor_finds(only(objects, "PodMonitor"), template, container["ports"])

    files = {"tls.crt": "server.crt", "tls.key": "server.key", "ca.crt": "ca.crt"}
    certificate = {key: (certificates / file).read_text() for key, file in files.items()}
    secrets = {"certificate": certificate, **rehearsal.secret_files(objects)}
    with rehearsal.started_in(template["spec"], container, secrets) as exporter:
        check_scrapes(values, exporter.address, certificates)
    print(f"chart: {name}")


def check_options(server: Cluster, folder: Path) -> None:
    write_certificates(folder)
    for name, values in RESTRICTED.items():
        check_release(name, values, dry_run(server, render(values)), folder)
    for name, (values, expected) in PRIVILEGED.items():
        complaint = refusal(dry_run, server, render(values))
        assert {access for access in ACCESS if access in complaint} == expected, complaint
        check_release(name, values, dry_run(server, render(values, "privileged")), folder)
    for values, cause in MISTAKES:
        assert cause in refusal(render, values), values


def check_misspelt_fields_are_caught(server: Cluster) -> None:
    manifest = render({"serviceMonitor": ON})
    for field in ("readOnlyRootFilesystem", "honorLabels"):
        complaint = refusal(dry_run, server, manifest.replace(field, f"{field}x"))
        assert "unknown field" in complaint and f"{field}x" in complaint, complaint


def check_installed_permissions(server: Cluster) -> None:
    def may(verb: str, resource: str) -> bool:
        account = "--as=system:serviceaccount:installed:gpus-cuda-exporter"
        try:
            return bool(server.kubectl("auth", "can-i", verb, resource, "-A", account))
        except Refused:
            return False

    install = ["upgrade", "--install", "gpus", str(CHART), f"--kubeconfig={server.kubeconfig}"]
    install += ["--namespace=installed", "--create-namespace"]
    helm(*install)
    assert not may("list", "pods")
    helm(*install, "--set=workloads.allocation.enabled=true")
    wait_for("the role", lambda: may("watch", "pods") and may("watch", "resourceslices"))
    assert may("list", "pods") and may("list", "resourceslices")
    assert not may("get", "pods") and not may("list", "secrets") and not may("delete", "pods")


def check_archive_has_the_one_copy(server: Cluster, folder: Path) -> None:
    helm("package", str(CHART), f"--destination={folder}")
    (archive,) = folder.glob("cuda-exporter-*.tgz")
    objects = dry_run(server, render({"dashboards": ON, "prometheusRule": ON}, chart=archive))
    assert pod_of(objects)["containers"][0]["image"] == f"cuda-exporter:{VERSION}"

    maps = [item["data"] for item in objects if item["kind"] == "ConfigMap"]
    originals = sorted((ROOT / "dashboards").glob("*.json"))
    assert maps == [{f"cuda-exporter-{file.name}": file.read_text()} for file in originals]

    rules = (ROOT / "deploy/alerts/rules.yaml").read_text()
    head = "apiVersion: monitoring.coreos.com/v1\nkind: PrometheusRule\nmetadata: {name: a}\n"
    (original,) = dry_run(server, f"{head}spec:\n{textwrap.indent(rules, '  ')}")
    assert only(objects, "PrometheusRule")["spec"] == original["spec"]
    fewer = render(RESTRICTED["rules"])
    assert fewer.count("- alert: ") == rules.count("- alert: ") - 1
    assert "alert: CudaDriverDown\n" not in fewer


def check_sidecars(server: Cluster) -> None:
    levels = {
        "dra.yaml": "restricted",
        "device-plugin-processes.yaml": "restricted",
        "device-plugin-kubelet.yaml": "privileged",
    }
    assert {file.name for file in SIDECARS.iterdir()} == {*levels, "pod-monitor.yaml"}
    (monitor,) = dry_run(server, (SIDECARS / "pod-monitor.yaml").read_text())
    for name, level in levels.items():
        objects = dry_run(server, (SIDECARS / name).read_text(), f"--namespace={level}")
        template = only(objects, "Job")["spec"]["template"]
        (sidecar,) = template["spec"]["initContainers"]
        (workload,) = template["spec"]["containers"]
        assert sidecar["image"] == f"cuda-exporter:{VERSION}"
        assert sidecar["restartPolicy"] == "Always"
        assert not {"readinessProbe", "startupProbe"} & sidecar.keys()
        assert "nvidia.com/gpu" not in sidecar["resources"]["limits"]
        assert sidecar["resources"].get("claims") == workload["resources"].get("claims")
        check_monitor_finds(monitor, template, sidecar["ports"])

        with rehearsal.started_in(template["spec"], sidecar, {}) as exporter:
            wait_for("readiness", partial(fetch, f"http://{exporter.address}/-/ready"))
            # No process or kubelet says that the fake GPU is this pod's. Under DRA, seeing it does.
            metrics = fetch(f"http://{exporter.address}/metrics")
            assert ("cuda_gpu_info{" in metrics) == (name == "dra.yaml"), name
            assert ("cuda_pod_selection_failure_info{" in metrics) == (name != "dra.yaml"), name
        print(f"sidecar: {name}")


def main() -> None:
    helm("lint", "--strict", str(CHART))
    check_every_option_has_a_case()
    with cluster() as server, tempfile.TemporaryDirectory() as folder:
        for level in ("restricted", "privileged"):
            labels = {f"pod-security.kubernetes.io/{mode}": level for mode in ("enforce", "warn")}
            server.create_namespace(level, labels)
        server.apply(*map(operator_kinds.definition, operator_kinds.KINDS))
        server.kubectl("wait", "--for=condition=Established", "crd", "--all", "--timeout=120s")

        check_misspelt_fields_are_caught(server)
        check_archive_has_the_one_copy(server, Path(folder))
        check_installed_permissions(server)
        check_options(server, Path(folder))
        check_sidecars(server)


if __name__ == "__main__":
    main()
