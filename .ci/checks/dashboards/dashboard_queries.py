"""Runs every panel and variable query on a real Prometheus that scrapes mixed_fleet.py.

One Prometheus has `honor_labels` on and another has it off; both evaluate the alerts too. The
results of the tables are written to the file given, for tables.cjs.
"""

import json
import math
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from harness import ROOT, Prometheus, prometheus, wait_for
from mixed_fleet import CAPPED, GEFORCE, GIB, IDLE_SLICE, MIG, VGPU, mixed_fleet, uuid

Json = dict[str, Any]
Rows = list[tuple[dict[str, str], float]]

BOARDS: dict[str, Json] = {
    path.stem: json.loads(path.read_text()) for path in sorted(ROOT.glob("dashboards/*.json"))
}
RANGE = 8
GRAFANA = {"__rate_interval": "8s", "__interval": "1s", "__interval_ms": "1000"}
CHOSEN = {"__range": f"{RANGE}s", "precision": "fp32", "host": "kube", "uuid": uuid(CAPPED)}
HOUR = RANGE / 3600

H100, A100, RTX = 16896, 6912, 16384
CORES = 4 * H100 + 3 * A100 + RTX + (60 + 16) * 128
WATTS = 700 + 400 + 100 + 200 + 300 + 60 + 40
RATED = 2e6 * (4 * H100 * 1980 + 3 * A100 * 1410 + RTX * 2520)
# Without the lost A100, and with two H100s held down.
AVAILABLE = 2e6 * (H100 * (1320 + 1980 + 1980 + 990) + 2 * A100 * 1410 + RTX * 2655)
ACHIEVED = 2e6 * H100 * (1320 + 1980 + 990) * 0.5

