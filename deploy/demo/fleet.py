#!/usr/bin/env python3
"""Starts a Prometheus and a few exporters on loopback, so that the fleet's commands can be tried
with no GPU. Ctrl-C stops them, and nothing is kept.

The exporters play recordings that are staged here from single polls of real jobs on one H100. The
nodes, the jobs' names, the waits and the faults are made up.
"""

import argparse
import json
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

RECORDINGS = Path(__file__).resolve().parents[2] / "tests/recordings"
RECORDED_UUID = "GPU-00000000-0000-0000-0000-000000000001"
INTERVAL, LENGTH, HANGS_AT = 5, 1200, 30
# The driver's own totals, which would stand still in a poll that is repeated.
TOTALS = ("driver_energy", "driver_throttle_seconds")
POWER_CAP, SOFTWARE_THERMAL = 4, 32


def events(recording: str, kind: str) -> list[tuple[float, Any]]:
    frames = map(json.loads, (RECORDINGS / f"{recording}.jsonl").read_text().splitlines()[1:])
    return [(frame["at"], frame["event"][kind]) for frame in frames if kind in frame["event"]]


@dataclass
class Scene:
    """What one GPU and its job's threads do in every poll."""

    poll: Json
    host: Json | None

    def changed(self, **changes: Callable[[float], float]) -> "Scene":
        poll = deepcopy(self.poll)
        for reading in (it for report in poll["reports"] for it in report["readings"]):
            reading[1] = changes.get(reading[0], float)(reading[1])
        return Scene(poll, self.host)

    def slowed(self, hertz: float, reason: int, **changes: Callable[[float], float]) -> "Scene":
        return self.changed(clock=lambda _: hertz, throttle_mask=lambda _: reason, **changes)


def scene(recording: str, second: int, busy: float) -> Scene:
    """The latest of each reading at that second of a recording."""
    polls = [poll for at, poll in events(recording, "poll") if at < second + 0.5]
    reports = {report["name"]: report for poll in polls for report in poll["reports"]}
    for report in reports.values():
        report["readings"] = [it for it in report.get("readings", []) if it[0] not in TOTALS]
    poll = {
        "complete": True,
        "uuid": RECORDED_UUID,
        "reports": list(reports.values()),
        "utilization": [{"seconds": INTERVAL, "ratio": busy}],
        "processes": polls[-1]["processes"][:1],
    }
    hosts = [host for at, host in events(recording, "host") if abs(at - second) < 0.5]
    return Scene(poll, hosts[0] | {"seconds": INTERVAL} if hosts else None)


@dataclass
class Rank:
    job: str
    user: str
    scene: Scene
    # What it does once the job has hung.
    later: Scene | None = None


def cluster() -> dict[str, list[Rank]]:
    training, starved = scene("train", 7, 0.97), scene("workers_2", 7, 0.07)
    spinning, empty = scene("hang", 6, 1), scene("train", 1, 0)
    halved = dict.fromkeys(
        ["sm_active", "pipe_active", "tensor_active", "dram_active"], lambda it: it / 2
    )
    waiting = training.changed(**halved)
    hot = training.slowed(0.9e9, SOFTWARE_THERMAL, temperature=lambda _: 88)
    limited = training.slowed(1.1e9, POWER_CAP, power_limit=lambda _: 350, power=lambda _: 349)
    capped = [training.slowed(hertz, POWER_CAP) for hertz in (1.35e9, 1.65e9, 1.55e9)]
    jobs = {
        ("4711", "vision"): [waiting, hot, waiting],
        ("4712", "speech"): [waiting, waiting, limited],
        ("4713", "search"): [starved, waiting, waiting],
        ("4714", "robotics"): [spinning, spinning, empty],
        ("4715", "language"): capped,
    }
    nodes = {
        f"node-{at + 1}": [Rank(*owner, scenes[at]) for owner, scenes in jobs.items()]
        + [Rank("4716", "biology", training, empty if at == 1 else spinning)]
        for at in range(3)
    }
    free = Rank("", "", empty)
    nodes["node-1"] += [Rank("4717", "notebook", empty), free]
    nodes["node-2"] += [free, free]
    nodes["node-4"] = [Rank("", "", empty.changed(row_remap_failed=lambda _: 1)), free]
    return nodes


