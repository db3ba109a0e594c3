"""The soak: 80 fake GPUs at 100 ms, with faults, changing pods and constant scraping.

Fails if a scrape fails, a counter goes down, a fault is not shown or not recovered from, a healthy
GPU is blamed, or memory or descriptors are still growing at the end. Before that, kills.py
ends an exporter with SIGKILL again and again.
"""

import argparse
import os
import random
import re
import signal
import statistics
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import kills
from exporter import Exporter, print_table, pss_mib
from fake import RELEASE, Machine, build, machine

FAULTS_AT_ONCE = 12
FAULTS_PER_NODE_FAULT = 40
# The longest backoff is 30 s, and a recovery may need a trial after it.
RECOVERY_TIMEOUT = 120
# A scrape sees at most one poll of each GPU, so the default polls come with 24,000 pods or more.
PODS_PER_SCRAPE = 8
FLAGS = ["--collector.process", "--collector.workload"]

Series = dict[str, str]


def key(metric: str, gpu: int, more: str = "") -> str:
    """Without the index, which changes when an earlier GPU leaves."""
    return f'{metric}{{uuid="GPU-{gpu:08x}-aaaa-bbbb-cccc-dddddddddddd"{more}}}'


class Kind(NamedTuple):
    """What the driver does, and the series that has the value `shown` while it lasts."""

    fault: dict[str, Any] | None
    metric: str = "cuda_gpu_up"
    labels: str = ""
    shown: str = "0"


KINDS = {
    "lost": Kind({"fail": 15}),
    "failed": Kind({"fail": 999}),
    "hung": Kind({"call": "nvmlDeviceGetPowerUsage", "hang": True}),
    "one read": Kind(
        {"call": "nvmlDeviceGetTemperature", "fail": 999},
        "cuda_collector_success",
        ',collector="thermal"',
    ),
    "crash": Kind({"call": "nvmlDeviceGetClockInfo", "crash": True}),
    "crash at every call": Kind({"crash": True}),
    "left": Kind(None, "cuda_gpu_state", ',state="lost"', "1"),
    "slow": Kind(None, "cuda_poll_slow", shown="1"),
}
GPU_FAULTS = ["lost", "failed", "hung", "one read"]
# These touch every GPU, or could pass for the others, so each comes alone.
NODE_FAULTS = ["crash", "left", "two crashes", "stopped", "slow"]


@dataclass
class Fault:
    kind: str
    gpu: int
    is_lifted: bool = False
    # It is not lifted until this other fault has been recovered from.
    outlasts: "Fault | None" = None
    since: float = field(default_factory=time.monotonic)