# Board, panel, query, variables, and each row's value by its labels in the order of their names.
# The ones that rest on a rate may be 5% off; whole numbers may not.
KNOWN: list[tuple[str, str, str, Mapping[str, str], Mapping[str, float]]] = [
    ("fleet", "GPUs", "", {}, {"": 10}),
    ("fleet", "GPUs", "", {"model": "NVIDIA A100-SXM4-80GB"}, {"": 2}),
    ("fleet", "GPUs", "", {"instance": "(kube|sidecar)"}, {"": 4}),
    ("fleet", "GPUs down", "", {}, {"": 2}),
    ("fleet", "GPUs down", "", {"instance": "kube"}, {"": 0}),
    ("fleet", "GPUs sick", "", {}, {"": 2}),
    ("fleet", "Hosts blind", "", {}, {"": 2}),
    # With no exporter to ask, a green zero would be a lie.
    *(
        ("fleet", title, "", {"instance": "nowhere"}, {})
        for title in ("GPUs", "GPUs down", "GPUs sick", "Hosts blind")
    ),
    ("fleet", "GPUs", "", {"instance": "driverless"}, {"": 0}),
    ("fleet", "GPUs down", "", {"instance": "driverless"}, {}),
    ("fleet", "GPUs sick", "", {"instance": "driverless"}, {}),
    ("fleet", "Hosts blind", "", {"instance": "kube"}, {"": 0}),
    ("fleet", "CUDA cores", "", {}, {"": CORES}),
    ("fleet", "Rated $precision", "", {}, {"": int(RATED)}),
    ("fleet", "Power", "Power", {}, {"": WATTS}),
    ("fleet", "Power", "Draw", {}, {"": float(WATTS)}),
    ("fleet", "Energy", "", {}, {"": WATTS * HOUR}),
    (
        "fleet",
        "Down or sick",
        "Rows",
        {},
        {
            f"1 kube NVIDIA H100 80GB HBM3 XID 119 {uuid(2)}": 1,
            f"0 slurm NVIDIA H100 80GB HBM3 row remap pending {uuid(5)}": 1,
            f"0 slurm NVIDIA H100 80GB HBM3 throttled: software_thermal {uuid(5)}": 1,
            f"2 desk NVIDIA A100-SXM4-80GB lost {uuid(9)}": 1,
            "3 desk lost": 1,
            "gone exporter down": 1,
            "driverless driver down: not_loaded": 1,
        },
    ),
    ("fleet", "Slower than others of their model", "Of the median", {}, {uuid(5): 990 / 1320}),
    (
        "fleet",
        "CUDA cores by architecture",
        "",
        {},
        {"Hopper": CORES - 3 * A100 - RTX, "Ampere": 3 * A100, "Ada Lovelace": RTX},
    ),
    ("fleet", "Rated, available and achieved $precision", "Available", {}, {"": int(AVAILABLE)}),
    ("fleet", "Rated, available and achieved $precision", "Achieved", {}, {"": ACHIEVED}),
    (
        "fleet",
        "GPU-hours lost, by reason",
        "",
        {},
        {"power_cap": HOUR / 3, "software_thermal": HOUR / 2},
    ),
    ("gpu", "State", "", {}, {"ok": 1}),
    ("gpu", "State", "", {"uuid": uuid(2)}, {"XID 119": 1}),
    ("gpu", "State", "", {"uuid": uuid(9)}, {"lost": 1}),
    ("gpu", "= CUDA cores", "", {}, {"": H100}),
    ("gpu", "= CUDA cores", "", {"uuid": uuid(MIG)}, {"": 76 * 128}),
    ("gpu", "Clock, of rated", "", {}, {"": 1320 / 1980}),
    ("gpu", "Link state", "NVLinks up", {}, {"": 2}),
    ("gpu", "Traffic", "NVLink sent", {}, {"": 2.0 * (1 << 20)}),
    ("workloads", "Allocated", "", {}, {"": 6}),
    ("workloads", "Allocated", "", {"namespace": "ml"}, {"": 2}),
    ("workloads", "Allocated but idle", "", {}, {"": 3}),
    ("workloads", "Allocated but idle", "", {"namespace": "ml"}, {"": 0}),
    ("workloads", "Allocated but idle", "", {"instance": "desk"}, {}),
    ("workloads", "Use now", "", {}, {"": 3.0}),
    ("workloads", "Memory now", "", {}, {"": 15 * GIB}),
    ("workloads", "Energy", "", {}, {"": 1400 * HOUR}),
    (
        "workloads",
        "Idle allocations",
        "Rows",
        {},
        {
            f"2 kube NVIDIA H100 80GB HBM3 {uuid(3)} lab notebook": 1,
            f"3 kube {IDLE_SLICE} NVIDIA H100 80GB HBM3 {uuid(MIG)} lab test": 1,
            f"1 slurm NVIDIA A100-SXM4-80GB 43 {uuid(6)}": 1,
        },
    ),
    ("workloads", "Each namespace", "GPUs", {}, {"ml": 2, "lab": 2}),
    ("workloads", "Each pod", "Memory now", {}, {"ml train-0": 4 * GIB}),
    ("workloads", "Each pod", "GPU-hours used", {}, {"ml train-0": HOUR}),
    ("workloads", "Each Slurm job", "Energy", {}, {"42": 300 * HOUR, "43": 0}),
]

# The panels of the GPU dashboard that are empty on a card that lacks things. The rest have data.
NO_GPM = {"Achieved FLOP/s", "Traffic", "Rated speed lost", "Memory errors", "XID events"}
NO_GPM |= {"Slices", "SM activity by GPU instance"}
NO_SENSORS = {"Throttle reasons", "Power", "Temperature", "Link state", "Link errors"}
EMPTY = {GEFORCE: NO_GPM, VGPU: NO_GPM | NO_SENSORS}
# Which GPU a panel is tried on, if the usual one has nothing for it.
ELSEWHERE = {"XID events": 2, "Slices": MIG, "SM activity by GPU instance": MIG}


