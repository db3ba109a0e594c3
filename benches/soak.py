"""The soak: 80 fake GPUs at 100 ms, with faults, changing pods and constant scraping.

Fails if a scrape fails, a counter goes down, a fault is not shown or not recovered from, or memory
or descriptors are still growing at the end.
"""

import argparse
import os
import random
import statistics
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from exporter import Exporter, print_table, pss_mib
from fake import Machine, build, machine

GPUS = 80
FAULTS_AT_ONCE = 12
FAULTS_PER_CRASH = 100
# The longest backoff is 30 s.
PATIENCE = 90
FLAGS = ["--poll.interval=100ms", "--poll.timeout=1s", "--poll.window=2s"]
FLAGS += ["--collector.process", "--collector.workload"]

Series = dict[str, str]


def key(metric: str, gpu: int, more: str = "") -> str:
    return f'{metric}{{gpu="{gpu}",uuid="GPU-{gpu:08x}-aaaa-bbbb-cccc-dddddddddddd"{more}}}'


# What the driver does, and the series that is 0 while it lasts and 1 before and after.
KINDS: dict[str, tuple[dict[str, Any], str, str]] = {
    "lost": ({"fail": 15}, "cuda_gpu_up", ""),
    "failed": ({"fail": 999}, "cuda_gpu_up", ""),
    "hung": ({"call": "nvmlDeviceGetPowerUsage", "hang": True}, "cuda_gpu_up", ""),
    "one read": (
        {"call": "nvmlDeviceGetTemperature", "fail": 999},
        "cuda_collector_success",
        ',collector="thermal"',
    ),
    "crash": ({"call": "nvmlDeviceGetClockInfo", "crash": True}, "cuda_gpu_up", ""),
}


@dataclass
class Fault:
    kind: str
    gpu: int
    is_lifted: bool = False
    since: float = field(default_factory=time.monotonic)


class Soak:
    def __init__(self, host: Machine, exporter: Exporter) -> None:
        self.host, self.exporter = host, exporter
        self.random = random.Random(10075)
        self.faults: list[Fault] = []
        self.recoveries: Counter[str] = Counter()
        self.injected = self.polls = self.scrapes = self.processes = 0
        self.latest: dict[str, float] = {}
        self.previous: Series = {}

    def scrape(self) -> Series:
        lines = (line for line in self.exporter.fetch().splitlines() if line[0] != "#")
        series = dict(line.rsplit(" ", 1) for line in lines)
        self.scrapes += 1
        for name, text in series.items() - self.previous.items():
            if name.startswith("cuda_last_poll"):
                self.polls += 1
            elif name.partition("{")[0].endswith("_total"):
                if float(text) < self.latest.get(name, 0):
                    sys.exit(f"{name} went down from {self.latest[name]} to {text}")
                self.latest[name] = float(text)
        self.previous = series
        return series

    def follow(self, fault: Fault, series: Series) -> None:
        _, metric, labels = KINDS[fault.kind]
        value = series.get(key(metric, fault.gpu, labels))
        if fault.is_lifted and value == "1":
            self.faults.remove(fault)
            self.recoveries[fault.kind] += 1
        elif value == "0":
            fault.is_lifted = True
        if time.monotonic() - fault.since > PATIENCE:
            sys.exit(f"{fault} is stuck: {metric} is {value}")

    def inject(self, series: Series) -> None:
        is_crash_due = self.injected % FAULTS_PER_CRASH == FAULTS_PER_CRASH // 2
        # A crash takes every GPU down, and would pass for the other faults.
        alone = is_crash_due or any(fault.kind == "crash" for fault in self.faults)
        if len(self.faults) >= (1 if alone else FAULTS_AT_ONCE):
            return
        kind = "crash" if is_crash_due else self.random.choice([k for k in KINDS if k != "crash"])
        gpu, (_, metric, labels) = self.random.randrange(GPUS), KINDS[kind]
        if series.get(key(metric, gpu, labels)) == "1" and all(f.gpu != gpu for f in self.faults):
            self.faults.append(Fault(kind, gpu))
            self.injected += 1

    def replace_a_pod(self) -> None:
        gpu = self.host.scenario["gpus"][self.processes % GPUS]
        for process in gpu.get("processes", []):
            self.host.end_process(process["pid"])
        gpu["processes"] = [self.host.start_process(1000 + self.processes)]
        self.processes += 1

    def step(self) -> None:
        series = self.scrape()
        for fault in list(self.faults):
            self.follow(fault, series)
        for _ in range(2):
            self.inject(series)
            self.replace_a_pod()
        active = (fault for fault in self.faults if not fault.is_lifted)
        self.host.scenario["faults"] = [{**KINDS[f.kind][0], "gpu": f.gpu} for f in active]
        self.host.apply()


def holdings(exporter: Exporter) -> list[float] | None:
    """The server's and the worker's MiB and descriptors; none while workers are being changed."""
    with suppress(OSError):
        if len(pids := exporter.pids()) == 2:
            return [n for pid in pids for n in (pss_mib(pid), len(os.listdir(f"/proc/{pid}/fd")))]
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--polls", type=int, default=100_000, help="at least, as seen in scrapes")
    parser.add_argument("--faults", type=int, default=1000, help="at least, each recovered from")
    arguments = parser.parse_args()
    build()
    scenario = {"gpus": [{"utilization": 50, "throttle": 4} for _ in range(GPUS)]}
    samples = []
    with machine(scenario) as host, host.serve(*FLAGS) as exporter:
        exporter.wait_for(lambda text: text.count("\ncuda_cores{") == GPUS, period=0.1)
        soak, start = Soak(host, exporter), time.monotonic()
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
    if any(last > earlier * 1.1 for earlier, last in zip(medians[1], medians[3], strict=True)):
        sys.exit("the last quarter holds over a tenth more than the second")


if __name__ == "__main__":
    main()
