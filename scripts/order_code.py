#!/usr/bin/env python3
"""Rewrites crates/cli/hot-code.ld with the functions that ordinary tasks run.

Run it on x86-64 Linux after a change of compiler, dependencies or profile. Needs valgrind and nm.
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

ROOT = Path(__file__).resolve().parent.parent
SCRIPT = ROOT / "crates/cli/hot-code.ld"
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


def build(link_map: Path) -> Path:
    """The release binary with its symbols. Flags given here leave their names as they are."""
    flags = ["-C", "strip=none", "-C", f"link-arg=-Wl,-Map={link_map}"]
    cargo = ["cargo", "rustc", "--release", "--locked", "-p", "basis-tasks-cli", "--", *flags]
    subprocess.run(cargo, cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/basis-tasks"


def sections_by_symbol(binary: Path, link_map: Path) -> dict[str, str]:
    """A section may be named after another function with the same code, or as unlikely."""
    rows = re.findall(r"^ *(\w+) .*:\((\.text\.[\w.$]+)\)$", link_map.read_text(), re.MULTILINE)
    section_at = {int(address, 16): section for address, section in rows}
    listing = subprocess.check_output(["nm", "--defined-only", binary], text=True)
    symbols = ((int(line.split()[0], 16), line.split()[2]) for line in listing.splitlines())
    return {symbol: section_at[address] for address, symbol in symbols if address in section_at}


def pattern(section: str) -> str:
    """Without the hashes, which change with the compiler, the dependencies and the profile."""
    return re.sub(r"17h[0-9a-f]{16}E.*|(?<=Cs)[0-9A-Za-z]+_|\.\d+$|\.llvm\..*", "*", section)


def main() -> None:
    folder = Path(f"/tmp/{os.getpid():07}")
    folder.mkdir(mode=0o700)
    try:
        binary = build(folder / "map")
        sections = sections_by_symbol(binary, folder / "map")
        profile(binary, folder)
        profiles = [file.read_text() for file in folder.glob("*.calls")]
    finally:
        shutil.rmtree(folder)

    def run_by(command: str) -> set[str]:
        text = "".join(it for it in profiles if re.search(f"^cmd:.*{command}", it, re.MULTILINE))
        symbols = re.findall(r"^c?fn=\(\d+\) ([\w.$]+)", text, re.MULTILINE)
        return {sections[symbol] for symbol in symbols if symbol in sections}

    resident, hot = run_by("__(agent|keeper|supervisor)"), run_by("")
    if not resident:
        sys.exit("no function was found; the map of the link must be lld's")
    # A pattern lasts longer than a name, but that of a generic function matches all its instances.
    too_wide = {pattern(section) for section in set(sections.values()) - hot}
    first = {it if pattern(it) in too_wide else pattern(it) for it in resident}
    # A verb ends soon, so its generic functions are not worth their many names.
    second = {pattern(section) for section in hot} - too_wide - first
    groups = "".join("*(\n" + "\n".join(sorted(group)) + "\n)\n" for group in (first, second))
    SCRIPT.write_text(f"{HEADER}SECTIONS {{ .text.hot : {{\n{groups}}} }} INSERT BEFORE .text;\n")


if __name__ == "__main__":
    main()