def fill(board: str, text: str, chosen: Mapping[str, str]) -> str:
    """A variable that the dashboard does not declare is an error."""
    declared = {each["name"]: each.get("allValue") for each in BOARDS[board]["templating"]["list"]}
    values = {**declared, **GRAFANA, **CHOSEN, **chosen}

    def value(match: re.Match[str]) -> str:
        assert match[1] in declared or match[1].startswith("__"), f"{board}: {match[0]}"
        return str(values[match[1]])

    return re.sub(r"\$([a-z_]+)", value, text)


def run(server: Prometheus, board: str, target: Json, at: float, **chosen: str) -> Rows:
    """As Grafana would send it; of a range, the last value of each series."""
    query = fill(board, target["expr"], chosen)
    assert not re.search(r":cuda_\w+:", query), f"{board} needs a recording rule: {query}"
    if target["instant"]:
        found = server.api("query", query=query, time=str(at))["result"]
        return [(row["metric"], float(row["value"][1])) for row in found]
    found = server.api("query_range", query=query, start=str(at - 60), end=str(at), step="2")
    return [(row["metric"], float(row["values"][-1][1])) for row in found["result"]]


def panels(board: str) -> list[Json]:
    return [panel for panel in BOARDS[board]["panels"] if panel["type"] != "row"]


def wrong_value(server: Prometheus, at: int) -> Iterator[str]:
    board, title, legend, chosen, expected = KNOWN[at]
    targets = [
        each for panel in panels(board) if panel["title"] == title for each in panel["targets"]
    ]
    (target,) = [each for each in targets if legend in ("", each["legendFormat"])]
    rows = run(server, board, target, time.time(), **chosen)
    found = {" ".join(labels[name] for name in sorted(labels)): value for labels, value in rows}
    if len(rows) != len(expected) or not all(
        math.isclose(
            found.get(key, math.nan), value, rel_tol=0.05 if isinstance(value, float) else 1e-9
        )
        for key, value in expected.items()
    ):
        yield f"{board} / {title} {legend} {chosen}: {found}, not {expected}"


def empty_queries(server: Prometheus, board: str, panel: Json, tables: Json) -> Iterator[str]:
    at, card = time.time(), uuid(ELSEWHERE.get(panel["title"], CAPPED))
    results = [run(server, board, target, at, uuid=card) for target in panel["targets"]]
    if panel["type"] == "table":
        tables[panel["title"]] = {"panel": panel, "results": results}
    for target, rows in zip(panel["targets"], results, strict=True):
        wanted = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        if not rows or any(math.isnan(value) or wanted - set(labels) for labels, value in rows):
            yield f"{board} / {panel['title']} / {target['legendFormat']}: {rows}"


def lesser_card(server: Prometheus, number: int) -> Iterator[str]:
    def has_data(panel: Json) -> bool:
        at = time.time()
        return any(run(server, "gpu", each, at, uuid=uuid(number)) for each in panel["targets"])

    empty = {panel["title"] for panel in panels("gpu") if not has_data(panel)}
    if empty != EMPTY[number]:
        yield f"on GPU {number}, these are wrongly empty or full: {empty ^ EMPTY[number]}"


def options(server: Prometheus, board: str, variable: Json) -> set[str]:
    """What Grafana's Prometheus data source makes of label_values() and query_result()."""
    query = fill(board, variable["query"], {})
    if match := re.fullmatch(r"label_values\((.*), (\w+)\)", query):
        return set(server.api(f"label/{match[2]}/values", **{"match[]": match[1]}))
    pattern = re.compile(variable["regex"].strip("/").replace("(?<", "(?P<"))
    rows = server.query(query.removeprefix("query_result"))
    lines = (", ".join(f'{name}="{text}"' for name, text in labels.items()) for labels, _ in rows)
    return {f"{match['text']} {match['value']}" for match in map(pattern.search, lines) if match}


