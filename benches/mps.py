"""The part of the hardware check that runs a job as a client of MPS. Needs NVIDIA's MPS programs."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from checking import Check, has_table_cores, next_poll, rate
from driver import smi
from exporter import Exporter
from jobs import load

CONTROL = "nvidia-cuda-mps-control"


@contextmanager
def daemon() -> Iterator[list[str]]:
    """Gives the prefix with which a command becomes its client. No other program finds it."""
    with tempfile.TemporaryDirectory() as folder:
        prefix = ["env", *(f"CUDA_MPS_{kind}_DIRECTORY={folder}" for kind in ("PIPE", "LOG"))]
        with subprocess.Popen([*prefix, CONTROL, "-f"], stderr=subprocess.DEVNULL) as control:
            try:
                while not Path(folder, "control").exists() and control.poll() is None:
                    time.sleep(0.05)
                yield prefix
            finally:
                subprocess.run([*prefix, CONTROL], input=b"quit\n", timeout=20, check=True)


def share(exporter: Exporter, metric: str, **labels: str) -> float:
    before = next_poll(exporter)
    time.sleep(1.5)
    return rate(before, next_poll(exporter), metric, **labels)


def mps(check: Check) -> None:
    with (
        daemon() as client,
        check.serve() as by_default,
        check.serve("--collector.workload") as with_owners,
    ):
        with_owners.wait_for(has_table_cores)
        with load(client) as work:
            work.do("bf16")
            time.sleep(1.5)
            busy = share(with_owners, "cuda_workload_busy_seconds_total")
            check.expect(busy > 0.9, f"the only owner is the client, and is busy {busy:.2f}")
        time.sleep(2)
        left = [Path(name).name for (name,) in smi("compute-apps", "process_name")]
        check.expect(left == ["nvidia-cuda-mps-server"], f"the server stays on the GPU: {left}")
        for name, exporter in (("by default", by_default), ("with owners", with_owners)):
            free = share(exporter, "cuda_gpu_seconds_total", mode="free")
            check.expect(free > 0.99, f"and the GPU is free {free:.2f} of the time, {name}")
