# Prometheus rules for cuda-exporter. docs/alerts.md has the runbook.
#
# No rule assumes a job name. Each alert ends with an `unless` that keeps a replay and a paused
# exporter quiet. `pod`, where there is one, tells apart the sidecars of one host. `max by (uuid)`
# counts a GPU once when two exporters report it.
groups:
  - name: cuda-exporter.records
    rules:
      # A board in MIG mode may have no core count of its own.
      - record: uuid:cuda_cores:max
        expr: |
          max by (uuid) (cuda_cores)
          or sum by (uuid) (max by (uuid, mig_uuid) (cuda_mig_cores))

      - record: uuid:cuda_busy_seconds:rate5m
        expr: max by (uuid) (rate(cuda_busy_seconds_total[5m]))

      - record: uuid_reason:cuda_throttle_lost_seconds:rate5m
        expr: max by (uuid, reason) (rate(cuda_throttle_lost_seconds_total[5m]))

      # The mean SM clock of each real GPU that is kept busy, with its model.
      - record: uuid_name:cuda_busy_sm_cycles:rate5m
        expr: |
          max by (uuid, name) (
            rate(cuda_sm_cycles_total[5m])
            * on (uuid) group_left (name) topk by (uuid) (1, cuda_gpu_info{name!=""})
            and on (uuid) uuid:cuda_busy_seconds:rate5m > 0.9
            unless on (job, instance, pod) cuda_exporter_replay == 1
          )

      # A day of this is far cheaper to read back than a day of every link.
      - record: gpu:cuda_nvlink_up:sum
        expr: sum without (link) (cuda_nvlink_up)

  - name: cuda-exporter.availability
    rules:
      # A target is ours if it has served our metrics. ALERTS remembers that for longer than a day.
      - alert: CudaExporterDown
        expr: |
          up == 0
          and on (job, instance) (
            last_over_time(cuda_exporter_replay[1d]) == 0
            or ALERTS{alertname="CudaExporterDown"}
          )
          unless on (job, instance) last_over_time(cuda_exporter_replay[1d]) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: cuda-exporter cannot be scraped.
          description: "{{ $labels.instance }} does not answer, so its GPUs are not being watched."
          runbook: docs/alerts.md#cudaexporterdown

      # Some Jetsons have CUDA and no NVML.
      - alert: CudaDriverDown
        expr: |
          cuda_driver_up{library="nvml"} == 0
          unless on (job, instance, pod) (
            cuda_driver_failure_info{library="nvml", reason=~"not_found|not_loaded|no_device"}
            and on (job, instance, pod) cuda_driver_up{library="cuda"} == 1
          )
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The NVIDIA driver does not work.
          description: "NVML is down on {{ $labels.instance }}. The exporter's status page gives the cause and the remedy."
          runbook: docs/alerts.md#cudadriverdown

      - alert: CudaLibraryDown
        expr: |
          cuda_driver_up{library="cuda"} == 0
          and on (job, instance, pod) cuda_driver_up{library="nvml"} == 1
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: CUDA does not start, though NVML works.
          description: "The exporter on {{ $labels.instance }} cannot initialise CUDA. Jobs there may fail in the same way."
          runbook: docs/alerts.md#cudalibrarydown

      - alert: CudaGpuLost
        expr: |
          cuda_gpu_state{state="lost"} == 1
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A GPU has fallen off the bus.
          description: "The driver can no longer reach GPU {{ $labels.gpu }} on {{ $labels.instance }}."
          runbook: docs/alerts.md#cudagpulost

      # Without the state label, so that a GPU that moves between stalled and failed keeps one alert.
      - alert: CudaGpuUnresponsive
        expr: |
          sum without (state) (cuda_gpu_state{state=~"stalled|failed"}) == 1
          unless on (job, instance, pod) cuda_driver_up{library="nvml"} == 0
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: A GPU has stalled or answers only with errors.
          description: "GPU {{ $labels.gpu }} on {{ $labels.instance }} gives no readings."
          runbook: docs/alerts.md#cudagpuunresponsive

      # A sidecar's count follows its pod's work.
      - alert: CudaGpuMissing
        expr: |
          max_over_time(cuda_gpus[1d]) - cuda_gpus > 0
          unless on (job, instance, pod) cuda_pod_selection_success
          and on (job, instance, pod) cuda_driver_up{library="nvml"} == 1
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: A host has fewer GPUs than it had.
          description: "{{ $labels.instance }} lists {{ $value }} fewer than at its most in the past day."
          runbook: docs/alerts.md#cudagpumissing

      - alert: CudaVgpuUnlicensed
        expr: |
          cuda_vgpu_licensed == 0
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A vGPU has no licence.
          description: "GPU {{ $labels.gpu }} on {{ $labels.instance }} holds no licence, and the driver slows such a vGPU down."
          runbook: docs/alerts.md#cudavgpuunlicensed

  - name: cuda-exporter.faults
    rules:
      # By the event's time, because increase() misses the first event of a counter.
      - alert: CudaXidCritical
        expr: |
          time() - cuda_xid_last_timestamp_seconds{severity="critical"} < 15 * 60
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        labels:
          severity: critical
        annotations:
          summary: A GPU reported a fault that needs a reset or a reboot.
          description: "XID {{ $labels.xid }} on GPU {{ $labels.gpu }} of {{ $labels.instance }}."
          runbook: docs/alerts.md#cudaxidcritical

      - alert: CudaXidWarning
        expr: |
          time() - cuda_xid_last_timestamp_seconds{severity=~"warning|unknown"} < 15 * 60
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        labels:
          severity: warning
        annotations:
          summary: A GPU reported wear, or an event with no known action.
          description: "XID {{ $labels.xid }} on GPU {{ $labels.gpu }} of {{ $labels.instance }}."
          runbook: docs/alerts.md#cudaxidwarning

      - alert: CudaXidApplication
        expr: |
          time() - cuda_xid_last_timestamp_seconds{severity="application"} < 15 * 60
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        labels:
          severity: info
        annotations:
          summary: A program faulted on a GPU.
          description: "XID {{ $labels.xid }} on GPU {{ $labels.gpu }} of {{ $labels.instance }}."
          runbook: docs/alerts.md#cudaxidapplication

      - alert: CudaEccUncorrectable
        expr: |
          cuda_ecc_errors_total{kind="uncorrectable"} > 0
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        labels:
          severity: critical
        annotations:
          summary: A GPU's memory had an error that ECC could not correct.
          description: "GPU {{ $labels.gpu }} on {{ $labels.instance }} has had {{ $value }} since the driver loaded."
          runbook: docs/alerts.md#cudaeccuncorrectable

      - alert: CudaRowRemapPending
        expr: |
          (cuda_row_remap_pending == 1 or cuda_page_retirement_pending == 1)
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A GPU needs a reset to retire bad memory.
          description: "GPU {{ $labels.gpu }} on {{ $labels.instance }} has a memory row or page waiting to be replaced."
          runbook: docs/alerts.md#cudarowremappending

      - alert: CudaRowRemapFailed
        expr: |
          cuda_row_remap_failed == 1
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        labels:
          severity: critical
        annotations:
          summary: A GPU could not replace a bad memory row.
          description: "Row remapping has failed on GPU {{ $labels.gpu }} of {{ $labels.instance }}."
          runbook: docs/alerts.md#cudarowremapfailed

      - alert: CudaRecoveryNeeded
        expr: |
          cuda_recovery_action{action!="none"} == 1
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The driver asks for a GPU to be recovered.
          description: "GPU {{ $labels.gpu }} on {{ $labels.instance }} needs {{ $labels.action }}."
          runbook: docs/alerts.md#cudarecoveryneeded

  - name: cuda-exporter.performance
    rules:
      - alert: CudaThermalThrottling
        expr: |
          max without (reason) (
            rate(cuda_throttle_seconds_total{reason=~"software_thermal|hardware_thermal"}[5m])
          ) > 0.1
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A GPU is slowing down because it is too hot.
          description: "Heat holds back GPU {{ $labels.gpu }} on {{ $labels.instance }} {{ $value | humanizePercentage }} of the time."
          runbook: docs/alerts.md#cudathermalthrottling

      - alert: CudaPowerBrake
        expr: |
          rate(cuda_throttle_seconds_total{reason="power_brake"}[5m]) > 0.01
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The machine is braking a GPU to save its power supply.
          description: "The power brake holds GPU {{ $labels.gpu }} on {{ $labels.instance }} {{ $value | humanizePercentage }} of the time."
          runbook: docs/alerts.md#cudapowerbrake

      # The power cap and clocks that someone has set are left out: a healthy GPU loses time to both.
      - alert: CudaComputeLost
        expr: |
          sum without (reason) (
            rate(cuda_throttle_lost_seconds_total{reason=~"hardware_slowdown|software_thermal|hardware_thermal|power_brake"}[5m])
          ) > 0.1
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A GPU keeps losing compute to heat or a hardware slowdown.
          description: "GPU {{ $labels.gpu }} on {{ $labels.instance }} is losing {{ $value | humanizePercentage }} of its rated speed."
          runbook: docs/alerts.md#cudacomputelost

      # A GPU near its power limit is slow because its work is heavier than its peers'.
      - alert: CudaStraggler
        expr: |
          rate(cuda_sm_cycles_total[5m])
          / on (uuid) group_left (name) (
            uuid_name:cuda_busy_sm_cycles:rate5m * 0
            + on (name) group_left () quantile by (name) (0.5, uuid_name:cuda_busy_sm_cycles:rate5m)
            and on (name) count by (name) (uuid_name:cuda_busy_sm_cycles:rate5m) >= 3
          ) < 0.8
          and on (job, instance, pod, uuid) rate(cuda_energy_joules_total[5m]) < 0.8 * cuda_power_limit_watts
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A busy GPU is much slower than others of its model.
          description: "GPU {{ $labels.gpu }} on {{ $labels.instance }} runs at {{ $value | humanizePercentage }} of the median clock of a busy {{ $labels.name }}."
          runbook: docs/alerts.md#cudastraggler

      # An idle GPU lowers its link to save power.
      - alert: CudaPcieDegraded
        expr: |
          (cuda_pcie_lanes < cuda_pcie_max_lanes or cuda_pcie_generation < cuda_pcie_max_generation)
          and on (job, instance, pod, uuid) rate(cuda_busy_seconds_total[5m]) > 0.5
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A busy GPU's PCIe link is narrower or slower than it can be.
          description: "The link of GPU {{ $labels.gpu }} on {{ $labels.instance }} stays below its maximum under load."
          runbook: docs/alerts.md#cudapciedegraded

      # A link with no bridge or peer always reads 0, so only a fall counts.
      - alert: CudaNvlinkDown
        expr: |
          max_over_time(gpu:cuda_nvlink_up:sum[1d]) - gpu:cuda_nvlink_up:sum > 0
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: An NVLink that was up has gone down.
          description: "GPU {{ $labels.gpu }} on {{ $labels.instance }} has lost {{ $value }} of its links."
          runbook: docs/alerts.md#cudanvlinkdown

      # A working link resends the odd packet, but does not have to be recovered.
      - alert: CudaNvlinkErrors
        expr: |
          (
            sum without (kind) (rate(cuda_nvlink_errors_total{kind=~"recovery|recovery_failed|link_integrity"}[15m])) > 0
            or sum without (kind) (rate(cuda_nvlink_errors_total[15m])) > 1
          )
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: An NVLink has errors.
          description: "Link {{ $labels.link }} of GPU {{ $labels.gpu }} on {{ $labels.instance }} had to recover, or has more than an error a second."
          runbook: docs/alerts.md#cudanvlinkerrors

      - alert: CudaFabricFailed
        expr: |
          cuda_fabric_state{state="failed"} == 1
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A GPU could not join its NVSwitch fabric.
          description: "GPU {{ $labels.gpu }} on {{ $labels.instance }} cannot reach its peers over NVLink."
          runbook: docs/alerts.md#cudafabricfailed

  - name: cuda-exporter.housekeeping
    rules:
      - alert: CudaArchitectureUnknown
        expr: |
          cuda_gpu_info{architecture="unknown"}
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: The architecture table has no row for a GPU.
          description: "{{ $labels.name }} on {{ $labels.instance }} has compute capability {{ $labels.compute_capability }}, so some of its figures are missing."
          runbook: docs/alerts.md#cudaarchitectureunknown

      - alert: CudaCoresMismatch
        expr: |
          cuda_cores_mismatch == 1
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: The architecture table and NVML disagree on a GPU's cores.
          description: "The cores and FLOP/s of GPU {{ $labels.gpu }} on {{ $labels.instance }} may be wrong."
          runbook: docs/alerts.md#cudacoresmismatch

      # Slurm's allocations show only as a job's processes. A MIG slice can be idle on a busy board.
      - alert: CudaAllocatedButIdle
        expr: |
          (cuda_allocation_info or cuda_workload_memory_used_bytes{slurm_job!=""})
          and on (uuid, mig_uuid) (
            uuid:cuda_busy_seconds:rate5m < 0.01
            or cuda_mig_info
              and on (uuid, gpu_instance) avg_over_time(cuda_mig_graphics_active_ratio[5m]) < 0.01
          )
          unless on (job, instance, pod) cuda_exporter_replay + cuda_exporter_paused > 0
        for: 1h
        labels:
          severity: info
        annotations:
          summary: A GPU is allocated but does no work.
          description: >-
            GPU {{ $labels.gpu }} on {{ $labels.instance }} has been idle for an hour
            {{- with $labels.workload_pod }}, held by pod {{ $labels.workload_namespace }}/{{ . }}{{ end }}
            {{- with $labels.slurm_job }}, held by Slurm job {{ . }}{{ end }}.
          runbook: docs/alerts.md#cudaallocatedbutidle
