"""Runs the debug build on the fake driver, and a real Prometheus beside it, all on loopback."""

import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

T = TypeVar("T")


def wait_for(what: str, attempt: Callable[[], T | None], seconds: float = 60) -> T:
    """Repeats `attempt` until it returns something true."""
    deadline = time.monotonic() + seconds
    last: object = None
    while time.monotonic() < deadline:
        try:
            if result := attempt():
                return result
        except OSError as error:
            last = error
        time.sleep(0.1)
    raise TimeoutError(f"gave up waiting for {what} (last error: {last})")


def fetch(url: str) -> str:
    with DIRECT.open(url, timeout=10) as response:
        return str(response.read().decode())


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextmanager
def running(command: Sequence[str], env: Mapping[str, str] | None = None) -> Iterator[None]:
    process = subprocess.Popen(command, env={**os.environ, **(env or {})})
    try:
        yield
    finally:
        process.terminate()
        process.wait()


@dataclass
class Exporter:
    address: str
    scenario_file: Path

    def set_scenario(self, scenario: Mapping[str, Any]) -> None:
        """Changes what the fake driver answers; tests/fake-driver/src/scenario.rs has the format."""
        draft = self.scenario_file.with_suffix(".new")
        draft.write_text(json.dumps(scenario))
        draft.replace(self.scenario_file)


@contextmanager
def exporter(
    scenario: Mapping[str, Any], *flags: str, env: Mapping[str, str] | None = None
) -> Iterator[Exporter]:
    """Needs `cargo test --no-run`, which builds the program and the fake driver."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for library in ("libnvidia-ml.so.1", "libcuda.so", "libcuda.so.1"):
            (folder / library).symlink_to(BUILD / "deps/libfake_driver.so")
        server = Exporter(free_address(), folder / "scenario.json")
        server.set_scenario(scenario)
        command = [
            str(BUILD / "cuda-exporter"),
            f"--web.listen-address={server.address}",
            f"--nvml.library={folder / 'libnvidia-ml.so.1'}",
            *flags,
        ]
        with running(command, {"FAKE_DRIVER_SCENARIO": str(server.scenario_file), **(env or {})}):
            yield server


@dataclass
class Prometheus:
    address: str

    def api(self, path: str, **parameters: str) -> Any:
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            return json.loads(fetch(url))["data"]
        except urllib.error.HTTPError as error:
            if error.code in (400, 422):
                raise ValueError(f"{parameters}: {error.read().decode()}") from error
            raise

    def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        rows = self.api("query", query=expression)["result"]
        return [(row["metric"], float(row["value"][1])) for row in rows]


@contextmanager
def prometheus(
    scrape_configs: Sequence[Mapping[str, Any]], rule_files: Sequence[Path] = ()
) -> Iterator[Prometheus]:
    with tempfile.TemporaryDirectory() as name:
        config = Path(name) / "prometheus.yml"
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "scrape_configs": list(scrape_configs),
            "rule_files": [str(path) for path in rule_files],
        }
        config.write_text(json.dumps(settings))
        server = Prometheus(free_address())
        command = [
            "prometheus",
            f"--config.file={config}",
            f"--storage.tsdb.path={name}/data",
            f"--web.listen-address={server.address}",
            "--log.level=warn",
        ]
        with running(command):
            wait_for("Prometheus", lambda: fetch(f"http://{server.address}/-/ready"))
            yield server


def scrape_job(name: str, *addresses: str, **settings: Any) -> dict[str, Any]:
    return {"job_name": name, "static_configs": [{"targets": list(addresses)}], **settings}