class Soak:
    def __init__(self, host: Machine, exporter: Exporter, timeout: float) -> None:
        self.host, self.exporter, self.timeout = host, exporter, timeout
        self.gpus: list[dict[str, Any]] = host.scenario["gpus"]
        self.random = random.Random(10075)
        self.faults: list[Fault] = []
        self.recoveries: Counter[str] = Counter()
        self.injected = self.polls = self.scrapes = self.processes = 0
        self.latest: dict[str, float] = {}
        self.previous: Series = {}

    def scrape(self) -> Series:
        text = re.sub(r'\{gpu="\d+",', "{", self.exporter.fetch())
        series = dict(line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")
        self.scrapes += 1
        for name, value in series.items() - self.previous.items():
            if name.startswith("cuda_last_poll"):
                self.polls += 1
            elif name.partition("{")[0].endswith("_total") and "{gpu=" not in name:
                if float(value) < self.latest.get(name, 0):
                    sys.exit(f"{name} went down from {self.latest[name]} to {value}")
                self.latest[name] = float(value)
        # An owner that was forgotten while its GPU was down starts a new series from zero.
        for name in self.previous.keys() - series.keys():
            if name.startswith("cuda_workload_"):
                self.latest.pop(name, None)
        self.previous = series
        return series

    def in_state(self, state: str, series: Series) -> set[int]:
        labels = f',state="{state}"'
        gpus = range(len(self.gpus))
        return {gpu for gpu in gpus if series.get(key("cuda_gpu_state", gpu, labels)) == "1"}

    def check_blame(self, series: Series) -> None:
        """A busy machine can stall a healthy GPU, but nothing may make one read as lost."""
        if blamed := self.in_state("lost", series) - {fault.gpu for fault in self.faults}:
            sys.exit(f"GPUs {blamed} are healthy and read as lost, beside {self.faults}")

    def follow(self, fault: Fault, series: Series) -> None:
        kind = KINDS[fault.kind]
        value = series.get(key(kind.metric, fault.gpu, kind.labels))
        is_up = series.get(key("cuda_gpu_up", fault.gpu)) == "1"
        if fault.outlasts in self.faults:
            fault.since = time.monotonic()
        elif fault.is_lifted and is_up and value not in (kind.shown, None):
            self.faults.remove(fault)
            self.recoveries[fault.kind] += 1
        elif value == kind.shown and self.are_others_served(fault, series):
            fault.is_lifted = True
        if time.monotonic() - fault.since > RECOVERY_TIMEOUT:
            sys.exit(f"{fault} is stuck: {kind.metric} is {value}")

    def are_others_served(self, fault: Fault, series: Series) -> bool:
        """A crash takes every GPU down at first, and is not lifted until the others are back."""
        served = len(self.in_state("ok", series))
        return fault.kind in GPU_FAULTS or served >= len(self.gpus) - len(self.faults)

    def inject(self, series: Series) -> None:
        rounds, position = divmod(self.injected, FAULTS_PER_NODE_FAULT)
        if any(fault.kind not in GPU_FAULTS for fault in self.faults):
            return
        if position == FAULTS_PER_NODE_FAULT // 2:
            if not self.faults and len(self.in_state("ok", series)) == len(self.gpus):
                self.inject_node_fault(NODE_FAULTS[rounds % len(NODE_FAULTS)])
                self.injected += 1
        elif len(self.faults) < FAULTS_AT_ONCE:
            name, gpu = self.random.choice(GPU_FAULTS), self.random.randrange(len(self.gpus))
            is_well = series.get(key(KINDS[name].metric, gpu, KINDS[name].labels)) == "1"
            if is_well and all(fault.gpu != gpu for fault in self.faults):
                self.faults.append(Fault(name, gpu))
                self.injected += 1

    def inject_node_fault(self, name: str) -> None:
        gpu, other = self.random.sample(range(len(self.gpus)), 2)
        if name == "stopped":
            self.stop_the_server()
        elif name == "two crashes":
            first = Fault("crash", gpu)
            self.faults += [first, Fault("crash at every call", other, outlasts=first)]
        else:
            self.faults.append(Fault(name, gpu))

    def stop_the_server(self) -> None:
        self.exporter.process.send_signal(signal.SIGSTOP)
        time.sleep(3 * self.timeout)
        self.exporter.process.send_signal(signal.SIGCONT)
        if stalled := self.in_state("stalled", self.scrape()):
            sys.exit(f"GPUs {stalled} were blamed for a stopped server")
        self.recoveries["stopped"] += 1

    def replace_a_pod(self) -> None:
        gpu = self.gpus[self.processes % len(self.gpus)]
        for process in gpu.get("processes", []):
            self.host.end_process(process["pid"])
        gpu["processes"] = [self.host.start_process(1000 + self.processes)]
        self.processes += 1

    def apply_faults(self) -> None:
        active = {fault.gpu: fault.kind for fault in self.faults if not fault.is_lifted}
        calls = ((gpu, KINDS[kind].fault) for gpu, kind in active.items())
        self.host.scenario["faults"] = [{**fault, "gpu": gpu} for gpu, fault in calls if fault]
        slow = ({"milliseconds": 40, "gpu": gpu} for gpu, kind in active.items() if kind == "slow")
        self.host.scenario["delay"] = next(slow, None)
        for position, gpu in enumerate(self.gpus):
            gpu["removed"] = active.get(position) == "left"
        self.host.apply()

    def step(self) -> None:
        series = self.scrape()
        self.check_blame(series)
        for fault in list(self.faults):
            self.follow(fault, series)
        for _ in range(2):
            self.inject(series)
        for _ in range(PODS_PER_SCRAPE):
            self.replace_a_pod()
        self.apply_faults()


def holdings(exporter: Exporter) -> list[float] | None:
    """The server's and the worker's MiB and descriptors; none while workers are being changed."""
    with suppress(OSError):
        if len(pids := exporter.pids()) == 2:
            return [n for pid in pids for n in (pss_mib(pid), len(os.listdir(f"/proc/{pid}/fd")))]
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    # Enough for the server to reach its limit on ended owners by the end of the first quarter.
    parser.add_argument("--polls", type=int, default=240_000, help="at least, as seen in scrapes")
    parser.add_argument("--faults", type=int, default=1000, help="at least, each recovered from")
    parser.add_argument("--kills", type=int, default=500, help="with SIGKILL, on four GPUs")
    parser.add_argument("--only-kills", action="store_true")
    parser.add_argument("--gpus", type=int, default=80)
    parser.add_argument("--interval", type=float, default=0.1, help="seconds between polls")
    parser.add_argument("--timeout", type=float, default=1, help="seconds until a GPU has stalled")
    parser.add_argument("--build", type=Path, help="a finished build's folder, as target/debug")
    arguments = parser.parse_args()
    if not arguments.build:
        build()
    built = (arguments.build or RELEASE).resolve()
    kills.run(arguments.kills, built)
    if arguments.only_kills:
        return
    scenario = {"gpus": [{"utilization": 50, "throttle": 4} for _ in range(arguments.gpus)]}
    flags = [f"--poll.interval={arguments.interval}s", f"--poll.timeout={arguments.timeout}s"]
    flags.append(f"--poll.window={2 * arguments.timeout}s")
    samples = []
    with (
        machine(scenario, built) as host,
        host.serve(*FLAGS, *flags) as exporter,
    ):
        exporter.wait_for(lambda text: text.count("\ncuda_cores{") == arguments.gpus, period=0.1)
        soak, start = Soak(host, exporter, arguments.timeout), time.monotonic()
        while soak.polls < arguments.polls or soak.recoveries.total() < arguments.faults:
            soak.step()
            if soak.scrapes % 10 == 0 and (held := holdings(exporter)):
                samples.append(held)
    print(f"{time.monotonic() - start:.0f} s, {soak.polls:,} polls, {soak.scrapes:,} scrapes,")
    print(f"{soak.processes:,} pods, {soak.recoveries.total():,} faults: {dict(soak.recoveries)}\n")

    size = len(samples) // 4
    quarters = [samples[n * size : (n + 1) * size] for n in range(4)]
    medians = [[statistics.median(row) for row in zip(*part, strict=True)] for part in quarters]
    heading = ["Quarter", "Server, MiB", "Descriptors", "Worker, MiB", "Descriptors"]
    print_table([heading, *([n + 1, *row] for n, row in enumerate(medians))])
    # Workers are replaced at each crash and differ in size, so one early quarter is no baseline.
    if any(
        last > max(first, second) * 1.1 for first, second, _, last in zip(*medians, strict=True)
    ):
        sys.exit("the last quarter holds over a tenth more than either of the first two")


if __name__ == "__main__":
    main()
