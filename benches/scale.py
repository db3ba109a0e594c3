"""How the cost grows with the machine: busy fake GPUs whose calls are as slow as an H100's."""

import argparse
import time
from itertools import pairwise
from typing import Any

from exporter import Exporter, print_table
from fake import Machine, build, machine

BUSY = {"utilization": 100, "throttle": 4, "gpm": {"graphics": 100, "sm": 95, "tensor": 90}}
SLICES = 7
SCRAPE_INTERVAL = 10


def slice_and_fill(host: Machine, processes: int) -> None:
    """Each process has an owner of its own, and every other one is a Slurm job with an allocation."""
    gpus = host.scenario["gpus"]
    (host.folder / "slurm").mkdir()
    for board in gpus:
        one = {"profile": "1g.10gb", "sms": 16, "memory": {"total": 10 << 30}, "gpm": BUSY["gpm"]}
        board.update(mig=True, slices=[{**one, "gpu_instance": n} for n in range(SLICES)])
        board["processes"] = []
    for number in range(processes):
        pid, gpu, instance = 1000 + number, number % len(gpus), number % SLICES
        gpus[gpu]["processes"].append({**host.start_process(pid), "slice": [instance, 0]})
        if number % 2:
            (host.folder / f"proc/{pid}/cgroup").write_text(f"0::/slurmstepd.scope/job_{pid}\n")
            with open(host.folder / f"slurm/{gpu}.{instance}", "a") as mapping:
                mapping.write(f"{pid} 1000\n")


def longest_poll_interval(exporter: Exporter, seconds: int) -> int:
    """Of any GPU, in milliseconds."""
    polls: dict[str, set[float]] = {}
    start = time.monotonic()
    for tick in range(2 * seconds + 1):
        time.sleep(max(0, start + tick / 2 - time.monotonic()))
        # A whole scrape of the largest machines would take longer than a poll.
        for line in exporter.fetch_bytes("?collect[]=clocks").decode().splitlines():
            if line.startswith("cuda_last_poll_timestamp_seconds"):
                series, value = line.rsplit(" ", 1)
                polls.setdefault(series, set()).add(float(value))
    gap = max(b - a for times in polls.values() for a, b in pairwise(sorted(times)))
    return round(gap * 1e3)


def row(gpus: int, processes: int, seconds: int) -> list[object]:
    scenario: dict[str, Any] = {"gpus": [dict(BUSY) for _ in range(gpus)], "real_costs": True}
    name, flags = str(gpus), []
    with machine(scenario) as host:
        if processes:
            slice_and_fill(host, processes)
            name += f", with {SLICES} slices each and {processes:,} owners"
            flags = ["--collector.process", f"--slurm.mapping-dir={host.folder}/slurm"]
        with host.serve(*flags) as exporter:
            exporter.wait_for(lambda text: 'cuda_driver_up{library="cuda"} 1' in text, period=0.1)
            exporter.cost(5)
            cost, scrape = exporter.cost(seconds, SCRAPE_INTERVAL), exporter.scrape()
            if sum(scrape.all("cuda_gpu_up")) != gpus:
                raise RuntimeError("not every GPU is up")
            if sum(scrape.all("cuda_processes")) != processes:
                raise RuntimeError("not every process is listed")
            if sum(scrape.all("cuda_allocation_info")) != processes // 2:
                raise RuntimeError("not every job has its allocation")
            return [name, len(scrape.series), *cost, longest_poll_interval(exporter, seconds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=30, help="of each measurement")
    seconds = parser.parse_args().seconds
    build()
    heading = ["GPUs", "Series", "CPU, ms/s", "PSS, MiB", "Median scrape, ms"]
    heading.append("Longest poll interval, ms")
    machines = [(1, 0), (8, 0), (80, 0), (8, 1000), (80, 2500), (80, 10_000)]
    print_table([heading, *(row(gpus, processes, seconds) for gpus, processes in machines)])


if __name__ == "__main__":
    main()
