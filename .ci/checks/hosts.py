"""Checks the systemd units and the Compose files as far as can be done without running them."""

import json
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import rehearsal
from harness import ROOT, fetch, wait_for

UNITS = ROOT / "deploy/systemd"
COMPOSE = ROOT / "deploy/compose"
INSTALLED = "/usr/local/bin/cuda-exporter"


def unit_complaints(addition: str = "") -> str:
    """What systemd says of the units. It exits with 0 even after ignoring a line."""
    with tempfile.TemporaryDirectory() as name:
        copies = [Path(name) / unit.name for unit in UNITS.iterdir()]
        for copy in copies:
            text = (UNITS / copy.name).read_text()
            copy.write_text(text.replace(INSTALLED, rehearsal.PROGRAM) + addition)
        command = ["systemd-analyze", "verify", "--man=no", *map(str, copies)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        return result.stdout + result.stderr or ("failed" if result.returncode else "")


def serves(arguments: list[str], variables: dict[str, str], sample: str) -> None:
    with rehearsal.started(arguments, variables) as exporter:
        wait_for(sample, lambda: sample in fetch(f"http://{exporter.address}/metrics"))


def check_units() -> None:
    complaints = unit_complaints()
    assert not complaints, complaints
    assert "Misspelt" in unit_complaints("Misspelt=yes\n")

    service = UNITS / "cuda-exporter.service"
    # The threshold is in tenths of the exposure that it prints, which runs from 0 to 10.
    command = ["systemd-analyze", "security", "--offline=true", "--threshold=25", str(service)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr

    (start,) = (line for line in service.read_text().splitlines() if line.startswith("ExecStart="))
    program, *arguments = shlex.split(start.removeprefix("ExecStart="))
    assert program == INSTALLED
    serves(arguments, {}, "cuda_cores{")
    print("systemd:", result.stdout.splitlines()[-1])


def compose_services(*files: str) -> Any:
    options = [f"--file={COMPOSE / file}" for file in files]
    command = ["docker-compose", *options, "config", "--format=json"]
    return json.loads(subprocess.check_output(command))["services"]


def mounted(service: Any) -> dict[Path, Path]:
    """Docker would make an empty folder in place of a source that is missing."""
    binds = [volume for volume in service.get("volumes", []) if volume["type"] == "bind"]
    sources = {Path(bind["target"]): Path(bind["source"]) for bind in binds}
    assert all(source.exists() for source in sources.values()), sources
    return sources


def check_compose() -> None:
    real = compose_services("compose.yaml")
    demo = compose_services("compose.yaml", "compose.demo.yaml")
    for services, is_demo in ((real, False), (demo, True)):
        ports = [port for service in services.values() for port in service["ports"]]
        assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
        exporter = services["cuda-exporter"]
        assert Path(exporter["build"]["context"]) == ROOT
        assert ("nvidia" in json.dumps(exporter.get("deploy"))) != is_demo
        arguments, variables = exporter["command"] or [], exporter.get("environment", {})
        serves(arguments, variables, f"\ncuda_exporter_replay {int(is_demo)}\n")

    with tempfile.TemporaryDirectory() as name:
        for target, source in mounted(real["prometheus"]).items():
            (Path(name) / target.name).write_bytes(source.read_bytes())
        subprocess.run(["promtool", "check", "config", "prometheus.yml"], cwd=name, check=True)

    grafana = real["grafana"]
    home = Path(grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert mounted(grafana)[home.parent] == ROOT / "dashboards"
    assert (ROOT / "dashboards" / home.name).is_file()
    assert f"path: {home.parent}\n" in (COMPOSE / "grafana-dashboards.yaml").read_text()


def check_variables_in_comments_and_docs() -> None:
    pages = (ROOT / "docs/hosts.md", ROOT / "docs/kubernetes.md")
    for file in (*UNITS.iterdir(), *COMPOSE.iterdir(), *pages):
        rehearsal.check_variables(rehearsal.VARIABLE.findall(file.read_text()))


if __name__ == "__main__":
    check_units()
    check_compose()
    check_variables_in_comments_and_docs()