def wrong_options(server: Prometheus) -> Iterator[str]:
    hosts = {"kube", "sidecar", "slurm", "desk", "gone"}
    models = {"NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB", "NVIDIA GeForce RTX 4090"}
    expected = {
        "host": hosts,
        "instance": hosts | {"driverless"},
        "model": models | {"GRID A100-40C"},
        "uuid": {f"{index}: NVIDIA H100 80GB HBM3 {uuid(index + 1)}" for index in range(4)},
        "namespace": {"ml", "lab"},
    }
    for board in BOARDS:
        for variable in BOARDS[board]["templating"]["list"]:
            if variable["type"] == "query":
                if (found := options(server, board, variable)) != expected[variable["name"]]:
                    yield f"{board} offers {found} for ${variable['name']}"


def wrong_alerts(server: Prometheus) -> Iterator[str]:
    """Pending ones count too. Those that wait on a five-minute rate are left to alerts.py."""
    rules = [rule for group in server.api("rules")["groups"] for rule in group["rules"]]
    yield from (f"{rule['name']}: {rule['health']}" for rule in rules if rule["health"] != "ok")
    alerts = server.api("alerts")["alerts"]
    found = {f"{alert['labels']['alertname']} {alert['labels']['instance']}" for alert in alerts}
    expected = {"CudaXidCritical kube", "CudaGpuLost desk", "CudaRowRemapPending slurm"}
    expected |= {"CudaExporterDown gone", "CudaDriverDown driverless"}
    expected |= {"CudaAllocatedButIdle kube", "CudaAllocatedButIdle slurm"}
    slow = ("CudaThermalThrottling slurm", "CudaComputeLost slurm", "CudaStraggler slurm")
    if found.difference(slow) != expected:
        yield f"wrongly raised or quiet: {found ^ expected}"
    texts = [alert["annotations"]["description"] for alert in alerts]
    if not any(text.endswith("held by pod lab/notebook.") for text in texts):
        yield f"no alert names the idle pod: {texts}"
    if server.query("sum(uuid:cuda_cores:max)") != [({}, CORES)]:
        yield "the recorded cores are not the fleet's"


def settle(checks: list[Callable[[], Iterator[str]]]) -> None:
    """Repeats each check until it has no complaint, since rates need time to fill."""
    deadline = time.monotonic() + 90
    while failing := [(check, found) for check in checks if (found := list(check()))]:
        if time.monotonic() > deadline:
            sys.exit("\n".join(complaint for _, found in failing for complaint in found))
        checks = [check for check, _ in failing]
        time.sleep(1)


def main() -> None:
    tables: Json = {}
    rules = [ROOT / "deploy/alerts/rules.yaml"]
    with (
        mixed_fleet() as fleet,
        prometheus(fleet.jobs(honor_labels=True), rules) as honouring,
        prometheus(fleet.jobs(honor_labels=False), rules) as overriding,
    ):
        servers = (honouring, overriding)
        for server in servers:
            seen = partial(server.query, 'cuda_gpu_up{instance="gone"} == 1')
            wait_for("a scrape of the exporter that is to be stopped", seen)
        fleet.break_things()
        settle([partial(wrong_value, server, at) for server in servers for at in range(len(KNOWN))])
        checks: list[Callable[[], Iterator[str]]] = []
        for server in servers:
            checks += [partial(wrong_alerts, server), partial(wrong_options, server)]
            checks += [partial(lesser_card, server, number) for number in EMPTY]
            for board in BOARDS:
                checks += [
                    partial(empty_queries, server, board, it, tables) for it in panels(board)
                ]
        settle(checks)
    Path(sys.argv[1]).write_text(json.dumps(list(tables.values())))
    count = sum(len(panel["targets"]) for board in BOARDS for panel in panels(board))
    print(f"{count} queries returned data, and {len(KNOWN)} known values held")


if __name__ == "__main__":
    main()
