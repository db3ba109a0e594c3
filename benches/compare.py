"""Measures what exporters cost on GPU 0, in turn: ours, ours with owners, and each --peer.

The GPU must be idle. Needs PyTorch and a C compiler, and wrk for the throughput. It runs in a
network namespace that has only loopback, because some exporters reach outward.
"""

import argparse
import fcntl
import os
import re
import shlex
import shutil
import signal
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from driver import smi
from exporter import Exporter, print_table, pss_mib, release_binary, running
from jobs import Load, load

CLOCK_SAMPLE = re.compile(r"^\w*(cuda_clock|gpu\w*(clock|frequency))\w*\{", re.M | re.I)
STARTS = 5
SETTLING_SECONDS = 3
BLOCK_SECONDS = 2
LOADS = {"load": ("bf16", "Under a bf16 product"), "bursts": ("starved", "Under a starved job")}
BARE_PROGRAM = """
#include <dlfcn.h>
#include <stdio.h>
int main(void) {
    int (*init)(void) = dlsym(dlopen("libnvidia-ml.so.1", RTLD_NOW), "nvmlInit_v2");
    printf("%d\\n", init());
    fflush(stdout);
    return getchar() != EOF;
}
"""


@dataclass
class Subject:
    name: str
    address: str
    command: str

    @contextmanager
    def serving(self) -> Iterator[tuple[Exporter, float]]:
        """With the seconds that its first clock reading took."""
        with running(shlex.split(self.command), self.address) as exporter:
            yield exporter, exporter.wait_for(CLOCK_SAMPLE.search)


def confine(binary: str) -> None:
    """Starts this program again in a new network namespace, and there brings loopback up."""
    if "BENCHMARK_CONFINED" not in os.environ:
        user = ["--map-root-user"] if os.geteuid() else []
        command = ["unshare", "--net", *user, sys.executable, *sys.argv, f"--binary={binary}"]
        os.execvpe("unshare", command, {**os.environ, "BENCHMARK_CONFINED": "1"})
    set_flags, up = 0x8914, 1
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))


def bare_init_mib() -> float:
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/bare"
        compiler = ["cc", "-x", "c", "-", "-o", program, "-ldl"]
        subprocess.run(compiler, input=BARE_PROGRAM.encode(), check=True)
        with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as bare:
            if bare.stdout is None or bare.stdout.readline() != b"0\n":
                raise RuntimeError("nvmlInit failed")
            return pss_mib(bare.pid)


def scrapes_per_second(exporter: Exporter) -> str:
    if exporter.address.startswith("/"):
        return "wrk needs TCP"
    command = ["wrk", "-t2", "-c16", "-d3s", f"http://{exporter.address}/metrics"]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    if "Non-2xx" in report:
        raise RuntimeError(f"scrapes were refused:\n{report}")
    return f"{float(report.split('Requests/sec:')[1].split()[0]):,.0f}"


def throughput_row(subject: Subject) -> list[object]:
    with subject.serving() as (exporter, _):
        return [subject.name, scrapes_per_second(exporter)]


def idle_row(subject: Subject, seconds: int, interval: int) -> list[object]:
    starts = []
    for _ in range(STARTS):
        with subject.serving() as (exporter, took):
            starts.append(took)
            if len(starts) == STARTS:
                exporter.cost(SETTLING_SECONDS)
                cost, series = exporter.cost(seconds, interval), len(exporter.scrape().series)
    return [subject.name, series, round(statistics.median(starts) * 1e3), *cost]


def loaded_row(subject: Subject, seconds: int, interval: int) -> list[object]:
    with subject.serving() as (exporter, _):
        exporter.cost(SETTLING_SECONDS)
        return [subject.name, *exporter.cost(seconds, interval)]


def effect_row(subject: Subject, work: Load, kind: str, seconds: int) -> list[object]:
    """Freezes and thaws the exporter in turn, so that a drift in the job's speed cancels out."""

    def speed(is_running: bool) -> float:
        exporter.signal(signal.SIGCONT if is_running else signal.SIGSTOP)
        start = time.time()
        for _ in range(BLOCK_SECONDS):
            time.sleep(1)
            if is_running:
                exporter.fetch_bytes()
        return work.rate(start, time.time())

    work.do(kind)
    changes = []
    with subject.serving() as (exporter, _):
        time.sleep(SETTLING_SECONDS)
        for pair in range(max(2, seconds // BLOCK_SECONDS // 2)):
            speeds = {
                is_running: speed(is_running) for is_running in (pair % 2 == 0, pair % 2 == 1)
            }
            changes.append(speeds[True] / speeds[False] - 1)
        exporter.signal(signal.SIGCONT)
    noise = 2 * statistics.stdev(changes) / len(changes) ** 0.5
    return [kind, f"{speeds[False]:,.0f}", f"{statistics.mean(changes):+.2%}", f"{noise:.2%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", help="our exporter; by default a release build is made")
    parser.add_argument("--seconds", type=int, default=60, help="of each measurement")
    parser.add_argument("--scrape-interval", type=int, default=1, help="in seconds")
    parser.add_argument(
        "--peer",
        nargs=3,
        action="append",
        default=[],
        metavar=("NAME", "ADDRESS", "COMMAND"),
        help="ADDRESS is 127.0.0.1:PORT, or the path of a unix socket; repeatable",
    )
    parts = ["idle", "throughput", *LOADS, "job"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    if "throughput" in arguments.only and not shutil.which("wrk"):
        parser.error("throughput needs wrk; install it, or give --only idle load bursts job")
    if not 0 < arguments.scrape_interval <= arguments.seconds:
        parser.error("--scrape-interval must be from 1 to --seconds")
    binary = release_binary(arguments.binary)
    confine(binary)

    address, seconds, interval = "127.0.0.1:10075", arguments.seconds, arguments.scrape_interval
    command = [binary, f"--web.listen-address={address}", "--log.level=warn"]
    ours = Subject("cuda-exporter", address, shlex.join(command))
    with_owners = Subject("with owners", address, shlex.join([*command, "--collector.workload"]))
    subjects = [ours, with_owners, *(Subject(*peer) for peer in arguments.peer)]
    name, version, os.environ["CUDA_VISIBLE_DEVICES"] = smi("gpu", "name,driver_version,uuid")[0]
    print(f"{name}, driver {version}; a bare nvmlInit has {bare_init_mib():.2f} MiB PSS\n")

    cost = ["CPU, ms/s", "PSS, MiB", "Median scrape, ms"]
    if "idle" in arguments.only:
        heading = ["Idle GPU", "Series", "First clock, ms", *cost]
        print_table([heading, *(idle_row(subject, seconds, interval) for subject in subjects)])
    if "throughput" in arguments.only:
        print_table([["Idle GPU", "Scrapes/s"], *map(throughput_row, subjects)])
    with load() as work:
        for part, (kind, heading_cell) in LOADS.items():
            if part in arguments.only:
                work.do(kind)
                rows = [loaded_row(subject, seconds, interval) for subject in subjects]
                print_table([[heading_cell, *cost], *rows])
        if "job" in arguments.only:
            rows = [effect_row(ours, work, kind, seconds) for kind in ("launches", "allocations")]
            print_table([["Job", "Calls/s", "Change", "Noise"], *rows])


if __name__ == "__main__":
    main()
