"""A person who types each verb until it gets through, and then looks at what came of the work."""

import json
import os
import random
import subprocess
import time
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ledger import DENIAL, Broken, Call, Message, require, unique
from model import Json, Model
from signals import JOB_VARIABLE, Storm

# A job takes seconds. One that takes this long is stuck.
JOB_TIMEOUT = 600
REFUSED, NEEDS_PERSON, TIMED_OUT, CANNOT = 2, 3, 124, 125


@dataclass(frozen=True)
class Machine:
    root: Path
    env: dict[str, str]
    storm: Storm
    model: Model


@dataclass(frozen=True)
class Output:
    code: int
    text: str
    errors: str


class User:
    """Does one job, in a folder of its own."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.name = machine, unique("job")
        self.folder = machine.root / self.name
        self.work = self.folder / "work"
        self.work.mkdir(parents=True)
        self.env = {**machine.env, JOB_VARIABLE: self.name}
        self.deadline = time.monotonic() + JOB_TIMEOUT
        self.tasks: list[str] = []
        self.messages: list[Message] = []
        self.resumes = 0
        self.tally: Counter[str] = Counter()

    def attempt(self, *arguments: str, codes: Container[int] = (0,)) -> Output | None:
        """Types a verb once. `None` if a signal ended it."""
        storm, typed = self.machine.storm, " ".join(arguments)
        storm.note_work()
        with subprocess.Popen(
            [storm.binary, *arguments],
            cwd=self.work,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        ) as verb:
            try:
                text, errors = verb.communicate(timeout=self.deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                verb.kill()
                raise Broken(5, f"the job never ends; it is at `{typed}`") from None
        was_terminated, code = storm.take_termination(verb.pid), verb.returncode
        if code in codes:
            return Output(code, text.strip(), errors)
        require(code == -9 or was_terminated, 5, f"`{typed}` exits {code}: {text}{errors}")
        return None

    def type(self, *arguments: str, codes: Container[int] = (0,)) -> Output:
        while not (output := self.attempt(*arguments, codes=codes)):
            pass
        return output

    def json(self, *arguments: str) -> Any:  # noqa: ANN401
        return json.loads(self.type(*arguments, "--json").text)

    def git(self, *arguments: str) -> str:
        command = ["git", *arguments]
        return subprocess.check_output(command, cwd=self.work, env=self.env, text=True)

    def compose(self, *calls: Call) -> Message:
        """Without `calls`, the model runs up to three commands for it."""
        message = Message(list(calls) or [Call.SHELL] * random.randint(0, 3), self.folder)
        self.messages.append(message)
        self.machine.model.messages[message.text] = message
        return message

    def start(self, *arguments: str) -> str:
        """The key makes it one task, however often the verb is killed."""
        task = self.type(*arguments, "--key", unique("k")).text
        self.tasks.append(task)
        return task

    def send(self, task: str, message: Message, *flags: str) -> None:
        self.type("send", task, message.text, "--id", message.text, *flags)

    def drop(self, inbox: Path, message: Message) -> None:
        draft = self.folder / "draft"
        draft.write_text(message.text)
        os.rename(draft, inbox / f"{message.text}.txt")

    def see_through(self, task: str, until: str = "done") -> Json:
        """Fixes whatever a person can, until the task has that state. Returns its status."""
        while True:
            waited = self.type("wait", task, "--timeout=2s", codes=(0, 1, NEEDS_PERSON, TIMED_OUT))
            require(waited.code != 1, 4, f"{task} has failed: {waited.errors}")
            if waited.code == TIMED_OUT:
                continue
            status: Json = self.json("status", task)
            if status["state"] == until:
                return status
            if status["state"] == "blocked":
                self._unblock(task, status)

    def _unblock(self, task: str, status: Json) -> None:
        cause, reason = status["blocked_on"], status["reason"]
        if cause == "approval":
            return self._settle(task, status["pending"])
        if cause == "error" and "the key is wrong" in reason:
            cause = "key"
            for message in self.messages:
                message.is_refused = False
        require(cause in ("key", "budget", "crash"), 5, f"{task} is blocked on {cause}: {reason}")
        self.tally[f"block: {cause}"] += 1
        self.resumes += 1
        flags = ["--step-budget=1000"] if cause == "budget" else []
        self.attempt("resume", task, *flags, codes=(0, NEEDS_PERSON))

    def _settle(self, task: str, pending: Json) -> None:
        """A verb that was killed may have settled the call, so the next may be refused."""
        self.tally["block: approval"] += 1
        decision = ["approve", task]
        for command in [command for message in self.messages for command in message.commands]:
            if command.name in json.dumps(pending):
                require(command.may_run or not command.runs(), 3, f"{command.name} ran unasked")
                # By its name, so that each look at one call gives the same decision.
                command.may_run = command.name[-1] > "3"
                decision = decision if command.may_run else ["deny", task, DENIAL]
        self.attempt(*decision, "--call", pending["id"], codes=(0, REFUSED))

    def keeper_kills(self) -> dict[int, float]:
        return self.machine.storm.keeper_kills(self.name)

    def check(self) -> None:
        """What must hold after any job."""
        for message in self.messages:
            for broken in message.broken:
                raise broken
            require(message.answers, 1, f"{message.text} was never answered")
            self.tally["message: answered"] += 1
            for command in message.commands:
                self.tally[f"command: {command.check_as_call(self.keeper_kills())}"] += 1
        for task in self.tasks:
            self.type("verify", task)
        # The list comes from an index, which a killed process must not leave behind the logs.
        listed = {status["id"]: status["answer"] for status in self.json("list")}
        for task in self.tasks:
            answer = self.json("status", task)["answer"]
            require(listed.get(task, "") == answer, 5, f"`list` lacks the answer of {task}")

    def remove_tasks(self) -> None:
        for task in reversed(self.tasks):
            removed = self.type("rm", "--force", task, codes=(0, CANNOT))
            require(removed.code == 0 or "no task" in removed.errors, 5, removed.errors)
