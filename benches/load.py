"""Work for the GPU, in a process of its own. Needs PyTorch.

Run as a program, it does the kind of work last named on standard input, and prints the Unix time
and the running total of work after each batch.
"""

import bisect
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

SIDE = 8192


def batches(torch: Any) -> dict[str, Callable[[], float]]:
    """Each does some tens of milliseconds of work, and says how much: FLOP, or else calls."""

    def product(dtype: Any, times: int) -> Callable[[], float]:
        a, b, out = (torch.randn(SIDE, SIDE, device="cuda", dtype=dtype) for _ in range(3))

        def run() -> float:
            for _ in range(times):
                torch.mm(a, b, out=out)
            return 2.0 * SIDE**3 * times

        return run

    def spin() -> float:
        torch.cuda._sleep(200_000_000)  # A kernel of one thread that waits this many cycles.
        return 1

    small = torch.zeros(1, device="cuda")

    def launches() -> float:
        for _ in range(2000):
            small.add_(1)
        return 2000

    def allocations() -> float:
        for _ in range(50):
            block = torch.empty(64 << 20, device="cuda", dtype=torch.uint8)
            del block
            torch.cuda.empty_cache()
        return 50

    return {
        "bf16": product(torch.bfloat16, 50),
        "fp32": product(torch.float32, 4),
        "spin": spin,
        "launches": launches,
        "allocations": allocations,
    }


def work() -> None:
    import torch  # type: ignore[import-not-found]

    kinds, kind, done = batches(torch), "idle", 0.0
    while True:
        torch.cuda.synchronize()
        print(time.time(), done, flush=True)
        if select.select([0], [], [], None if kind == "idle" else 0)[0]:
            kind = sys.stdin.readline().strip()
            if not kind:
                return
        if kind != "idle":
            done += kinds[kind]()


class Load:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self.marks: list[tuple[float, float]] = []
        threading.Thread(target=self.listen, daemon=True).start()
        self.done_by(0)

    def listen(self) -> None:
        with suppress(ValueError):  # The pipe has been closed.
            for line in self.process.stdout or ():
                at, done = line.split()
                self.marks.append((float(at), float(done)))

    def do(self, kind: str) -> None:
        """Returns once the work has begun."""
        print(kind, file=self.process.stdin, flush=True)
        if kind != "idle":
            self.done_by(time.time())

    def done_by(self, moment: float) -> float:
        """Waits for a batch to end after `moment`, and interpolates within it."""
        while not self.marks or self.marks[-1][0] < moment:
            if self.process.poll() is not None:
                raise RuntimeError("the load has ended; it needs PyTorch with CUDA")
            time.sleep(0.01)
        after = bisect.bisect_left(self.marks, (moment,))
        if after == 0:
            return self.marks[0][1]
        (t0, done0), (t1, done1) = self.marks[after - 1 : after + 1]
        return done0 + (done1 - done0) * (moment - t0) / (t1 - t0)

    def rate(self, start: float, end: float) -> float:
        return (self.done_by(end) - self.done_by(start)) / (end - start)


@contextmanager
def load(prefix: Sequence[str] = ()) -> Iterator[Load]:
    # As text, since `prefix` may name a user who cannot read this folder.
    command = [*prefix, sys.executable, "-c", Path(__file__).read_text()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as p:
        try:
            yield Load(p)
        finally:
            p.terminate()


if __name__ == "__main__":
    work()
