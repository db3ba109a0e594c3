"""Records each job of losing_jobs.py on GPU 0, with an index of their right answers and speeds.

It needs root, for the cgroups. PyTorch is imported once and each job is forked, so a job that
fails costs only itself. Recording some of the jobs keeps the others in the index.
"""

import argparse
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from cgroups import slurm_job
from driver import smi
from exporter import ROOT, release_binary
from losing_jobs import LOSING_JOBS, Bench, write_images

PRELOADED = ["torch", "torchvision", "transformers.models.llama.modeling_llama"]
FIRST_JOB = 4201
MAX_START_UP = 60
# For the recorder to start before a job, and to poll once more after it.
MARGIN = 1.2


def work(name: str, folder: Path, duration: float) -> None:
    """Runs in the job's own process. It says through files when it is steady, and how it did."""
    job, bench = LOSING_JOBS[name], Bench(folder, duration)
    step = job.prepare(bench)
    (folder / "steady").touch()
    start, units, bench.paused_seconds = time.monotonic(), 0.0, 0.0
    while (seconds := time.monotonic() - start) < duration:
        units += step()
    print(f"{name}: {units / seconds:.5g} {job.unit} a second", flush=True)
    result = {
        "speed": float(f"{units / seconds:.5g}"),
        "steady_seconds": round(seconds, 2),
        "paused_seconds": round(bench.paused_seconds, 2),
    }
    if job.unit == "FLOP":
        result["flop"] = units
    (folder / "draft").write_text(json.dumps(result))
    (folder / "draft").replace(folder / "result")
    # Its workers and its GPU stay until the whole process group is ended.
    signal.pause()


@contextmanager
def forked(function: Callable[[], None], folder: Path, cgroups: list[Path]) -> Iterator[int]:
    for left_by_the_last_job in ("steady", "result", "checkpoint"):
        (folder / left_by_the_last_job).unlink(missing_ok=True)
    pid = os.fork()
    if pid == 0:
        try:
            os.setpgid(0, 0)
            for procs in cgroups:
                procs.write_text(str(os.getpid()))
            function()
        except Exception:  # noqa: BLE001 (the child must never return into its parent's code)
            traceback.print_exc()
        finally:
            os._exit(1)
    os.setpgid(pid, pid)
    try:
        yield pid
    finally:
        os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def wait_for(file: Path, pid: int, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not file.exists():
        if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            raise RuntimeError("the job failed")
        if time.monotonic() > deadline:
            raise TimeoutError(f"the job wrote no `{file.name}` within {seconds} s")
        time.sleep(0.02)


@contextmanager
def job_folder() -> Iterator[Path]:
    """Does once what every job needs: the imports, and a folder with the images."""
    # A process that has started CUDA cannot use it in a child.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    for module in PRELOADED:
        importlib.import_module(module)
    # /tmp may be in memory, and two of the jobs need a disk.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        write_images(Path(folder))
        yield Path(folder)


@contextmanager
def recorder(program: list[str], output: Path, *more: str) -> Iterator[None]:
    flags = ["--force", "--gpu=0", "--duration=10m", "--keep-owners", *more]
    collectors = ["--collector.process", "--collector.workload"]
    with subprocess.Popen([*program, "record", str(output), *flags, *collectors]) as process:
        try:
            yield
        finally:
            process.terminate()
    if process.returncode:
        raise RuntimeError(f"the recorder ended with status {process.returncode}")


def record(name: str, binary: str, output: Path, folder: Path, duration: float) -> dict[str, Any]:
    job, number = LOSING_JOBS[name], FIRST_JOB + list(LOSING_JOBS).index(name)
    with ExitStack() as stack:
        cgroups = [] if job.limits is None else stack.enter_context(slurm_job(number, job.limits))
        if job.is_whole:
            stack.enter_context(recorder([binary], output))
            stack.callback(time.sleep, MARGIN)
            time.sleep(MARGIN)
        pid = stack.enter_context(forked(lambda: work(name, folder, duration), folder, cgroups))
        wait_for(folder / "steady", pid, MAX_START_UP)
        if not job.is_whole:
            stack.enter_context(recorder([binary], output))
        wait_for(folder / "result", pid, duration + 20)
    return {
        "job": job.what,
        "causes": job.causes,
        "fixes": job.fixes,
        "has_start_up": job.is_whole,
        "unit": job.unit,
        **json.loads((folder / "result").read_text()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="JOB", help=", ".join(LOSING_JOBS))
    parser.add_argument("--binary", help="the exporter; by default a release build is made")
    parser.add_argument("--output", type=Path, default=ROOT / "tests/recordings")
    parser.add_argument("--seconds", type=float, default=12, help="of steady work, at least")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(LOSING_JOBS):
        parser.error(f"there is no job named {min(unknown)}")
    binary = release_binary(arguments.binary)
    [[card, driver]] = smi("gpu", "name,driver_version")
    machine = {"card": card, "driver": driver, "cpus": len(os.sched_getaffinity(0))}

    arguments.output.mkdir(parents=True, exist_ok=True)
    index_file, failed = arguments.output / "index.json", []
    index = json.loads(index_file.read_text()) if index_file.exists() else {}
    with job_folder() as folder:
        for name in arguments.names or LOSING_JOBS:
            draft = folder / "recording"
            try:
                index[name] = record(name, binary, draft, folder, arguments.seconds) | machine
            except (OSError, RuntimeError, LookupError) as error:
                print(f"{name}: {error}", file=sys.stderr)
                failed.append(name)
                continue
            (arguments.output / f"{name}.jsonl").write_bytes(draft.read_bytes())
            index_file.write_text(json.dumps(index, indent=2) + "\n")
    sys.exit(f"not recorded: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
