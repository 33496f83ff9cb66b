"""Kills, terminates and stops the supervisor, agents, keepers and verbs, and checks the promises.

It works in a temporary folder, which is kept if a promise is broken, and then exits 1.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from signal import SIGCONT, SIGINT, SIGKILL, SIGSTOP, SIGTERM, signal

from faults import FAULTS
from jobs import JOBS, Job
from ledger import Broken
from model import Model
from signals import Storm
from user import Machine, User

GIT_CONFIG = "[user]\nname = storm\nemail = storm@localhost\n"


@contextmanager
def open_machine(root: Path, original: str) -> Iterator[Machine]:
    # A copy, which no other process runs and no build replaces.
    binary, data_dir = Path(shutil.copy(original, root / "basis-tasks")), root / "data"
    (root / ".gitconfig").write_text(GIT_CONFIG)
    storm = Storm(binary, data_dir)
    with Model(storm.note_work) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(root),
            "STORM_BINARY": str(binary),
            "BASIS_TASKS_DATA_DIR": str(data_dir),
            "BASIS_TASKS_BASE_URL": f"http://127.0.0.1:{model.server_port}",
            "BASIS_TASKS_MODEL": "scripted",
        }
        try:
            yield Machine(root, env, storm, model)
        finally:
            subprocess.run([binary, "shutdown"], env=env, capture_output=True, check=False)
            for process in storm.processes():
                storm.deliver(process, SIGKILL)
            model.shutdown()


def perform(job: Job, user: User) -> Broken | None:
    try:
        job(user)
        user.check()
        user.remove_tasks()
    except Broken as broken:
        return broken
    # The git of a merge that was killed may still be at work in it.
    shutil.rmtree(user.folder, ignore_errors=True)
    user.tally[f"job: {job.__name__}"] += 1
    return None


def plant_faults(machine: Machine) -> bool:
    missed = 0
    for fault, promise in FAULTS.items():
        broken = perform(fault, User(machine))
        is_caught = broken is not None and broken.promise == promise
        print("caught" if is_caught else "MISSED", fault.__name__.replace("_", " "))
        print(f"       {str(broken).splitlines()[0]}")
        missed += not is_caught
    return missed == 0


def work(machine: Machine, jobs: Iterator[Job], must_end: threading.Event) -> Counter[str]:
    tally: Counter[str] = Counter()
    try:
        while not must_end.is_set():
            job, user = next(jobs), User(machine)
            if broken := perform(job, user):
                print(f"{job.__name__}, in {user.folder}, {user.tasks}: {broken}", flush=True)
                tally["failed"] += 1
                break
            tally += user.tally
    finally:
        must_end.set()
    return tally


def run_storm(machine: Machine, signals: int, jobs: list[Job], users: int) -> bool:
    began, must_end, turns = time.monotonic(), threading.Event(), itertools.cycle(jobs)
    storm = machine.storm
    # The jobs under way end in peace, and what was done so far is told.
    for number in (SIGINT, SIGTERM):
        signal(number, lambda *_: must_end.set())
    with ThreadPoolExecutor(users) as pool:
        workers = [pool.submit(work, machine, turns, must_end) for _ in range(users)]
        try:
            storm.run(signals, must_end)
        finally:
            must_end.set()
    tally = sum((worker.result() for worker in workers), Counter[str]())
    failures = tally.pop("failed", 0)
    for log in (machine.root / "data").glob("diagnostics*.log"):
        if "panicked" in log.read_text(errors="replace"):
            print(f"promise 5: a process has panicked; see {log}")
            failures += 1

    numbers = [SIGKILL, SIGTERM, SIGSTOP, SIGCONT]
    print(*(f"{number.name:>8}" for number in numbers))
    for name in sorted({name for name, _ in storm.sent}):
        print(*(f"{storm.sent[name, number]:8}" for number in numbers), "", name)
    for situation, count in sorted(tally.items()):
        print(f"{count:8}  {situation}")
    seconds = time.monotonic() - began
    print(f"{storm.count()} signals besides SIGCONT, in {seconds:.0f} s: {failures} failed")
    return failures == 0


def main() -> int:
    names = {job.__name__: job for job in JOBS}
    parser = argparse.ArgumentParser(prog="scripts/storm", description=__doc__)
    add = parser.add_argument
    add("--binary", required=True, help=argparse.SUPPRESS)
    add("--signals", type=int, default=20_000, help="how many to send (default: 20000)")
    add("--users", type=int, default=6, help="how many jobs go on at once (default: 6)")
    add("--job", action="append", choices=names, help="only this kind of job; repeatable")
    add("--plant-faults", action="store_true", help="show that the checks can fail")
    flags = parser.parse_args()
    if flags.signals < 1 or flags.users < 1:
        parser.error("--signals and --users must be at least 1")
    if not os.access(flags.binary, os.X_OK):
        parser.error(f"{flags.binary} is no program; check BASIS_TASKS_BIN")

    root = Path(tempfile.mkdtemp(prefix="storm-")).resolve()
    with open_machine(root, flags.binary) as machine:
        if flags.plant_faults:
            has_passed = plant_faults(machine)
        else:
            jobs = [names[name] for name in flags.job or names]
            has_passed = run_storm(machine, flags.signals, jobs, flags.users)
    if not has_passed:
        print(f"the data dir and the ledger are in {root}")
        return 1
    shutil.rmtree(root)
    return 0


if __name__ == "__main__":
    sys.exit(main())
