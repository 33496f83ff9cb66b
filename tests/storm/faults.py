"""Jobs that break a promise on purpose, to show that the storm's checks can fail."""

import subprocess
import time
from pathlib import Path
from signal import SIGKILL

from jobs import Job, answer
from ledger import Call, Message
from user import User


def one_command(user: User) -> tuple[str, Message, Path]:
    prompt = user.compose(Call.SHELL)
    task = user.start("spawn", prompt.text)
    return task, prompt, answer(user, task, prompt)


def a_message_enters_twice(user: User) -> None:
    task, prompt, _ = one_command(user)
    user.type("send", task, prompt.text)
    user.see_through(task)


def an_outcome_is_missing(user: User) -> None:
    task, prompt, outbox = one_command(user)
    (outbox / "prompt.md").unlink()
    answer(user, task, prompt)


def a_command_runs_twice(user: User) -> None:
    _, prompt, _ = one_command(user)
    command = ["bash", "-c", prompt.history[0].text]
    subprocess.run(command, cwd=user.work, env=user.env, capture_output=True, check=False)


def a_result_is_lost(user: User) -> None:
    """Its keeper is killed, but not by the storm, which thus knows of no excuse."""
    prompt, storm = user.compose(Call.SHELL), user.machine.storm
    # Each command's `sleep` then lasts until it is ended.
    user.env["BASH_FUNC_sleep%%"] = "() { command sleep 600; }"
    task = user.start("spawn", prompt.text)
    while not any(command.runs() for command in prompt.commands):
        user.type("status", task)
        time.sleep(0.05)
    for process in storm.processes():
        if (process.role, process.job) == ("keeper", user.name):
            storm.deliver(process, SIGKILL)
    answer(user, task, prompt)


def a_result_is_made_up(user: User) -> None:
    _, prompt, _ = one_command(user)
    prompt.history[0].file.unlink()


def an_answer_is_made_up(user: User) -> None:
    task, prompt, outbox = one_command(user)
    (outbox / "prompt.md").write_text("All is done.")
    answer(user, task, prompt)


def a_parked_task_ends(user: User) -> None:
    prompt = user.compose(Call.SHELL)
    task = user.start("spawn", prompt.text, "--step-budget=1")
    user.see_through(task, until="blocked")
    user.type("cancel", task)
    answer(user, task, prompt)


def a_log_is_damaged(user: User) -> None:
    task, _, _ = one_command(user)
    log = Path(user.json("status", task)["log"])
    log.write_bytes(log.read_bytes().replace(b"call_ended", b"call_ENDED"))


# Each with the promise that it breaks.
FAULTS: dict[Job, int] = {
    a_message_enters_twice: 1,
    an_outcome_is_missing: 1,
    a_command_runs_twice: 2,
    a_result_is_lost: 2,
    a_result_is_made_up: 3,
    an_answer_is_made_up: 3,
    a_parked_task_ends: 4,
    a_log_is_damaged: 5,
}
