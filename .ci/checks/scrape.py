"""Lints a scrape with promtool, and queries two fake GPUs through a real Prometheus."""

import math
import re
import subprocess

from harness import ROOT, Prometheus, exporter, fetch, prometheus, scrape_job, wait_for

CAPPED_H100 = {
    "clocks": {"sm": 1485},
    "throttle": 4,
    "utilization": 97,
    "temperature": 70,
    "power": {"milliwatts": 698_000},
    "memory": {"used": 3 << 30},
    "gpm": {"tensor": 80},
}
IDLE_RTX = {"model": "rtx4090", "temperature": 40}

# With the value for each GPU, or for all of them together.
OURS: dict[str, list[float]] = {
    "cuda_cores": [16896, 16384],
    "sum(cuda_multiprocessors * cuda_cores_per_multiprocessor)": [33280],
}
# What the panels of NVIDIA's Grafana dashboard 12239 ask.
THEIRS: dict[str, list[float]] = {
    "DCGM_FI_DEV_GPU_TEMP{}": [70, 40],
    "avg(DCGM_FI_DEV_GPU_TEMP{})": [55],
    "DCGM_FI_DEV_POWER_USAGE{}": [698, 55],
    "sum(DCGM_FI_DEV_POWER_USAGE{})": [753],
    "DCGM_FI_DEV_SM_CLOCK{} * 1000000": [1485e6, 2655e6],
    "DCGM_FI_DEV_GPU_UTIL{}": [97, 0],
    "DCGM_FI_DEV_FB_USED{}": [3072, 0],
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{}": [0.8],
}


def values(server: Prometheus, query: str) -> list[float]:
    return [v for _, v in sorted(server.query(query), key=lambda row: row[0].get("gpu", ""))]


def expect(server: Prometheus, query: str, wanted: list[float], tolerance: float = 1e-9) -> None:
    def is_right() -> bool:
        found = values(server, query)
        pairs = zip(found, wanted, strict=False)
        return len(found) == len(wanted) and all(math.isclose(*p, rel_tol=tolerance) for p in pairs)

    try:
        wait_for(query, is_right)
    except TimeoutError:
        raise SystemExit(f"{query}: {values(server, query)}, not {wanted}") from None
    print(f"ok {query} = {wanted}")


def manual_queries() -> list[str]:
    """Those of docs/compute.md, over a span that a check can wait for."""
    blocks = re.findall(r"```promql\n(.*?)```", (ROOT / "docs/compute.md").read_text(), re.DOTALL)
    return [re.sub(r"\[\d+[mhd]\]", "[10s]", block.strip()) for block in blocks]


def main() -> None:
    scenario = {"gpus": [CAPPED_H100, IDLE_RTX]}
    with (
        exporter(scenario, "--poll.interval=200ms") as plain,
        exporter(scenario, "--compat=dcgm,dcgm-4.9") as compat,
        prometheus([scrape_job("plain", plain.address)]) as ours,
        prometheus([scrape_job("compat", compat.address)]) as theirs,
    ):
        for query, wanted in OURS.items():
            expect(ours, query, wanted)
        scrape = fetch(f"http://{plain.address}/metrics")
        subprocess.run(["promtool", "check", "metrics"], input=scrape.encode(), check=True)

        for query, wanted in THEIRS.items():
            selector = f'{{instance=~"{compat.address}", gpu=~"0|1"}}'
            expect(theirs, query.replace("{}", selector), wanted)
        for label, choices in (("instance", [compat.address]), ("gpu", ["0", "1"])):
            found = theirs.api(f"label/{label}/values", **{"match[]": "DCGM_FI_DEV_GPU_TEMP"})
            if found != choices:
                raise SystemExit(f"the dashboard's ${label} would be {found}, not {choices}")

        # A clock at three quarters of rated, with the tensor pipe active for 80% of its cycles.
        answers = [[0.6], [0.25 * 10 / 3600], [1485e6, 2655e6]]
        for query, answer in zip(manual_queries(), answers, strict=True):
            expect(ours, query, answer, tolerance=0.02)


if __name__ == "__main__":
    main()
