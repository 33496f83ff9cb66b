"""The work that goes on during the storm. Each job checks what is particular to it."""

import json
import random
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from ledger import WORK_FILE, Call, Command, Message, require
from user import CANNOT, NEEDS_PERSON, REFUSED, User

Job = Callable[[User], None]


def messages(user: User) -> None:
    prompt, later = user.compose(), [user.compose() for _ in range(4)]
    task = user.start("spawn", prompt.text)
    inbox = Path(user.json("status", task)["inbox"])
    for message in later:
        if random.random() < 0.5:
            user.send(task, message)
        else:
            user.drop(inbox, message)
    outbox = Path(user.see_through(task)["outbox"])
    prompt.check_outcome(outbox, "prompt")
    for message in later:
        message.check_outcome(outbox, message.text)
    longest = max((message.conversation for message in later), key=len)
    sent = [message.text for message in user.messages]
    require(sorted(longest) == sorted(sent), 1, f"{sent} were sent, and the model saw {longest}")


def answer(user: User, task: str, prompt: Message) -> Path:
    outbox = Path(user.see_through(task)["outbox"])
    prompt.check_outcome(outbox, "prompt")
    return outbox


def approvals(user: User) -> None:
    prompt = user.compose(*[Call.SHELL] * 3)
    prompt.needs_approval = True
    expiry = ["--ask-timeout=1s"] if random.random() < 0.25 else []
    answer(user, user.start("spawn", prompt.text, "--ask-before=shell", *expiry), prompt)


def trouble(user: User) -> None:
    """The provider refuses the key, and then the budget runs out."""
    prompt = user.compose(*[Call.SHELL] * 3)
    prompt.is_refused = True
    answer(user, user.start("spawn", prompt.text, "--step-budget=2"), prompt)
    require(user.tally["block: key"] and user.tally["block: budget"], 4, "it was never parked")


def delay(message: Message) -> str:
    message.not_before = int(time.time()) + random.randint(1, 3)
    return f"--at={datetime.fromtimestamp(message.not_before, UTC).isoformat()}"


def timers(user: User) -> None:
    prompt, later = user.compose(Call.BACKGROUND, Call.WAIT, Call.SLEEP), user.compose()
    task = user.start("spawn", prompt.text, delay(prompt))
    user.send(task, later, delay(later))
    later.check_outcome(answer(user, task, prompt), later.text)


def batch(user: User) -> None:
    first, second = user.compose(), user.compose()
    # The name is taken if a verb that was killed has made the batch.
    user.type("batch", user.name, "--max-children=2", codes=(0, REFUSED))
    parent = user.json("status", user.name)["id"]
    user.tasks.append(parent)
    earlier = user.start("spawn", first.text, "--in", parent)
    later = user.start("spawn", second.text, "--in", parent, "--after", earlier)
    given = (answer(user, earlier, first) / "prompt.md").read_text().strip()
    answer(user, later, second)
    require(given in second.system, 3, f"{later} began without the answer of {earlier}")
    children = user.see_through(parent)["children"]
    require(len(children) == 2, 1, f"two tasks were added, and the batch has {children}")


def workflow(user: User) -> None:
    prompt, commands = user.compose(), {name: Command(user.folder, 0) for name in "abcd"}
    run = {name: json.dumps(command.text) for name, command in commands.items()}
    gather = json.dumps(
        'cd "$BASIS_TASKS_OUTPUTS"; for step in a b c d e; do cat $step; echo; done'
    )
    (user.work / "flow.toml").write_text(f"""
        [steps]
        a = {{ run = {run["a"]} }}
        b = {{ run = {run["b"]}, needs = ["a"] }}
        c = {{ run = {run["c"]}, needs = ["a"], ask_before = true }}
        d = {{ run = {run["d"]}, for_each = "b" }}
        e = {{ prompt = "{prompt.text}", needs = ["a"] }}
        all = {{ run = {gather}, needs = ["a", "b", "c", "d", "e"], idempotent = true }}
    """)
    words = user.see_through(user.start("run", "flow.toml"))["answer"].split()
    kills = user.keeper_kills()
    outputs = [command.check_as_step(kills, user.resumes) for command in commands.values()]
    is_real = words[:4] == outputs and " ".join(words[4:]) in prompt.answers
    require(is_real, 3, f"the workflow gave {words}, and its steps {outputs}")
    user.tally["command: gave its real result"] += len(commands)


def work_in_worktree(user: User) -> tuple[str, Message, Path]:
    user.git("init", "--quiet")
    (user.work / WORK_FILE).write_text("start\n")
    user.git("add", WORK_FILE)
    user.git("commit", "--quiet", "--message=Start")
    prompt = user.compose(*[Call.SHELL] * 3)
    task = user.start("spawn", prompt.text, "--worktree")
    status = user.see_through(task)
    prompt.check_outcome(Path(status["outbox"]), "prompt")
    return task, prompt, Path(status["workdir"]) / WORK_FILE


def rewind(user: User) -> None:
    task, prompt, file = work_in_worktree(user)
    steps = [it for it in user.json("checkpoints", task) if it["phase"] == "completed"]
    kept = random.randint(1, 2)
    names = ["start", *(command.name for command in prompt.history[:kept])]
    expected = [line for line in file.read_text().split() if line in names]
    # It is refused while an agent finishes one that was killed.
    while user.type("rewind", task, f"--to={steps[kept - 1]['id']}", codes=(0, REFUSED)).code:
        time.sleep(0.1)
    user.see_through(task, until="paused")
    found = file.read_text().split()
    require(found == expected, 3, f"after the rewind the file has {found}, and not {expected}")
    user.type("resume", task, codes=(0, NEEDS_PERSON))
    prompt.check_outcome(Path(user.see_through(task)["outbox"]), "prompt", outcomes=2)


def merge(user: User) -> None:
    task, _, file = work_in_worktree(user)
    work = file.read_text()
    # So that the merge is no mere fast-forward.
    user.git("commit", "--quiet", "--allow-empty", "--message=Meanwhile")
    flags = random.choice([[], ["--squash"], [f"--check=test -s {WORK_FILE}"]])
    while (merged := user.type("merge", task, *flags, codes=(0, CANNOT))).code:
        require("keeper" in merged.errors and user.keeper_kills(), 5, merged.errors)
    landed = user.git("show", f"HEAD:{WORK_FILE}")
    require(landed == work, 3, f"it is merged, but {landed!r} landed in place of {work!r}")
    changes = user.git("status", "--porcelain")
    require(not changes, 5, f"the merge has left the checkout with {changes!r}")
    commits = user.git("log", "--no-merges", "--format=%s", "--", WORK_FILE).splitlines()
    require(len(commits) <= 2, 5, f"the work has landed more than once: {commits}")
    user.git("fsck", "--no-dangling", "--no-progress")


JOBS: list[Job] = [messages, approvals, trouble, timers, batch, workflow, rewind, merge]
