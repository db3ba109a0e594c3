"""Starts an exporter, scrapes it, and accounts for what its process tree costs."""

import ctypes
import http.client
import os
import re
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TextIO

ROOT = Path(__file__).resolve().parents[1]
MIB = 1 << 20
SAMPLE = re.compile(r"^([a-zA-Z_:][\w:]*)(?:\{(.*)\})? (\S+)", re.MULTILINE)
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')

# No program that a benchmark starts may touch this machine's own store.
STATE = tempfile.TemporaryDirectory()
os.environ["CUDA_EXPORTER_STATE_DIR"] = STATE.name


def release_binary(given: str | None) -> str:
    if given:
        return str(Path(given).resolve())
    subprocess.run(["cargo", "build", "--release"], cwd=ROOT, check=True)
    return str(ROOT / "target/release/cuda-exporter")


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


class Scrape:
    def __init__(self, text: str) -> None:
        self.text = text
        self.series = [
            (name, dict(LABEL.findall(labels)), float(value))
            for name, labels, value in SAMPLE.findall(text)
        ]

    def all(self, metric: str, /, **labels: str) -> list[float]:
        return [v for n, has, v in self.series if n == metric and labels.items() <= has.items()]

    def value(self, metric: str, /, **labels: str) -> float:
        found = self.all(metric, **labels)
        if len(found) != 1:
            raise LookupError(f"{len(found)} series match {metric} {labels}")
        return found[0]


class Connection(http.client.HTTPConnection):
    """To host:port, or to the path of a unix socket."""

    def __init__(self, address: str) -> None:
        super().__init__("localhost" if address.startswith("/") else address, timeout=10)
        self.address = address

    def connect(self) -> None:
        if not self.address.startswith("/"):
            return super().connect()
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self.address)


class Exporter:
    def __init__(self, process: subprocess.Popen[bytes], address: str, started: float) -> None:
        self.process, self.address, self.started = process, address, started
        # Kept open between scrapes, as Prometheus keeps its own.
        self.connection = Connection(address)

    def fetch_bytes(self, query: str = "") -> bytes:
        try:
            self.connection.request("GET", f"/metrics{query}")
            reply = self.connection.getresponse()
            if reply.status != 200:
                raise ConnectionError(f"status {reply.status}")
            return reply.read()
        except (OSError, http.client.HTTPException):
            self.connection.close()
            raise

    def fetch(self) -> str:
        return self.fetch_bytes().decode()

    def scrape(self) -> Scrape:
        return Scrape(self.fetch())

    def wait_for(self, holds: Callable[[str], object], period: float = 0.002) -> float:
        """The seconds from its start until a scrape satisfied `holds`."""
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline and self.process.poll() is None:
            try:
                if holds(self.fetch()):
                    return time.monotonic() - self.started
            except (OSError, http.client.HTTPException):
                pass
            time.sleep(period)
        raise TimeoutError(f"{self.process.args!r} did not serve what was awaited")

    def pids(self) -> list[int]:
        parents = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            try:
                parents[int(stat.parent.name)] = int(stat_fields(stat)[1])
            except OSError:
                continue
        tree = [self.process.pid]
        for pid in tree:
            tree.extend(child for child, parent in parents.items() if parent == pid)
        return tree

    def cpu_seconds(self) -> float:
        """From each process's nanosecond clock, and in ticks for children that have ended."""
        total = 0.0
        for pid in self.pids():
            clock = ctypes.c_int()
            if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0:
                ended = stat_fields(Path(f"/proc/{pid}/stat"))[13:15]
                total += time.clock_gettime(clock.value) + sum(map(int, ended)) / 100
        return total

    def pss_mib(self) -> float:
        return sum(map(pss_mib, self.pids()))

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def cost(self, seconds: int, scrape_interval: int = 1) -> "Cost":
        latencies, cpu, start = [], self.cpu_seconds(), time.monotonic()
        for second in range(scrape_interval, seconds + 1, scrape_interval):
            time.sleep(max(0, start + second - time.monotonic()))
            before = time.perf_counter()
            self.fetch_bytes()
            latencies.append(time.perf_counter() - before)
        elapsed = time.monotonic() - start
        cpu = (self.cpu_seconds() - cpu) / elapsed
        return Cost(cpu * 1e3, self.pss_mib(), statistics.median(latencies) * 1e3)


class Cost(NamedTuple):
    cpu_ms_per_second: float
    pss_mib: float
    median_scrape_ms: float


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """In Markdown; the first row is the heading."""
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        cells = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def stat_fields(stat: Path) -> list[str]:
    """From the third, the state, on."""
    return stat.read_text().rpartition(")")[2].split()


def pss_mib(pid: int) -> float:
    maps = Path(f"/proc/{pid}/smaps").read_text()
    return sum(map(int, re.findall(r"^Pss: +(\d+) kB", maps, re.MULTILINE))) / 1024


@contextmanager
def running(
    command: Sequence[str],
    address: str,
    env: Mapping[str, str] | None = None,
    log: TextIO | None = None,
) -> Iterator[Exporter]:
    state = tempfile.mkdtemp(dir=STATE.name)
    # The command may run as another user.
    os.chmod(STATE.name, 0o711)
    os.chmod(state, 0o777)
    started = time.monotonic()
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=log,
        env={**os.environ, "CUDA_EXPORTER_STATE_DIR": state, **(env or {})},
        process_group=0,
    )
    exporter = Exporter(process, address, started)
    try:
        yield exporter
    finally:
        exporter.connection.close()
        exporter.signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(2)
        if process.returncode is None:
            exporter.signal(signal.SIGKILL)
            process.wait()
