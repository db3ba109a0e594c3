"""The hardware check: holds the exporter against nvidia-smi, the driver and timed work on GPU 0.

The GPU must be idle. Needs PyTorch; `profiling` also needs CUPTI, `mps` NVIDIA's MPS programs, and
the last three parts root. Changes no setting.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time

from checking import POLL_TIME, Check, has_table_cores, next_poll, rate
from commands import commands
from driver import energy_joules, smi
from exporter import MIB, Exporter, Scrape, release_binary
from isolation import owners, sidecar, unprivileged
from jobs import load
from mps import mps
from profiling import profiling
from real_jobs import real_jobs
from reservations import reservations

# NVIDIA's library takes 19 of these, and the program's own code, with SQLite, about 11.
MAX_PSS_MIB = 35

# nvidia-smi's field, our series, the size of its unit, and how far two readings may be apart.
SHARED_READINGS = [
    ("clocks.sm", "cuda_clock_hertz", {"clock": "sm"}, 1e6, 120),
    ("clocks.mem", "cuda_clock_hertz", {"clock": "memory"}, 1e6, 0),
    ("clocks.max.sm", "cuda_clock_max_hertz", {"clock": "sm"}, 1e6, 0),
    ("memory.total", "cuda_memory_total_bytes", {}, MIB, 1),
    ("memory.used", "cuda_memory_used_bytes", {}, MIB, 1),
    ("power.draw", "cuda_power_watts", {}, 1, 15),
    ("enforced.power.limit", "cuda_power_limit_watts", {}, 1, 0),
    ("temperature.gpu", "cuda_temperature_celsius", {"sensor": "gpu"}, 1, 2),
]


def agree_with_smi(check: Check, exporter: Exporter, when: str) -> None:
    scrape = next_poll(exporter)
    theirs = smi("gpu", ",".join(field for field, *_ in SHARED_READINGS))[0]
    for (field, metric, labels, unit, slack), text in zip(SHARED_READINGS, theirs, strict=True):
        ours = scrape.value(metric, **labels) / unit
        check.expect(abs(ours - float(text)) <= slack, f"{when} {field}: {ours:g}, smi {text}")


def start(check: Check) -> None:
    clocks, cores = [], []
    for _ in range(5):
        with check.serve() as exporter:
            clocks.append(exporter.wait_for(lambda text: "cuda_clock_hertz{" in text) * 1e3)
            cores.append(exporter.wait_for(has_table_cores) * 1e3)
    for what, times, limit in (("first clock", clocks, 110), ("the table's cores", cores, 400)):
        each = ", ".join(f"{ms:.0f}" for ms in times)
        check.expect(statistics.median(times) <= limit, f"{what} after {each} ms")
    once = subprocess.Popen([check.binary, "--once"], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(once.pid, 0)
    check.expect(status == 0, f"--once exits with {os.waitstatus_to_exitcode(status)}")
    largest = usage.ru_maxrss / 1024
    check.expect(largest < 200, f"the largest process of a start peaks at {largest:.0f} MiB RSS")


def idle(check: Check) -> None:
    with check.serve() as exporter:
        exporter.wait_for(has_table_cores)
        time.sleep(5)
        scrape = exporter.scrape()
        facts = [
            scrape.value("cuda_multiprocessors"),
            scrape.value("cuda_cores_per_multiprocessor"),
            scrape.value("cuda_cores"),
            scrape.value("cuda_clock_rated_hertz", clock="sm") / 1e9,
            round(scrape.value("cuda_rated_flops", precision="fp32") / 1e12, 1),
        ]
        name = smi("gpu", "name")[0][0]
        is_known = name in ("NVIDIA H100 80GB HBM3", "NVIDIA H200")
        check.expect(
            facts == [132, 128, 16896, 1.98, 66.9] if is_known else facts[0] * facts[1] == facts[2],
            "{}: {:g} SMs x {:g} = {:g} cores, {:g} GHz, {:g} TFLOP/s".format(name, *facts),
        )
        check.expect(scrape.value("cuda_cores_mismatch") == 0, "NVML counts the same cores")
        successes = scrape.all("cuda_collector_success")
        check.expect(successes and all(successes), f"{len(successes)} collectors work")
        agree_with_smi(check, exporter, "idle")
        users = smi("compute-apps", "pid")
        check.expect(not users, f"the GPU's process list: {users}")
        check.expect(exporter.pss_mib() < MAX_PSS_MIB, f"PSS {exporter.pss_mib():.1f} MiB")


def measure(check: Check) -> None:
    run = subprocess.run([check.binary, "measure", "--gpu=0"], stdout=subprocess.PIPE, text=True)
    print(run.stdout, end="")
    rows = re.findall(r"(FP\d\d) +(\d+) +\S+ +(\d+)", run.stdout)
    agree = len(rows) == 2 and all(measured == table for _, measured, table in rows)
    check.expect(run.returncode == 0 and agree, "measured lanes are the table's")


def accounting(check: Check) -> None:
    with check.serve() as exporter, load() as work:
        exporter.wait_for(has_table_cores)
        peak = exporter.scrape().value("cuda_clock_peak_hertz", clock="sm")

        def expect_flops(before: Scrape, after: Scrape, precision: str) -> None:
            found = rate(before, after, "cuda_achieved_flop_total", precision=precision)
            timed = work.rate(before.value(POLL_TIME), after.value(POLL_TIME))
            check.expect_near(f"{precision} TFLOP/s", found / 1e12, timed / 1e12, 0.03)

        def steady(kind: str, seconds: float) -> tuple[Scrape, Scrape]:
            work.do(kind)
            time.sleep(2)
            before = next_poll(exporter)
            time.sleep(seconds - 0.5)
            return before, next_poll(exporter)

        energy_joules()
        work.do("bf16")
        time.sleep(2)
        before, joules = next_poll(exporter), energy_joules()
        cpu = exporter.cost(59).cpu_ms_per_second
        after, joules = next_poll(exporter), energy_joules() - joules

        expect_flops(before, after, "tensor_fp16")
        ours = after.value("cuda_energy_joules_total") - before.value("cuda_energy_joules_total")
        check.expect_near("joules in a minute", ours, joules, 0.02)
        check.expect(cpu <= 5, f"CPU under load, scraped each second: {cpu:.2f} ms/s")
        now, highest = (after.value(f"cuda_clock{n}_hertz", clock="sm") for n in ("", "_peak"))
        capped = after.value("cuda_throttle_active", reason="power_cap")
        check.expect(
            capped and now < highest >= peak,
            f"power_cap {capped:g}: SM clock {now / 1e6:g} MHz, peak {highest / 1e6:g}",
        )
        graphics = after.value("cuda_graphics_active_ratio")
        check.expect(graphics > 0.95, f"graphics activity {graphics:.3f}")
        lost = rate(before, after, "cuda_throttle_lost_seconds_total", reason="power_cap")
        check.expect(lost > 0, f"{lost:.3f} s lost to power_cap each second")
        mean = rate(before, after, "cuda_energy_joules_total")
        spike = after.value("cuda_power_window_max_watts")
        check.expect(spike > mean, f"power: window maximum {spike:.0f} W, mean {mean:.0f} W")
        agree_with_smi(check, exporter, "loaded")
        users = {int(pid) for (pid,) in smi("compute-apps", "pid")}
        check.expect(users == {work.process.pid}, f"only the load is in the process list: {users}")

        expect_flops(*steady("fp32", 6), "fp32")

        before, after = steady("spin", 3)
        busy = rate(before, after, "cuda_busy_seconds_total")
        share = max(
            rate(before, after, "cuda_achieved_flop_total", precision=precision)
            / after.value("cuda_rated_flops", precision=precision)
            for precision in ("fp32", "fp64", "tensor_fp16")
        )
        check.expect(
            busy > 0.95 and share < 0.005,
            f"one spinning thread: {busy:.0%} busy, {share:.3%} of rated FLOP/s",
        )
        rejected = after.value("cuda_rejected_readings_total")
        check.expect(rejected == 0, f"{rejected:g} readings rejected")
        check.expect(
            exporter.pss_mib() < MAX_PSS_MIB, f"PSS after the load {exporter.pss_mib():.1f} MiB"
        )


PARTS = {
    part.__name__: part
    for part in (
        start,
        idle,
        measure,
        accounting,
        real_jobs,
        profiling,
        commands,
        reservations,
        mps,
        unprivileged,
        owners,
        sidecar,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", help="the exporter; by default a release build is made")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), metavar="PART")
    arguments = parser.parse_args()
    # A copy, so that another user can run it.
    folder = tempfile.TemporaryDirectory()
    os.chmod(folder.name, 0o755)
    check = Check(shutil.copy(release_binary(arguments.binary), f"{folder.name}/cuda-exporter"))
    name, version, uuid = smi("gpu", "name,driver_version,uuid")[0]
    os.environ["CUDA_VISIBLE_DEVICES"] = uuid
    print(f"{name}, driver {version}")
    check.run_parts(PARTS, arguments.only)
    folder.cleanup()
    sys.exit(f"{check.failures} failed" if check.failures else 0)


if __name__ == "__main__":
    main()
