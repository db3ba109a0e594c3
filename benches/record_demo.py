"""Records src/source/demo.jsonl on GPU 0: idle, a power-capped matrix product, and idle again."""

import argparse
import subprocess
import time

from exporter import ROOT, release_binary
from load import load

IDLE, BUSY = 8, 24


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", help="the exporter; by default a release build is made")
    binary = release_binary(parser.parse_args().binary)
    flags = ["--force", "--gpu=0", f"--duration={2 * IDLE + BUSY}s"]
    with load() as work:
        recorder = subprocess.Popen([binary, "record", ROOT / "src/source/demo.jsonl", *flags])
        time.sleep(IDLE)
        work.do("bf16")
        time.sleep(BUSY)
        work.do("idle")
        raise SystemExit(recorder.wait())


if __name__ == "__main__":
    main()
