"""Finds the processes of one data dir, and sends them signals."""

import os
import random
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM, Signals

JOB_VARIABLE = "STORM_JOB"
ROLES = {"__supervisor": "supervisor", "__agent": "agent", "__keeper": "keeper"}
# The chance at each look that a process gets a signal. Some verbs must get through.
CHANCES = {"supervisor": 0.2, "agent": 0.5, "keeper": 0.4, "reading verb": 0.03, "verb": 0.15}
READING_VERBS = {"wait", "status", "checkpoints", "verify"}
# In /proc/PID/stat: forked, and yet to become another program, such as a command's shell.
PF_FORKNOEXEC = 0x40
MAX_STOP_SECONDS = 0.5


@dataclass(frozen=True)
class Process:
    pid: int
    start: str
    # The verb's name, for a verb.
    name: str
    role: str
    job: str


class Storm:
    """Its pace follows the work, so that tasks get on however slow the machine is."""

    def __init__(self, binary: Path, data_dir: Path) -> None:
        self.binary, self.data_dir = str(binary), bytes(data_dir)
        self.sent: Counter[tuple[str, Signals]] = Counter()
        self._lock = threading.Lock()
        self._allowance = threading.BoundedSemaphore(40)
        self._stopped: dict[Process, float] = {}
        self._keeper_kills: dict[str, dict[int, float]] = {}
        self._terminated_verbs: set[int] = set()

    def processes(self) -> list[Process]:
        found = (self._identify(int(name)) for name in os.listdir("/proc") if name.isdigit())
        return [process for process in found if process]

    def _identify(self, pid: int) -> Process | None:
        """Only a process that runs our own copy of the binary, on our own data dir."""
        folder = Path(f"/proc/{pid}")
        try:
            if os.readlink(folder / "exe") != self.binary:
                return None
            stat = (folder / "stat").read_text().rpartition(")")[2].split()
            arguments = (folder / "cmdline").read_bytes().split(b"\0")
            entries = (folder / "environ").read_bytes().split(b"\0")
        except OSError:
            return None
        variables = dict(entry.partition(b"=")[::2] for entry in entries)
        is_ours = self.data_dir in [*arguments, variables.get(b"BASIS_TASKS_DATA_DIR")]
        if not is_ours or len(arguments) < 2 or int(stat[6]) & PF_FORKNOEXEC:
            return None
        name = arguments[1].decode()
        role = ROLES.get(name, "reading verb" if name in READING_VERBS else "verb")
        job = variables.get(JOB_VARIABLE.encode(), b"").decode()
        return Process(pid, stat[19], ROLES.get(name, name), role, job)

    def deliver(self, process: Process, number: Signals) -> bool:
        """The descriptor is opened before the last look, so a reused pid gets no signal."""
        try:
            descriptor = os.pidfd_open(process.pid)
        except OSError:
            return False
        try:
            if self._identify(process.pid) != process:
                return False
            signal.pidfd_send_signal(descriptor, number)
            return True
        except ProcessLookupError:
            return False
        finally:
            os.close(descriptor)

    def _send(self, process: Process, number: Signals) -> None:
        with self._lock:
            if not self.deliver(process, number):
                return
            self.sent[process.name, number] += 1
            if number == SIGSTOP:
                self._stopped[process] = time.time() + MAX_STOP_SECONDS * random.random() ** 3
            elif number == SIGKILL and process.role == "keeper":
                self._keeper_kills.setdefault(process.job, {})[process.pid] = time.time()
            elif number == SIGTERM and process.role not in ROLES.values():
                self._terminated_verbs.add(process.pid)

    def count(self) -> int:
        """SIGCONT only undoes SIGSTOP, and is not counted."""
        with self._lock:
            return sum(count for (_, number), count in self.sent.items() if number != SIGCONT)

    def note_work(self) -> None:
        """Allows two more signals."""
        with suppress(ValueError):
            self._allowance.release(2)

    def keeper_kills(self, job: str) -> dict[int, float]:
        """When each keeper of the job was killed, by its pid."""
        with self._lock:
            return dict(self._keeper_kills.get(job, {}))

    def take_termination(self, verb: int) -> bool:
        with self._lock:
            was_terminated = verb in self._terminated_verbs
            self._terminated_verbs.discard(verb)
            return was_terminated

    def run(self, total: int, must_end: threading.Event) -> None:
        told = 0
        try:
            while self.count() < total and not must_end.wait(random.uniform(0, 0.02)):
                if self.count() >= told + 1000:
                    told += 1000
                    print(f"{told} of {total} signals", file=sys.stderr)
                self._continue(until=time.time())
                for process in self.processes():
                    if random.random() < CHANCES[process.role] and self._allowance.acquire(False):
                        stops = [] if process in self._stopped else [SIGSTOP]
                        self._send(process, random.choice([SIGKILL, SIGKILL, SIGTERM, *stops]))
        finally:
            self._continue(until=float("inf"))

    def _continue(self, until: float) -> None:
        for process in [process for process, due in self._stopped.items() if due <= until]:
            del self._stopped[process]
            self._send(process, SIGCONT)
