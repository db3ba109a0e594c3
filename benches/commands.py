"""The part of the hardware check that tries the commands, and prints what a person would see."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from checking import Check, has_table_cores
from driver import smi
from exporter import Exporter, free_address
from jobs import JOBS

JOBS_SCRIPT = str(Path(__file__).with_name("jobs.py"))


def show(check: Check, address: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    print("$ cuda-exporter", *arguments, flush=True)
    command = [check.binary, f"--web.listen-address={address}", "--gpu=0", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    print(result.stdout + result.stderr, end="", flush=True)
    return result


def median_ms(commands: Sequence[Sequence[str]], rounds: int) -> list[float]:
    """The commands take turns, so that a slow spell of the machine hits them alike."""
    times: list[list[float]] = [[] for _ in commands]
    for _ in range(rounds):
        for command, own in zip(commands, times, strict=True):
            start = time.perf_counter()
            result = subprocess.run(command, capture_output=True, text=True)
            own.append((time.perf_counter() - start) * 1e3)
            if result.returncode:
                raise RuntimeError(f"{command} failed: {result.stderr}")
    return [statistics.median(own) for own in times]


def time_status(check: Check, address: str, absent: str) -> None:
    def status(at: str) -> list[str]:
        return [check.binary, "status", "--gpu=0", f"--web.listen-address={at}"]

    ours, theirs = median_ms([status(address), ["nvidia-smi", "--id=0"]], rounds=9)
    check.expect(ours <= theirs, f"status takes {ours:.0f} ms, and nvidia-smi {theirs:.0f} ms")
    print(f"     status with no exporter takes {median_ms([status(absent)], rounds=3)[0]:.0f} ms")


def pick_and_check(check: Check, address: str, source: str, is_idle: bool) -> None:
    when = f"{'idle' if is_idle else 'under load'}, from {source}"
    picked = show(check, address, "pick")
    expected = (0, smi("gpu", "uuid")[0][0] + "\n") if is_idle else (1, "")
    check.expect((picked.returncode, picked.stdout) == expected, f"pick, {when}")
    check.expect(show(check, address, "check").returncode == 0, f"check passes, {when}")


@contextmanager
def under_run(
    check: Check, name: str, seconds: int, *flags: str
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts `run` on a job. When the block ends, waits for the report and checks its advice."""
    with tempfile.NamedTemporaryFile("r", suffix=".json") as saved:
        job = [sys.executable, JOBS_SCRIPT, name, str(seconds)]
        command = [check.binary, "run", "--gpu=0", *flags, "--json", saved.name, "--", *job]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            yield process
            output = process.communicate()[0].decode()
        print("$ cuda-exporter run", *flags, "-- python3 benches/jobs.py", name, seconds)
        print(output, end="")
        report = json.loads(saved.read() or "{}")
    check.expect(report["subject"] == "the command", "run finds the job's own processes")
    check.expect(not report["notes"], "run notes no gap and no fault")
    kinds, expected = [gpu["bottleneck"] for gpu in report["gpus"]], JOBS[name].bottleneck
    check.expect(
        process.returncode == 0 and kinds == [expected],
        f"run names {kinds} for {name}, whose bottleneck is {expected}",
    )


def wait_for_steady_work(exporter: Exporter, job: subprocess.Popen[bytes]) -> None:
    while exporter.scrape().all("cuda_bottleneck", kind="compute") != [1] and job.poll() is None:
        time.sleep(0.1)


def commands(check: Check) -> None:
    absent = free_address()
    # The window is short, so that it holds only the load when status is asked.
    with check.serve("--poll.window=2s") as exporter:
        exporter.wait_for(has_table_cores)
        sources = {exporter.address: "the exporter", absent: "the driver"}
        show(check, exporter.address, "status")
        time_status(check, exporter.address, absent)
        for address, source in sources.items():
            pick_and_check(check, address, source, is_idle=True)
        with under_run(check, "train_bf16", 8) as job:
            wait_for_steady_work(exporter, job)
            for address, source in sources.items():
                text = show(check, address, "status").stdout
                check.expect("well used" in text, f"status names the bottleneck, from {source}")
                pick_and_check(check, address, source, is_idle=False)
    with under_run(check, "starved", 5):
        pass
