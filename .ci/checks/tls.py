"""Prometheus gets in with the right credentials and no others, and follows a renewal.

The keys and hashes come from openssl and htpasswd, as an operator's would.
"""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from harness import Prometheus, exporter, prometheus, scrape_job, wait_for

SCENARIO: dict[str, Any] = {"gpus": [{}]}
PASSWORD = "correct horse"
RSA = ["-newkey", "rsa:2048"]
P256 = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]


def run(folder: Path, *command: str) -> str:
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def certify(folder: Path, name: str, key: list[str], issuer: str = "", san: str = "") -> None:
    """Writes NAME.crt and NAME.key. With no issuer, the certificate is an authority."""
    command = ["openssl", "req", "-x509", "-nodes", "-days", "1", "-subj", f"/CN={name}", *key]
    if issuer:
        command += ["-CA", f"{issuer}.crt", "-CAkey", f"{issuer}.key"]
        command += ["-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={san}"]
    run(folder, *command, "-out", f"{name}.crt", "-keyout", f"{name}.key")


def web_config(folder: Path, name: str, tls: dict[str, Any], **sections: Any) -> str:
    path = folder / f"{name}.yml"
    files = {"cert_file": "server.crt", "key_file": "server.key"}
    path.write_text(json.dumps({"tls_server_config": files | tls, **sections}))
    return f"--web.config.file={path}"


def expect_up(server: Prometheus, job: str) -> None:
    rows = wait_for(f"data from {job}", lambda: server.query(f'cuda_cores{{job="{job}"}}'))
    assert [value for _, value in rows] == [16896], rows
    print(f"{job}: scraped")


def expect_down(server: Prometheus, job: str, cause: str) -> None:
    def has_failed() -> bool:
        targets = server.api("targets")["activeTargets"]
        return any(t["labels"]["job"] == job and cause in t["lastError"] for t in targets)

    wait_for(f"{job} to fail with {cause!r}", has_failed)
    assert not server.query(f'{{job="{job}", __name__=~"cuda_.*"}}'), job
    print(f"{job}: refused ({cause})")


def main(folder: Path) -> None:
    certify(folder, "ca", RSA)
    certify(folder, "next-ca", P256)
    certify(folder, "server", RSA, "ca", "IP:127.0.0.1")
    certify(folder, "scraper", P256, "ca", "URI:spiffe://example.org/prometheus")
    certify(folder, "unlisted", P256, "ca", "DNS:other.example.org")
    hashed = run(folder, "htpasswd", "-nbBC", "10", "", PASSWORD).strip(":\n")

    by_password = web_config(folder, "password", {}, basic_auth_users={"prometheus": hashed})
    verified = {
        "client_auth_type": "RequireAndVerifyClientCert",
        "client_ca_file": "ca.crt",
        "client_allowed_sans": ["spiffe://example.org/prometheus"],
    }
    by_certificate = web_config(folder, "certificate", verified)

    def job(
        name: str, address: str, password: str = "", client: str = "", ca: str = "ca", **more: Any
    ) -> dict[str, Any]:
        tls = {"ca_file": f"{folder}/{ca}.crt"}
        if client:
            tls |= {"cert_file": f"{folder}/{client}.crt", "key_file": f"{folder}/{client}.key"}
        if password:
            more["basic_auth"] = {"username": "prometheus", "password": password}
        return scrape_job(name, address, scheme="https", tls_config=tls, **more)

    with exporter(SCENARIO, by_password) as first, exporter(SCENARIO, by_certificate) as second:
        jobs = [
            job("password", first.address, PASSWORD),
            job("password-http1", first.address, PASSWORD, enable_http2=False),
            job("wrong-password", first.address, "wrong"),
            job("no-password", first.address),
            scrape_job("no-tls", first.address),
            job("certificate", second.address, client="scraper"),
            job("unlisted-certificate", second.address, client="unlisted"),
            job("no-certificate", second.address),
            job("renewed", first.address, PASSWORD, ca="next-ca"),
        ]
        with prometheus(jobs) as server:
            for name in ("password", "password-http1", "certificate"):
                expect_up(server, name)
            expect_down(server, "wrong-password", "401")
            expect_down(server, "no-password", "401")
            expect_down(server, "no-tls", "400")
            expect_down(server, "unlisted-certificate", "remote error: tls")
            expect_down(server, "no-certificate", "remote error: tls")

            expect_down(server, "renewed", "unknown authority")
            certify(folder, "server", P256, "next-ca", "IP:127.0.0.1")
            expect_up(server, "renewed")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
