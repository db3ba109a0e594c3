"""Records the demo on GPU 0: real jobs one after another, each as a Slurm job of another user.

It needs root, and what losing_jobs.py needs. The users exist only in the recorder's own view of
/etc/passwd.
"""

import argparse
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from exporter import ROOT, release_binary
from record_losses import MAX_START_UP, forked, job_folder, recorder, wait_for, work

FIRST_UID, FIRST_JOB = 5000, 4101
# Each user, the job that it runs, and for how many seconds. One holds the GPU and starts nothing.
JOBS = [
    ("training", "train", 14),
    ("vision", "workers_2", 14),
    ("notebook", None, 10),
    ("inference", "generate", 9),
    ("distributed", "hang", 10),
]
FREE_SECONDS = 2.5
WITH_USERS = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/passwd && exec "$@"']


def work_as(user: str, uid: int, name: str, folder: Path, seconds: float) -> None:
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)
    os.environ.update(USER=user, HOME=str(folder))
    work(name, folder, seconds)


@contextmanager
def slurm_job(folder: Path, number: int) -> Iterator[None]:
    """Enters once the job is steady, and leaves when it has had its time."""
    (user, name, seconds), uid = JOBS[number], FIRST_UID + number
    (folder / "mapping/0").write_text(f"{FIRST_JOB + number} {uid}\n")
    if name:
        with forked(partial(work_as, user, uid, name, folder, seconds), folder, []) as pid:
            wait_for(folder / "steady", pid, MAX_START_UP)
            yield
            wait_for(folder / "result", pid, seconds + 20)
    else:
        yield
        time.sleep(seconds)
    (folder / "mapping/0").unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", help="the exporter; by default a release build is made")
    parser.add_argument("--output", type=Path, default=ROOT / "src/sources/replay/demo.jsonl")
    arguments = parser.parse_args()
    binary = release_binary(arguments.binary)
    with job_folder() as folder, ExitStack() as stack:
        folder.chmod(0o777)
        (folder / "mapping").mkdir()
        users = (f"{job[0]}:x:{uid}:{uid}::/:\n" for uid, job in enumerate(JOBS, FIRST_UID))
        (folder / "passwd").write_text("".join(users))
        program = [*WITH_USERS, str(folder / "passwd"), binary]
        mapping = f"--slurm.mapping-dir={folder}/mapping"
        for number in range(len(JOBS)):
            with slurm_job(folder, number):
                # It starts in the middle of a job, so that a first look has something to show.
                if number == 0:
                    time.sleep(2)
                    stack.enter_context(recorder(program, arguments.output, mapping))
            time.sleep(FREE_SECONDS)


if __name__ == "__main__":
    main()
