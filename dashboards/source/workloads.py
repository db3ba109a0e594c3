"""The Workloads dashboard: who holds the GPUs, and what they do with them.

It reads the `workload_` labels. `namespace` and `pod` are Prometheus's, and name the exporter.
"""

from .grafana import Column, Json, dashboard, graph, heading, line, stat, table, variable
from .promql import GPU_HEADERS, HOSTS, cards, hours, rate, select

SCOPE = f'{HOSTS}, workload_namespace=~"$namespace"'
OWNER = "uuid, mig_uuid, workload_namespace, workload_pod, workload_container, slurm_job, user"
NONE = "No workloads: see --collector.workload"


def once(expr: str) -> str:
    return f"max by ({OWNER}) ({expr})"


def held(matchers: str = "") -> str:
    return once(select("cuda_allocation_info", SCOPE, matchers))


def memory(matchers: str = "") -> str:
    return once(select("cuda_workload_memory_used_bytes", SCOPE, matchers))


def use(matchers: str = "") -> str:
    return once(rate(select("cuda_workload_busy_seconds_total", SCOPE, matchers)))


def watts(matchers: str = "") -> str:
    return once(rate(select("cuda_workload_energy_joules_total", SCOPE, matchers)))


def quiet(function: str, metric: str, by: str) -> str:
    """Under 1% busy, both over a quarter of an hour and now."""
    spans = ("15m", "$__rate_interval")
    each = (f"max by ({by}) ({function}({metric}{{{HOSTS}}}[{span}])) < 0.01" for span in spans)
    return f"({' and '.join(each)})"


def graphs(key: str, by: str, legend: str, empty: str, top: bool = False) -> list[Json]:
    """Use, memory and power for each owner that has the label `key`; or for the ten greatest."""

    def one(title: str, about: str, unit: str, expr: str) -> Json:
        summed = f"sum by ({by}) ({expr})"
        series = {legend: f"topk(10, {summed})" if top else summed}
        about += " The ten greatest at each moment." * top
        return graph(title, about, unit, series, stacked=True, empty=empty)

    known = f'{key}!=""'
    noun = {"workload_namespace": "namespace", "workload_pod": "pod"}.get(key, "job")
    return line(
        8,
        one(f"Use by {noun}", "1 is one GPU kept busy.", "short", use(known)),
        one(f"Memory by {noun}", "GPU memory that the driver sees in use.", "bytes", memory(known)),
        one(f"Power by {noun}", "The boards' power, shared out by use.", "watt", watts(known)),
    )


def account(title: str, key: str, labels: dict[str, str], empty: str) -> list[Json]:
    by, known = ", ".join(labels), f'{key}!=""'

    def summed(expr: str) -> str:
        return f"sum by ({by}) ({expr})"

    devices = f"group by ({by}, uuid, mig_uuid) ({held(known)})"
    columns = [
        Column("Allocated", summed(devices)),
        Column("Use now", summed(use(known)), "short"),
        Column("Memory now", summed(memory(known)), "bytes"),
        Column("GPU-hours used", hours(summed(use(known))), "short"),
        Column("Energy", hours(summed(watts(known))), "watth"),
    ]
    about = (
        "Allocated counts GPUs and MIG slices, shared or not. GPU-hours and energy cover the "
        "chosen time range, so they include work that has ended."
    )
    rows = summed(f"{held(known)} or {memory(known)}")
    return line(8, table(title, about, labels, rows, columns, sort="-Energy", empty=empty))


IDLE_BOARD = quiet("rate", "cuda_busy_seconds_total", "uuid")
IDLE_INSTANCE = quiet("avg_over_time", "cuda_mig_graphics_active_ratio", "uuid, gpu_instance")
IDLE = (
    f"({held()} and on (uuid) {IDLE_BOARD} or {held()} and on (uuid, mig_uuid)"
    f" (cuda_mig_info and on (uuid, gpu_instance) {IDLE_INSTANCE}))"
)
POD = {"workload_namespace": "Namespace", "workload_pod": "Pod"}
HOLDER = POD | {"slurm_job": "Slurm job", "mig_uuid": "MIG slice"}
NAMESPACES = (
    f'label_values({{__name__=~"cuda_allocation_info|cuda_workload_memory_used_bytes", {HOSTS}}},'
    " workload_namespace)"
)

DASHBOARD = dashboard(
    "Workloads",
    "Use, memory and energy by namespace, pod and Slurm job, and GPUs that are held but idle.",
    [
        variable("instance", "Host", "label_values(cuda_exporter_build_info, instance)"),
        variable("namespace", "Namespace", NAMESPACES),
    ],
    [
        line(
            4,
            stat(
                "Allocated",
                "GPUs and MIG slices that the scheduler has given out. A shared one counts once.",
                f"count(group by (uuid, mig_uuid) ({held()}))",
                empty="None",
            ),
            stat(
                "Allocated but idle",
                "Of those, how many were under 1% busy for the past 15 minutes.",
                f"count(group by (uuid, mig_uuid) {IDLE}) or vector(0)",
                alarm="orange",
            ),
            stat("Use now", "1 is one GPU kept busy.", f"sum({use()})", "short", empty="None"),
            stat("Memory now", "Held by workloads.", f"sum({memory()})", "bytes", empty="None"),
            stat(
                "GPU-hours used",
                "Busy time in the chosen time range.",
                hours(f"sum({use()})"),
                "short",
                empty="None",
            ),
            stat(
                "Energy",
                "The workloads' share of the boards' energy in the chosen time range.",
                hours(f"sum({watts()})"),
                "watth",
                empty="None",
            ),
        ),
        heading("Who holds a GPU without using it?"),
        line(
            7,
            table(
                "Idle allocations",
                "Allocations whose GPU or MIG slice was under 1% busy for the past 15 minutes.",
                HOLDER | GPU_HEADERS,
                f"group by (uuid, {', '.join(HOLDER)}) {IDLE}"
                f" * on (uuid) group_left (instance, gpu, name) {cards(HOSTS)}",
                sort="Namespace",
                empty="No allocated GPU is idle",
            ),
        ),
        heading("By namespace"),
        graphs("workload_namespace", "workload_namespace", "{{workload_namespace}}", NONE),
        account("Namespaces", "workload_namespace", {"workload_namespace": "Namespace"}, NONE),
        heading("By pod"),
        graphs(
            "workload_pod", ", ".join(POD), "{{workload_namespace}}/{{workload_pod}}", NONE, True
        ),
        account("Pods", "workload_pod", POD, NONE),
        heading("By Slurm job"),
        graphs("slurm_job", "slurm_job", "{{slurm_job}}", "No Slurm jobs", True),
        account("Slurm jobs", "slurm_job", {"slurm_job": "Job"}, "No Slurm jobs"),
    ],
    span="6h",
)