def frames(node: int, ranks: list[Rank]) -> Iterator[tuple[float, Json]]:
    def of_gpu(index: int, event: Any) -> Any:
        uuid = f"GPU-00000000-0000-0000-{node:04}-{index:012}"
        text = json.dumps(event).replace(RECORDED_UUID, uuid)
        return json.loads(text.replace(":00:06.0", f":{index + 1:02}:00.0"))

    driver, found, cuda = (events("train", it)[0][1] for it in ("nvml_up", "gpu_found", "cuda_up"))
    indexes = range(len(ranks))
    yield 0, {"owners": {"pid_namespace": "host"}}
    yield 0, {"nvml_up": driver | {"interval": INTERVAL}}
    yield 0, {"gpu_count": len(ranks)}
    for index in indexes:
        identity = of_gpu(index, found["identity"]) | {"minor": index}
        yield 0, {"gpu_found": {"index": index, "identity": identity}}
    devices = [of_gpu(index, cuda["devices"][0]) | {"ordinal": index} for index in indexes]
    yield 0, {"cuda_up": cuda | {"devices": devices}}
    held = [(index, rank) for index, rank in enumerate(ranks) if rank.job]
    allocations = [
        {"job": rank.job, "user": rank.user, "device": {"index": {"index": index}}}
        for index, rank in held
    ]
    processes = {
        1000 + index: {
            "name": "python3",
            "uid": 1000,
            "user_name": rank.user,
            "placement": {"slurm_job": rank.job},
        }
        for index, rank in held
    }
    for at in range(0, LENGTH, INTERVAL):
        yield at, {"owners": {"slurm_assignments": allocations}}
        yield at, {"owners": {"processes": processes}}
        for index, rank in enumerate(ranks):
            now = rank.later if rank.later and at >= HANGS_AT else rank.scene
            poll = of_gpu(index, now.poll) | {"index": index}
            for process in poll["processes"][0]["listed"]:
                process["pid"] = 1000 + index
            yield at, {"poll": poll}
            if now.host:
                yield at, {"host": now.host | {"pids": [1000 + index]}}


def write_recording(path: Path, node: int, ranks: list[Rank]) -> None:
    with (RECORDINGS / "train.jsonl").open() as recorded, path.open("w") as file:
        file.write(recorded.readline())
        file.writelines(
            json.dumps({"at": at, "event": it}) + "\n" for at, it in frames(node, ranks)
        )


def reserved_address(stack: ExitStack) -> str:
    """Nothing listens there while the stack is open."""
    unused = stack.enter_context(socket.socket())
    unused.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{unused.getsockname()[1]}"


def serve(stack: ExitStack, exporter: str, listen: str) -> None:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    servers = []

    def start(*command: str) -> None:
        servers.append(stack.enter_context(subprocess.Popen([*command, "--log.level=error"])))
        stack.callback(servers[-1].terminate)

    addresses = {"node-5": reserved_address(stack)}
    for number, (node, ranks) in enumerate(cluster().items(), 1):
        write_recording(folder / node, number, ranks)
        with ExitStack() as briefly:
            addresses[node] = reserved_address(briefly)
        listener = f"--web.listen-address={addresses[node]}"
        start(exporter, f"--replay={folder / node}", "--collector.workload", listener)
    targets = [{"targets": [it], "labels": {"instance": node}} for node, it in addresses.items()]
    job = {"job_name": "cuda-exporter", "scrape_interval": "5s", "static_configs": targets}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    config, data = f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"
    start("prometheus", config, data, f"--web.listen-address={listen}")
    print(
        f"Prometheus is starting at http://{listen}. In half a minute, try in another terminal:\n\n"
        f"  export CUDA_EXPORTER_PROMETHEUS_URL=http://{listen}\n"
        f"  {exporter} fleet\n"
        f"  {exporter} report --job 4711\n"
        f"  {exporter} usage --sort wasted --since 5m --by user --price 2.50\n\n"
        "The fault of node-4 is staged, and so is the error that its exporter logs.\n"
        "Idle jobs are listed after 2 minutes, and job 4716 is hung after 11. Ctrl-C stops it all.",
        flush=True,
    )
    while all(server.poll() is None for server in servers):
        time.sleep(0.5)
    sys.exit("A server has stopped. If its address was in use, choose another with --listen.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exporter", default="cuda-exporter", help="the program, if not on PATH")
    parser.add_argument("--listen", default="127.0.0.1:9099", help="Prometheus's address")
    flags = parser.parse_args()
    for program in (flags.exporter, "prometheus"):
        if not shutil.which(program):
            sys.exit(f"Cannot find {program}. docs/guides/fleet.md says how to get it.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with ExitStack() as stack:
            serve(stack, flags.exporter, flags.listen)
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
