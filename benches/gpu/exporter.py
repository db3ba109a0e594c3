"""Starts an exporter, scrapes it, and accounts for what its process tree costs."""

import ctypes
import http.client
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MIB = 1 << 20
SAMPLE = re.compile(r"^([a-zA-Z_:][\w:]*)(?:\{(.*)\})? (\S+)", re.MULTILINE)
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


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


@dataclass
class Exporter:
    process: subprocess.Popen[bytes]
    address: str
    """host:port, or the path of a unix socket."""
    started: float

    def connect(self) -> http.client.HTTPConnection:
        if not self.address.startswith("/"):
            return http.client.HTTPConnection(self.address, timeout=10)
        connection = http.client.HTTPConnection("localhost")
        stream = socket.socket(socket.AF_UNIX)
        stream.settimeout(10)
        try:
            stream.connect(self.address)
        except OSError:
            stream.close()
            raise
        connection.sock = stream
        return connection

    def fetch(self) -> str:
        connection = self.connect()
        try:
            connection.request("GET", "/metrics")
            reply = connection.getresponse()
            if reply.status != 200:
                raise ConnectionError(f"status {reply.status}")
            return reply.read().decode()
        finally:
            connection.close()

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


def stat_fields(stat: Path) -> list[str]:
    """From the third, the state, on."""
    return stat.read_text().rpartition(")")[2].split()


def pss_mib(pid: int) -> float:
    maps = Path(f"/proc/{pid}/smaps").read_text()
    return sum(map(int, re.findall(r"^Pss: +(\d+) kB", maps, re.MULTILINE))) / 1024


@contextmanager
def running(command: Sequence[str], address: str) -> Iterator[Exporter]:
    started = time.monotonic()
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    try:
        yield Exporter(process, address, started)
    finally:
        process.terminate()
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
