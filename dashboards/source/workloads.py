"""The Workloads dashboard: who holds the GPUs, and what they do with them.

It reads the `workload_` labels. `namespace` and `pod` are Prometheus's, and name the exporter.
"""

from dataclasses import dataclass

from .grafana import Column, Json, dashboard, graph, heading, line, stat, table, variable
from .promql import GPU_HEADERS, HOSTS, cards, hours, rate, select, tally

SCOPE = f'{HOSTS}, workload_namespace=~"$namespace"'
POD = {"workload_namespace": "Namespace", "workload_pod": "Pod"}
HOLDER = POD | {"slurm_job": "Slurm job", "mig_uuid": "MIG slice"}
# Slurm's allocations show only as a job's processes.
HELD = "group by (uuid, {}) ({} or {})".format(
    ", ".join(HOLDER),
    select("cuda_allocation_info", SCOPE),
    select("cuda_workload_memory_used_bytes", SCOPE, 'slurm_job!=""'),
)


@dataclass(frozen=True)
class Owners:
    """A way to group workloads. With no labels, all of them together."""

    noun: str = ""
    labels: tuple[tuple[str, str], ...] = ()

    @property
    def by(self) -> str:
        return ", ".join(label for label, _ in self.labels)

    @property
    def known(self) -> str:
        return f'{self.labels[-1][0]}!=""' if self.labels else ""

    def total(self, expr: str) -> str:
        """Two exporters may know one workload by different labels, so each is summed by itself."""
        apart = "uuid, workload_pod" if self.noun == "namespace" else "uuid"
        each = f"sum by (job, instance, pod, {apart}, {self.by}) ({expr})"
        return f"sum by ({self.by}) (max by ({apart}, {self.by}) ({each}))".replace(", )", ")")

    def memory(self) -> str:
        return self.total(select("cuda_workload_memory_used_bytes", SCOPE, self.known))

    def use(self) -> str:
        return self.total(rate(select("cuda_workload_busy_seconds_total", SCOPE, self.known)))

    def watts(self) -> str:
        return self.total(rate(select("cuda_workload_energy_joules_total", SCOPE, self.known)))


def section(owners: Owners) -> list[list[Json]]:
    noun, by = owners.noun, owners.by
    empty = f"No {noun} seen. This needs --collector.workload."
    legend = "/".join("{{" + label + "}}" for label, _ in owners.labels)

    def top(title: str, about: str, unit: str, expr: str) -> Json:
        about += " The ten greatest at each moment."
        series = {legend: f"topk(10, {expr})"}
        return graph(f"{title} by {noun}", about, unit, series, stacked=True, empty=empty)

    metrics = '__name__=~"cuda_allocation_info|cuda_workload_memory_used_bytes"'
    present = select("", metrics, SCOPE, owners.known)
    devices = f"count by ({by}) (group by ({by}, uuid, mig_uuid) ({present}))"
    return [
        heading(f"By {noun}"),
        line(
            8,
            top("Use", "1 is one GPU kept busy. MIG has no such figure.", "short", owners.use()),
            top("Memory", "GPU memory that the driver sees in use.", "bytes", owners.memory()),
            top("Power", "The boards' power, shared out by use.", "watt", owners.watts()),
        ),
        line(
            7,
            table(
                f"Each {noun}",
                "GPUs counts the GPUs and MIG slices that are allocated or in use, shared or not. "
                "GPU-hours and energy cover the chosen time range, and include work that has ended.",
                dict(owners.labels),
                devices,
                [
                    Column("GPUs", devices),
                    Column("Use now", owners.use(), "short"),
                    Column("Memory now", owners.memory(), "bytes"),
                    Column("GPU-hours used", hours(owners.use()), "short"),
                    Column("Energy", hours(owners.watts()), "watth"),
                ],
                sort="-Energy",
                empty=empty,
            ),
        ),
    ]


def quiet(function: str, metric: str, by: str) -> str:
    """Under 1% busy, both over a quarter of an hour and now."""
    spans = ("15m", "$__rate_interval")
    each = (f"max by ({by}) ({function}({metric}{{{HOSTS}}}[{span}])) < 0.01" for span in spans)
    return f"({' and '.join(each)})"


IDLE_BOARD = quiet("rate", "cuda_busy_seconds_total", "uuid")
IDLE_INSTANCE = quiet("avg_over_time", "cuda_mig_graphics_active_ratio", "uuid, gpu_instance")
IDLE = (
    f"({HELD} and on (uuid, mig_uuid)"
    f" ({IDLE_BOARD} or cuda_mig_info and on (uuid, gpu_instance) {IDLE_INSTANCE}))"
)
NAMESPACES = (
    f'label_values({{__name__=~"cuda_allocation_info|cuda_workload_memory_used_bytes", {HOSTS}}},'
    " workload_namespace)"
)
ALL = Owners()

DASHBOARD = dashboard(
    "Workloads",
    "Use, memory and energy by namespace, pod, Slurm job and user, and GPUs that are held but idle.",
    [
        variable("instance", "Host", "label_values(cuda_exporter_build_info, instance)"),
        variable("namespace", "Namespace", NAMESPACES),
    ],
    [
        line(
            4,
            stat(
                "Allocated",
                "GPUs and MIG slices that the kubelet has given out, or on which a Slurm job has "
                "a process. A shared one counts once.",
                f"count(group by (uuid, mig_uuid) ({HELD}))",
                empty="None",
            ),
            stat(
                "Allocated but idle",
                "Of those, how many were under 1% busy for the past 15 minutes.",
                tally(f"group by (uuid, mig_uuid) {IDLE}", HELD),
                alarm="orange",
                empty="None allocated",
            ),
            stat("Use now", "1 is one GPU kept busy.", ALL.use(), "short", empty="None"),
            stat("Memory now", "Held by workloads.", ALL.memory(), "bytes", empty="None"),
            stat(
                "GPU-hours used",
                "Busy time in the chosen time range.",
                hours(ALL.use()),
                "short",
                empty="None",
            ),
            stat(
                "Energy",
                "The workloads' share of the boards' energy in the chosen time range.",
                hours(ALL.watts()),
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
                sort="Host",
                empty="No allocated GPU is idle",
            ),
        ),
        *section(Owners("namespace", (("workload_namespace", "Namespace"),))),
        *section(Owners("pod", tuple(POD.items()))),
        *section(Owners("Slurm job", (("slurm_job", "Job"),))),
        *section(Owners("user", (("user", "User"),))),
    ],
    span="6h",
)
