"""Follows a page as its reader would: block after block, in one empty folder."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from manual import Block
from serving import TIMEOUT, Server

ADDRESS = "http://127.0.0.1:5000"
# An example that lacks its mark must fail, and not install or build something.
PROGRAMS = ("bash", "cat", "curl", "head", "mkdir", "openssl")

# `serve` holds a terminal, so its words are noted, and the reader starts it once the block has ended.
SHELL = """
set -euo pipefail
unspool() { if [[ $1 == serve ]]; then printf '%s\\0' "${@:2}" > .serve; else command unspool "$@"; fi; }
"""


class Reader(ExitStack):
    def __init__(self, unspool_bin: Path, cache: Path, folder: Path):
        super().__init__()
        self.program, self.folder = unspool_bin / "unspool", folder
        self.server: Server | None = None
        programs = folder / ".programs"
        programs.mkdir()
        for program in (self.program, *filter(None, map(shutil.which, PROGRAMS))):
            (programs / Path(program).name).symlink_to(program)
        self.environment = {
            "PATH": str(programs),
            "HOME": str(folder),
            "HF_HUB_CACHE": str(cache),
            "HF_HUB_OFFLINE": "1",
            "no_proxy": "*",
        }
        if not importlib.util.find_spec("unspool"):
            self.environment["PYTHONPATH"] = str(unspool_bin.parent / "python")

    def follow(self, blocks: list[Block]) -> None:
        """A page's Python blocks are one program, which runs after its commands."""
        for block in blocks:
            if block.language == "sh":
                self.run_commands(block)
        sources = [
            ("\n" * block.line + self.code_of(block), block.page) for block in blocks if block.language == "python"
        ]
        if sources:
            program = "".join(f"exec(compile({code!r}, {page!r}, 'exec'))\n" for code, page in sources)
            self.run(sources[0][1], sys.executable, "-c", program)

    def code_of(self, block: Block) -> str:
        lines = [line.partition("  # ")[0] for line in block.code.splitlines()]
        code = "\n".join(lines).replace(ADDRESS, self.server.url if self.server else ADDRESS)
        addresses = set(re.findall(r"https?://[^/\s\"']+", code)) - {self.server and self.server.url}
        assert not addresses, f"{block} calls {addresses}, where its page has started no server"
        return code

    def run_commands(self, block: Block) -> None:
        self.run(block, "bash", "-c", SHELL + self.code_of(block))
        noted = self.folder / ".serve"
        if noted.exists():
            words = noted.read_text().split("\0")[:-1]
            noted.unlink()
            on_loopback = ["--host", "127.0.0.1", "--port", "0"]
            self.server = Server(self.program, *words, *on_loopback, env=self.environment, cwd=self.folder)
            self.callback(self.server.stop)

    def run(self, where, *command) -> None:
        options = {"cwd": self.folder, "env": os.environ | self.environment, "stdin": subprocess.DEVNULL}
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=TIMEOUT, **options)
        assert done.returncode == 0, f"{where} ended with status {done.returncode}:\n{done.stdout}{done.stderr}"
