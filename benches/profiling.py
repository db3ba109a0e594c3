"""The hardware check's part for the profiling collector. It takes six minutes, and needs CUPTI."""

import re
import statistics
import subprocess
import time
from pathlib import Path

from checking import POLL_TIME, Check, next_poll, rate
from commands import under_run
from exporter import Exporter, Scrape
from jobs import BURSTS, JOBS, REAL_JOBS, Load, load

ON = "--collector.profiling"
MEMORY_SECONDS = 300
# The FLOP of the other jobs are shown and not judged, since their spans hold few steps.
JUDGED = ("bf16", "fp32", "train_bf16")


def wait_until_up(exporter: Exporter) -> None:
    exporter.wait_for(lambda text: Scrape(text).all("cuda_profiling_up") == [1], period=0.05)


def sampler_memory(exporter: Exporter) -> tuple[int, float]:
    """Its PID, and its MiB of RSS. PSS would move as jobs come to share its libraries."""
    for pid in exporter.pids():
        status = Path(f"/proc/{pid}/status").read_text()
        if "cuda-exp-cupti" in status:
            return pid, int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) / 1024
    raise LookupError("no sampler is running")


def run_job(check: Check, exporter: Exporter, work: Load, name: str, counters: str) -> None:
    work.do(name)
    time.sleep(1.5)
    before = next_poll(exporter)
    time.sleep(9.5)
    after, job = next_poll(exporter), JOBS[name]
    if name in REAL_JOBS:
        busy = rate(before, after, "cuda_busy_seconds_total")
        sm = rate(before, after, "cuda_sm_active_seconds_total")
        dram = after.value("cuda_dram_active_ratio")
        pcie = rate(before, after, "cuda_pcie_receive_bytes_total") / 1e9
        kinds = [has["kind"] for n, has, value in after.series if n == "cuda_bottleneck" and value]
        seen = f"busy {busy:.2f}, SMs {sm:.2f}, DRAM {dram:.2f}, {pcie:.1f} GB/s in"
        check.expect(kinds == [job.bottleneck], f"{name} is {kinds}: {seen}")
    if job.precisions and work.flop(before.value(POLL_TIME), after.value(POLL_TIME)):
        after.value("cuda_achieved_flops_info", counters=counters, clock="counted")
        found = rate(before, after, "cuda_achieved_flop_total", precision=job.precisions[0]) / 1e12
        timed = work.rate(before.value(POLL_TIME), after.value(POLL_TIME)) / 1e12
        what = f"{name} TFLOP/s by {counters}"
        if name in JUDGED:
            check.expect_near(what, found, timed, 0.03)
        else:
            print(f"     {what}: {found:.5g} against {timed:.5g} ({found / timed - 1:+.2%})")


def without_gpm(check: Check, work: Load) -> None:
    """As on an A100. One sampler runs throughout, so that its memory can be watched."""
    with check.serve(ON, "--no-collector.gpm", "--poll.window=8s") as exporter:
        wait_until_up(exporter)
        start, (first_pid, at_start) = time.monotonic(), sampler_memory(exporter)
        for name in (*REAL_JOBS, "bf16", "fp32", *BURSTS):
            run_job(check, exporter, work, name, "cupti")

        work.do("int8")
        command = [check.binary, "--once", "--gpu=0", ON]
        second = Scrape(subprocess.run(command, capture_output=True, text=True).stdout)
        refused = second.all("cuda_profiling_failure_info", reason="in_use")
        check.expect(refused, "a second sampler is told that the counters are in use")
        time.sleep(2)
        scrape = exporter.scrape()
        if scrape.all("cuda_tensor_active_ratio"):
            flops = scrape.value("cuda_achieved_flops", precision="tensor_fp16")
            check.expect(flops < 1e12, f"an INT8 product counts as {flops:.3g} FP16 FLOP/s")
        else:
            print("     INT8 is not checked: CUPTI's counters do not tell tensor formats apart")

        work.do("train_bf16")
        cost = exporter.cost(max(10, round(start + MEMORY_SECONDS - time.monotonic())))
        (pid, at_end), seconds = sampler_memory(exporter), time.monotonic() - start
        check.expect(
            pid == first_pid and at_end - at_start < 1,
            f"the sampler's RSS went from {at_start:.1f} to {at_end:.1f} MiB in {seconds:.0f} s",
        )
        rejected = exporter.scrape().value("cuda_rejected_readings_total")
        check.expect(rejected == 0, f"{rejected:g} readings rejected")
        print(
            f"     in all, {cost.cpu_ms_per_second:.1f} ms of CPU a second, PSS {cost.pss_mib:.0f} MiB"
        )


def slowdown(check: Check, exporter: Exporter, work: Load) -> None:
    """Of the job that is running, in alternate spans with the sampler and without."""

    def speed() -> float:
        start = time.time()
        time.sleep(3.5)
        return work.rate(start, time.time())

    pid, losses = str(exporter.process.pid), []
    for _ in range(4):
        wait_until_up(exporter)
        beside = speed()
        subprocess.run([check.binary, "pause", pid, "--only=profiling"], check=True)
        losses.append(1 - beside / speed())
        subprocess.run([check.binary, "resume", pid], check=True)
    each = ", ".join(f"{loss:+.2%}" for loss in losses)
    mean = statistics.mean(losses)
    check.expect(mean <= 0.015, f"training is {mean:+.2%} slower beside the sampler ({each})")


def profiling(check: Check) -> None:
    # With GPM off, only CUPTI's counters can show that the job is bound by arithmetic.
    with under_run(check, "train_bf16", 8, ON, "--no-collector.gpm"):
        pass
    with load() as work:
        without_gpm(check, work)
        with check.serve(ON, "--poll.window=8s") as exporter:
            wait_until_up(exporter)
            has_gpm = exporter.scrape().all("cuda_achieved_flops_info", counters="gpm")
            run_job(check, exporter, work, "train_bf16", "gpm" if has_gpm else "cupti")
            slowdown(check, exporter, work)
