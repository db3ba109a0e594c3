"""Starts the real binary as a deployment would, but on loopback and on the fake driver."""

import base64
import re
import ssl
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from harness import BUILD, free_address, running, wait_for

PROGRAM = str(BUILD / "cuda-exporter")
VARIABLE = re.compile(r"CUDA_EXPORTER_[A-Z_]+")
Files = Mapping[str, Mapping[str, str]]
"""The files of each Secret, by its name."""


def check_variables(names: Iterable[str]) -> None:
    """The binary refuses a flag that it does not know, but cannot notice such a variable."""
    known = VARIABLE.findall(subprocess.check_output([PROGRAM, "--help"], text=True))
    unknown = {name for name in names if VARIABLE.fullmatch(name)} - set(known)
    assert not unknown, f"the exporter has no variable {sorted(unknown)}"


@dataclass
class Rehearsal:
    address: str
    command: list[str]
    """Runs the binary with the deployment's variables and no others."""

    def succeeds(self, arguments: Sequence[str]) -> bool:
        result = subprocess.run([*self.command, *arguments], capture_output=True, check=False)
        return result.returncode == 0


@contextmanager
def started(arguments: Sequence[str], variables: Mapping[str, str]) -> Iterator[Rehearsal]:
    check_variables(variables)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for library in ("libnvidia-ml.so.1", "libcuda.so", "libcuda.so.1"):
            (folder / library).symlink_to(BUILD / "deps/libfake_driver.so")
        (folder / "scenario.json").write_text('{"gpus": [{}]}')
        address = free_address()
        variables = {
            **variables,
            "CUDA_EXPORTER_WEB_LISTEN_ADDRESS": address,
            "CUDA_EXPORTER_LOG_LEVEL": "error",
            "LD_LIBRARY_PATH": name,
            "FAKE_DRIVER_SCENARIO": str(folder / "scenario.json"),
        }
        command = ["env", "-i", *(f"{key}={value}" for key, value in variables.items()), PROGRAM]
        rehearsal = Rehearsal(address, command)
        with running([*command, *arguments]):
            wait_for("the exporter", lambda: rehearsal.succeeds(["healthcheck"]))
            yield rehearsal


def read(request: Request, context: ssl.SSLContext) -> str:
    opener = build_opener(ProxyHandler({}), HTTPSHandler(context=context))
    with opener.open(request, timeout=10) as response:
        return str(response.read().decode())


def probe_url(url: str) -> str:
    """Like the kubelet, this takes any certificate and offers no password."""
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return read(Request(url), context)


def secret_files(objects: Iterable[Any]) -> Files:
    return {
        item["metadata"]["name"]: {
            name: base64.b64decode(data).decode() for name, data in item["data"].items()
        }
        for item in objects
        if item["kind"] == "Secret"
    }


@contextmanager
def started_in(pod: Any, container: Any, secrets: Files) -> Iterator[Rehearsal]:
    """Each volume is a temporary folder, empty unless it is a Secret. Runs the probes too."""
    with tempfile.TemporaryDirectory() as root:
        mounts = {mount["name"]: mount["mountPath"] for mount in container.get("volumeMounts", [])}

        def moved(text: str) -> str:
            for path in mounts.values():
                text = text.replace(f"{path}/", f"{root}{path}/")
            return text

        for volume in pod.get("volumes", []):
            folder = Path(root + mounts[volume["name"]])
            folder.mkdir(parents=True)
            if "secret" in volume:
                for name, text in secrets[volume["secret"]["secretName"]].items():
                    (folder / name).write_text(moved(text))
        variables = {
            entry["name"]: moved(entry.get("value", "from-the-pod")) for entry in container["env"]
        }
        for name, value in variables.items():
            assert not value.startswith("/") or value.startswith(root), f"{name} is in no volume"
        (port,) = container["ports"]
        listens = variables.get("CUDA_EXPORTER_WEB_LISTEN_ADDRESS", ":10075")
        assert listens == f":{port['containerPort']}", (listens, port)

        with started(container.get("args", []), variables) as exporter:
            for probe in (container[key] for key in container if key.endswith("Probe")):
                if "exec" in probe:
                    assert exporter.succeeds(probe["exec"]["command"][1:]), probe
                else:
                    assert probe["httpGet"]["port"] == port["name"], probe
                    scheme, path = probe["httpGet"]["scheme"].lower(), probe["httpGet"]["path"]
                    wait_for(path, partial(probe_url, f"{scheme}://{exporter.address}{path}"))
            yield exporter
