#!/usr/bin/env python3
"""Rewrites crates/cli/hot-code.ld with the functions that ordinary tasks run. Needs valgrind.

Usage: cargo rustc --release -p basis-tasks-cli --bin basis-tasks -- -C strip=none
       scripts/order_code.py target/release/basis-tasks
"""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SCRIPT = Path(__file__).resolve().parent.parent / "crates/cli/hot-code.ld"
HEADER = "/* Written by scripts/order_code.py. build.rs says why. */\n"
OWN_PROGRAM = b"/proc/self/exe"
WORKFLOW = '[steps.a]\nrun = "true"\n[steps.b]\nrun = "true"\nneeds = ["a"]\n'


class Model(BaseHTTPRequestHandler):
    """Calls the shell twice, and then answers."""

    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
        results = sum(message["role"] == "tool" for message in messages)
        function = {"name": "shell", "arguments": '{"command": "echo hello"}'}
        call = {"index": 0, "id": f"c{results}", "type": "function", "function": function}
        choice = (
            {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
            if results < 2
            else {"delta": {"content": "finished"}, "finish_reason": "stop"}
        )
        body = f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n".encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))


def profile(binary: Path, folder: Path) -> None:
    """Leaves a profile of each process in `folder`."""
    # Under valgrind OWN_PROGRAM is valgrind, so the copy names itself by a path of the same length.
    program = folder / "p"
    assert len(bytes(program)) == len(OWN_PROGRAM)
    program.write_bytes(binary.read_bytes().replace(OWN_PROGRAM, bytes(program)))
    program.chmod(0o700)
    (folder / "chain.toml").write_text(WORKFLOW)
    model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "BASIS_TASKS_BASE_URL": f"http://127.0.0.1:{model.server_port}/v1",
        "BASIS_TASKS_MODEL": "scripted",
        "BASIS_TASKS_API_KEY": "a-key-for-the-scripted-model",
    }
    valgrind = [
        "valgrind",
        "-q",
        "--tool=callgrind",
        "--demangle=no",
        f"--callgrind-out-file={folder}/%p.calls",
    ]
    valgrind += ["--trace-children=yes", "--trace-children-skip=*sh", str(program)]

    def run(*arguments: str) -> str:
        return subprocess.check_output([*valgrind, *arguments], cwd=folder, env=env, text=True)

    try:
        run("spawn", "--name", "one", "hello", "--wait")
        (Path(json.loads(run("status", "one", "--json"))["inbox"]) / "more.txt").write_text("more")
        run("wait", "one")
        run("run", "chain.toml", "--wait")
    finally:
        run("shutdown")
    # A process writes its profile as it ends.
    deadline = time.monotonic() + 30
    while (
        any(file.stat().st_size == 0 for file in folder.glob("*.calls"))
        and time.monotonic() < deadline
    ):
        time.sleep(0.1)


def pattern(symbol: str) -> str:
    """Without the hashes, which change from build to build."""
    return re.sub(r"17h[0-9a-f]{16}E.*|(?<=Cs)[0-9A-Za-z]+_|\.\d+$|\.llvm\..*", "*", symbol)


def main() -> None:
    folder = Path(f"/tmp/{os.getpid():07}")
    folder.mkdir(mode=0o700)
    try:
        profile(Path(sys.argv[1]), folder)
        profiles = "".join(file.read_text() for file in folder.glob("*.calls"))
    finally:
        shutil.rmtree(folder)
    symbols = re.findall(r"^c?fn=\(\d+\) (_(?:ZN|R)[\w.$]+)", profiles, re.MULTILINE)
    if not symbols:
        sys.exit("the binary has no symbols; build it with `-C strip=none`")
    lines = "".join(f".text.{name}\n" for name in sorted(set(map(pattern, symbols))))
    SCRIPT.write_text(
        f"{HEADER}SECTIONS {{ .text.hot : {{ *(\n{lines}) }} }} INSERT BEFORE .text;\n"
    )


if __name__ == "__main__":
    main()
