"""The driver's own account of GPU 0, to hold the exporter's against."""

import ctypes
import subprocess


def smi(query: str, fields: str) -> list[list[str]]:
    command = [
        "nvidia-smi",
        "-i",
        "0",
        f"--query-{query}={fields}",
        "--format=csv,noheader,nounits",
    ]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return [line.split(", ") for line in output.splitlines()]


def energy_joules() -> float:
    nvml, gpu, millijoules = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    status = (
        nvml.nvmlInit_v2()
        or nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(gpu))
        or nvml.nvmlDeviceGetTotalEnergyConsumption(gpu, ctypes.byref(millijoules))
    )
    if status:
        raise RuntimeError(f"NVML error {status} on reading the energy counter")
    return millijoules.value / 1e3
