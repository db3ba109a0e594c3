"""Writes the cases below as a `promtool test rules` file, and runs it.

Each case is a healthy GPU on a host of its own, with some series changed for a while. All the
firing alerts are compared each minute, so a case also fails on one that it did not ask for. Each
fault is played twice more, by a replay and by a paused exporter, which must stay quiet.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
RULES = ROOT / "deploy/alerts/rules.yaml"
# In minutes. A fault lasts from START until STOP, and by END every alert has resolved.
START, STOP, END = 10, 85, 105

# A `_total` is given as its rise each second, unless it is a count of events. None is no series.
Values = Mapping[str, float | None]
EVENT_COUNTS = ("cuda_ecc_errors_total",)
HOST_SERIES = ("up", "cuda_exporter_", "cuda_driver_", "cuda_gpus", "cuda_pod_")

NVML, CUDA = 'cuda_driver_up{library="nvml"}', 'cuda_driver_up{library="cuda"}'
BUSY, CLOCK, WATTS = "cuda_busy_seconds_total", "cuda_sm_cycles_total", "cuda_energy_joules_total"
INFO = 'cuda_gpu_info{name="H100", architecture="Hopper", compute_capability="9.0"}'
POD = 'cuda_allocation_info{workload_namespace="ml", workload_pod="train-0"}'
LINK = 'cuda_nvlink_up{link="0"}'


def labelled(metric: str, **labels: str) -> str:
    return metric + "{" + ", ".join(f'{name}="{value}"' for name, value in labels.items()) + "}"


def state(name: str) -> Values:
    states = ("ok", "lost", "stalled", "failed")
    return {labelled("cuda_gpu_state", state=each): float(each == name) for each in states}


def throttled(reason: str, active: float, lost: float) -> Values:
    return {
        labelled("cuda_throttle_seconds_total", reason=reason): active,
        labelled("cuda_throttle_lost_seconds_total", reason=reason): lost,
    }


def xid(code: int, severity: str) -> Values:
    """One event, with no series before it."""
    metric = labelled("cuda_xid_last_timestamp_seconds", xid=str(code), severity=severity)
    return {metric: START * 60}


def link_errors(kind: str) -> str:
    return labelled("cuda_nvlink_errors_total", link="0", kind=kind)


def no_nvml(reason: str) -> Values:
    return {NVML: 0, labelled("cuda_driver_failure_info", library="nvml", reason=reason): 1}


def mig_slice(instance: str, active: float) -> Values:
    uuid = f"MIG-{instance}"
    return {
        labelled("cuda_mig_info", mig_uuid=uuid, gpu_instance=instance): 1,
        labelled("cuda_mig_graphics_active_ratio", gpu_instance=instance): active,
        labelled("cuda_workload_memory_used_bytes", mig_uuid=uuid, slurm_job=f"4{instance}"): 1,
    }


HEALTHY: Values = {
    **{"up": 1, "cuda_exporter_replay": 0, "cuda_exporter_paused": 0, NVML: 1, CUDA: 1},
    **{"cuda_gpus": 8, INFO: 1, "cuda_cores_mismatch": 0, "cuda_vgpu_licensed": 1, **state("ok")},
    **{BUSY: 1, CLOCK: 1980e6, WATTS: 400, "cuda_power_limit_watts": 700},
    **{"cuda_pcie_lanes": 16, "cuda_pcie_max_lanes": 16},
    **{"cuda_pcie_generation": 5, "cuda_pcie_max_generation": 5},
    **{"cuda_row_remap_pending": 0, "cuda_row_remap_failed": 0, "cuda_page_retirement_pending": 0},
    'cuda_ecc_errors_total{kind="uncorrectable"}': 0,
    'cuda_recovery_action{action="none"}': 1,
    'cuda_fabric_state{state="failed"}': 0,
    LINK: 1,
    # No bridge.
    'cuda_nvlink_up{link="1"}': 0,
}
GONE: Values = {**dict.fromkeys(HEALTHY), "up": 0}
IDLE: Values = {BUSY: 0, CLOCK: 345e6, WATTS: 70, "cuda_pcie_generation": 1, "cuda_pcie_lanes": 8}
# What an H100 did under a bf16 matrix product.
CAPPED: Values = {CLOCK: 1320e6, WATTS: 698, **throttled("power_cap", 1, 0.33)}


@dataclass
class Case:
    host: str
    change: Values
    # Each alert that must fire, with the minutes after START at which it does.
    fires: Mapping[str, int] = field(default_factory=dict)
    always: Values = field(default_factory=dict)
    # The alert ends by itself after this many minutes, though the series stays.
    lasts: int = END


CASES = [
    Case("healthy", {}),
    Case("idle", {**IDLE, **throttled("idle", 1, 0)}),
    Case("power-cap", CAPPED, always={POD: 1}),
    Case("locked-clocks", {CLOCK: 1700e6, **throttled("application_clocks", 1, 0.14)}),
    Case("corrected", {'cuda_ecc_errors_total{kind="correctable"}': 9, link_errors("replay"): 0.1}),
    Case("ignorable-xid", xid(93, "info")),
    Case("cuda-only", {}, always=no_nvml("not_found")),
    Case("busy-slice", {}, always=mig_slice("1", 0.9)),
    Case("sidecar", {"cuda_gpus": 0}, always={"cuda_pod_selection_success": 1}),
    Case("not-ours", {"up": 0}, always={**GONE, "up": 1}),
    Case("gone", GONE, {"CudaExporterDown": 5}),
    Case(
        "no-driver",
        {**no_nvml("not_loaded"), CUDA: 0, "cuda_gpus": 0, **state("failed")},
        {"CudaDriverDown": 5},
    ),
    Case("upgraded", no_nvml("version_mismatch"), {"CudaDriverDown": 5}),
    Case("no-cuda", {CUDA: 0}, {"CudaLibraryDown": 15}),
    Case("lost", state("lost"), {"CudaGpuLost": 1}),
    Case("stalled", state("stalled"), {"CudaGpuUnresponsive": 3}),
    Case("failed", state("failed"), {"CudaGpuUnresponsive": 3}),
    Case("missing", {"cuda_gpus": 7}, {"CudaGpuMissing": 10}),
    Case("unlicensed", {"cuda_vgpu_licensed": 0}, {"CudaVgpuUnlicensed": 15}),
    Case("xid-79", xid(79, "critical"), {"CudaXidCritical": 0}, lasts=15),
    Case("xid-63", xid(63, "warning"), {"CudaXidWarning": 0}, lasts=15),
    Case("xid-250", xid(250, "unknown"), {"CudaXidWarning": 0}, lasts=15),
    Case("xid-31", xid(31, "application"), {"CudaXidApplication": 0}, lasts=15),
    Case("ecc", {'cuda_ecc_errors_total{kind="uncorrectable"}': 1}, {"CudaEccUncorrectable": 0}),
    Case("row", {"cuda_row_remap_pending": 1}, {"CudaRowRemapPending": 5}),
    Case("page", {"cuda_page_retirement_pending": 1}, {"CudaRowRemapPending": 5}),
    Case("no-spares", {"cuda_row_remap_failed": 1}, {"CudaRowRemapFailed": 0}),
    Case("reset", {'cuda_recovery_action{action="gpu_reset"}': 1}, {"CudaRecoveryNeeded": 1}),
    Case("warm", throttled("software_thermal", 1, 0.05), {"CudaThermalThrottling": 11}),
    Case(
        "hot",
        {CLOCK: 890e6, **throttled("hardware_thermal", 1, 0.55)},
        {"CudaThermalThrottling": 11, "CudaStraggler": 17, "CudaComputeLost": 31},
    ),
    Case("braked", throttled("power_brake", 0.1, 0.05), {"CudaPowerBrake": 2}),
    Case("slowdown", throttled("hardware_slowdown", 1, 0.18), {"CudaComputeLost": 33}),
    Case("straggler", {CLOCK: 1000e6}, {"CudaStraggler": 18}),
    Case("narrow", {"cuda_pcie_lanes": 8}, {"CudaPcieDegraded": 15}),
    Case("slow-link", {"cuda_pcie_generation": 3}, {"CudaPcieDegraded": 15}),
    Case("link-down", {LINK: 0}, {"CudaNvlinkDown": 5}),
    Case("link-recovers", {link_errors("recovery"): 0.01}, {"CudaNvlinkErrors": 3}),
    Case("link-noisy", {link_errors("crc"): 100}, {"CudaNvlinkErrors": 3}),
    Case("fabric", {'cuda_fabric_state{state="failed"}': 1}, {"CudaFabricFailed": 5}),
    Case(
        "new-chip",
        {INFO: None, INFO.replace("Hopper", "unknown").replace("9.0", "99.0"): 1},
        {"CudaArchitectureUnknown": 15},
    ),
    Case("mismatch", {"cuda_cores_mismatch": 1}, {"CudaCoresMismatch": 15}),
    Case("idle-pod", IDLE, {"CudaAllocatedButIdle": 65}, always={POD: 1}),
    Case("idle-slice", mig_slice("2", 0), {"CudaAllocatedButIdle": 60}, mig_slice("1", 0.9)),
]

# promtool compares annotations whole, so only the template that branches is given here.
IDLE_HOLDERS = {
    "idle-pod": ({"workload_namespace": "ml", "workload_pod": "train-0"}, "pod ml/train-0"),
    "idle-slice": ({"mig_uuid": "MIG-2", "slurm_job": "42"}, "Slurm job 42"),
}


def target(host: str, on_gpu: bool = True) -> dict[str, str]:
    """With the labels that Kubernetes service discovery adds, and a job name that says nothing."""
    labels = {"job": "pods", "instance": host, "namespace": "monitoring", "pod": "exporter"}
    return labels | ({"gpu": "0", "uuid": f"GPU-{host}"} if on_gpu else {})


def series(host: str, case: Case, extra: Values) -> Iterator[dict[str, str]]:
    usual = {**HEALTHY, **case.always, **extra}
    for name, during in {**usual, **case.change}.items():
        metric, _, own = name.removesuffix("}").partition("{")
        values = [during if START <= at < STOP else usual.get(name) for at in range(END + 1)]
        if metric.endswith("_total") and metric not in EVENT_COUNTS:
            totals = accumulate(((value or 0) * 60 for value in values[:-1]), initial=0.0)
            values = [
                None if during is None and value is None else total
                for value, total in zip(values, totals, strict=True)
            ]
        full = labelled(metric, **target(host, not metric.startswith(HOST_SERIES)))
        yield {
            "series": f"{full[:-1]}, {own}}}",
            "values": " ".join("stale" if value is None else f"{value:f}" for value in values),
        }


def expect(minute: int, expr: str, samples: Mapping[str, float]) -> dict[str, Any]:
    rows = [{"labels": labels, "value": value} for labels, value in samples.items()]
    return {"expr": expr, "eval_time": f"{minute}m", "exp_samples": rows}


def firing(minute: int) -> dict[str, Any]:
    """Exactly these alerts, across every host."""
    alerts = {
        labelled("", alertname=alert, instance=host): 1.0
        for case in CASES
        for alert, delay in case.fires.items()
        # A paused exporter still answers, so one that stops answering is down.
        for host in [case.host] + [f"{case.host}-paused"] * (case.change is GONE)
        if START + delay <= minute < min(STOP, START + case.lasts)
    }
    return expect(minute, 'group by (alertname, instance) (ALERTS{alertstate="firing"})', alerts)


def idle_alert(host: str, labels: Mapping[str, str], holder: str) -> dict[str, Any]:
    return {
        "exp_labels": {**target(host), **labels, "severity": "info"},
        "exp_annotations": {
            "summary": "A GPU is allocated but does no work.",
            "description": f"GPU 0 on {host} has been idle for an hour, held by {holder}.",
            "runbook": "docs/alerts.md#cudaallocatedbutidle",
        },
    }


def faults_test() -> dict[str, Any]:
    inputs = [each for case in CASES for each in series(case.host, case, {})]
    for case in filter(lambda case: case.fires, CASES):
        inputs += series(f"{case.host}-replay", case, {"cuda_exporter_replay": 1})
        inputs += series(f"{case.host}-paused", case, {"cuda_exporter_paused": 1})
        # A paused sidecar on the same host silences only itself.
        neighbour = target(case.host, on_gpu=False) | {"pod": "neighbour"}
        for metric, value in (("cuda_exporter_paused", 1), ("cuda_exporter_replay", 0)):
            inputs.append({"series": labelled(metric, **neighbour), "values": f"{value}x{END}"})
    idle = [idle_alert(host, *holder) for host, holder in IDLE_HOLDERS.items()]
    return {
        "name": "each fault fires its alerts, no others, and resolves",
        "interval": "1m",
        "input_series": inputs,
        "promql_expr_test": [firing(minute) for minute in [*range(STOP), END]],
        "alert_rule_test": [
            {"eval_time": f"{STOP - 1}m", "alertname": "CudaAllocatedButIdle", "exp_alerts": idle}
        ],
    }


def totals_test() -> dict[str, Any]:
    """A DaemonSet and a sidecar both report a whole GPU, and a MIG board with no core count."""
    values = {
        'cuda_cores{uuid="whole"': "16896x10",
        'cuda_mig_cores{uuid="whole", mig_uuid="a"': "2048x10",
        'cuda_mig_cores{uuid="sliced", mig_uuid="b"': "896x10",
        'cuda_mig_cores{uuid="sliced", mig_uuid="c"': "2688x10",
        'cuda_busy_seconds_total{uuid="whole"': "0+30x10",
        'cuda_throttle_lost_seconds_total{uuid="whole", reason="power_cap"': "0+15x10",
    }
    cores = {'{uuid="whole"}': 16896, '{uuid="sliced"}': 3584}
    return {
        "name": "a GPU counts once",
        "interval": "1m",
        "input_series": [
            {"series": f'{start}, instance="{host}"}}', "values": samples}
            for start, samples in values.items()
            for host in ("daemon", "sidecar")
        ],
        "promql_expr_test": [
            expect(10, "sum by (uuid) (uuid:cuda_cores:max)", cores),
            expect(10, "sum(uuid:cuda_busy_seconds:rate5m)", {"{}": 0.5}),
            expect(10, "sum(uuid_reason:cuda_throttle_lost_seconds:rate5m)", {"{}": 0.25}),
        ],
    }


def gaps() -> Iterator[str]:
    """What an alert lacks, and what a rule names that the exporter does not export."""
    rules = RULES.read_text()
    runbook = (ROOT / "docs/alerts.md").read_text()
    tested = {alert for case in CASES for alert in case.fires}
    for rule in rules.split("- alert: ")[1:]:
        name = rule.split()[0]
        if name not in tested:
            yield f"{name} has no case"
        if f"runbook: docs/alerts.md#{name.lower()}\n" not in rule:
            yield f"{name} does not link to its runbook entry"
        severity = re.search(r"severity: (critical|warning|info)\n", rule)
        if not severity or f"### {name}\n\n{severity[1].title()}. " not in runbook:
            yield f"{name} needs a severity, and an entry in docs/alerts.md that starts with it"
    exported = (ROOT / "docs/metrics.md").read_text()
    for metric in sorted(set(re.findall(r"(?<![:\w])cuda_\w+", rules))):
        if f"| `{metric}` |" not in exported:
            yield f"{metric} is not in docs/metrics.md"


def main() -> int:
    tests = {
        "rule_files": [str(RULES)],
        # promtool's own order is not fixed, and the alerts read the records.
        "group_eval_order": re.findall(r"- name: (\S+)", RULES.read_text()),
        "tests": [faults_test(), totals_test()],
    }
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(tests, file)
        file.flush()
        status = subprocess.run(["promtool", "test", "rules", file.name], check=False).returncode
    missing = list(gaps())
    for gap in missing:
        print(gap, file=sys.stderr)
    return status or int(bool(missing))


if __name__ == "__main__":
    sys.exit(main())
