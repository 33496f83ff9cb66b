"""What really happened, as commands and the model saw it, and the promises as checks of that."""

import random
import shlex
import time
import uuid
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

UNKNOWN = "outcome unknown"
DENIAL = "not tonight"
# Each command adds its name to this file in its working directory.
WORK_FILE = "work.txt"


class Broken(Exception):
    def __init__(self, promise: int, how: str) -> None:
        super().__init__(f"promise {promise}: {how}")
        self.promise = promise


def require(holds: object, promise: int, how: str) -> None:
    if not holds:
        raise Broken(promise, how)


def unique(prefix: str) -> str:
    return prefix + uuid.uuid4().hex[:12]


@dataclass(frozen=True)
class Run:
    # The keeper's pid, or 0 if it had died by the command's first line.
    keeper: int
    # Drawn by the command and printed last, so nobody else can make up its result.
    secret: str
    has_ended: bool


class Command:
    """A command that notes each of its runs in a file."""

    def __init__(self, folder: Path, status: int) -> None:
        self.name, self.status, self.made_at = unique("c"), status, time.time()
        self.file = folder / self.name
        self.results: list[str] = []
        self.may_run = True
        file = shlex.quote(str(self.file))
        self.text = (
            'keeper=0; [ /proc/$PPID/exe -ef "$STORM_BINARY" ] && keeper=$PPID; '
            f"secret=s$$-$RANDOM-$RANDOM; echo start $keeper $secret >>{file}; "
            f"echo {self.name} >>{WORK_FILE}; sleep {0.3 * random.random() ** 2:.3f}; "
            f"echo end $secret >>{file}; echo $secret; exit {status}"
        )

    def runs(self) -> list[Run]:
        text = self.file.read_text() if self.file.exists() else ""
        lines = [line.split() for line in text.splitlines()]
        starts = [line[1:] for line in lines if line[0] == "start"]
        return [Run(int(keeper), secret, ["end", secret] in lines) for keeper, secret in starts]

    def lost_its_keeper(self, run: Run | None, kills: dict[int, float]) -> bool:
        if run and run.keeper:
            return run.keeper in kills
        return any(killed_at > self.made_at for killed_at in kills.values())

    def check_as_call(self, kills: dict[int, float]) -> str:
        """Returns what became of it."""
        runs, told = self.runs(), "\n".join(self.results)
        require(len(runs) <= 1, 2, f"{self.name} ran {len(runs)} times")
        run = runs[0] if runs else None
        if not self.may_run:
            require(not run, 3, f"{self.name} ran, though it was not approved")
            require("exit status" not in told, 3, f"{self.name} never ran, yet gave {told!r}")
            return "refused"
        if not told:
            require(not run, 2, f"{self.name} ran, and the model never heard of it")
            return "asked for in a reply that was lost"
        if UNKNOWN in told:
            how = f"the result of {self.name} is lost, though its keeper was not killed"
            require(self.lost_its_keeper(run, kills), 2, how)
            return "unknown, with its keeper killed"
        is_real = run and run.has_ended and f"{run.secret}\n[exit status {self.status}]" in told
        require(is_real, 3, f"{self.name} gave {told!r}, but its runs are {runs}")
        return "gave its real result"

    def check_as_step(self, kills: dict[int, float], resumes: int) -> str:
        """A step runs anew only if its keeper died and a person said so. Returns its output."""
        runs = self.runs()
        require(runs and runs[-1].has_ended, 3, f"{self.name} counts as done, with the runs {runs}")
        are_excused = all(self.lost_its_keeper(run, kills) for run in runs[:-1])
        require(are_excused and len(runs) <= 1 + resumes, 2, f"{self.name} has the runs {runs}")
        return runs[-1].secret


class Call(Enum):
    SHELL = auto()
    BACKGROUND = auto()
    # For the background command before it.
    WAIT = auto()
    SLEEP = auto()


@dataclass
class Message:
    """A prompt or a message, what the model is to do for it, and what the model saw."""

    calls: list[Call]
    # Where its commands note their runs.
    folder: Path
    text: str = field(default_factory=lambda: unique("m"))
    not_before: float = 0
    needs_approval: bool = False
    # The provider refuses the key, until a person has seen to it.
    is_refused: bool = False
    commands: list[Command] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    # The latest request's: its messages, its system prompt, and this turn's commands.
    conversation: list[str] = field(default_factory=list)
    system: str = ""
    history: list[Command] = field(default_factory=list)
    # What the model noticed, for the job to raise.
    broken: list[Broken] = field(default_factory=list)

    def check_outcome(self, outbox: Path, message_id: str, outcomes: int = 1) -> None:
        expected = [f"{message_id}.md", f"{message_id}.2.md"][:outcomes]
        found = sorted(file.name for file in outbox.glob(f"{message_id}[.-]*"))
        require(not any(name.endswith(".error") for name in found), 4, f"{message_id} has failed")
        require(found == sorted(expected), 1, f"{message_id} has the outcomes {found}")
        for name in expected:
            reply = (outbox / name).read_text().strip()
            require(reply in self.answers, 3, f"the model never gave the answer {reply!r}")
