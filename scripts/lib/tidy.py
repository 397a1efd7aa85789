"""Runs clang-tidy on every entry of a compilation database, except those that passed before with the same input."""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONFIG = ROOT / ".clang-tidy"
TIDY = ["clang-tidy-14", "--quiet", f"--config-file={CONFIG}"]
# The flags are g++'s, and warnings are its business too.
EXTRA_FLAGS = ["-w"]


@dataclass
class Unit:
    file: str
    directory: str
    compiler: str
    flags: list[str]

    @staticmethod
    def from_entry(entry: dict[str, str]) -> "Unit":
        compiler, *words = shlex.split(entry["command"])
        output = words.index("-o")
        del words[output : output + 2]
        flags = [word for word in words if word not in ("-c", entry["file"])]
        return Unit(entry["file"], entry["directory"], compiler, flags)

    def sources(self) -> list[Path]:
        """The file itself, or those that CMake batched in it."""
        file = Path(self.file)
        if file.parent.name != "Unity":
            return [file]
        return [Path(name) for name in re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE)]

    def title(self) -> str:
        first, *others = self.sources()
        return os.path.relpath(first.parent / "*.cpp" if others else first, ROOT)

    def run(self, command: list[str]) -> subprocess.CompletedProcess[str]:
        return subprocess.run(command, cwd=self.directory, capture_output=True, text=True, errors="replace")

    def fingerprint(self, tool_version: str) -> str | None:
        """Covers whole files, since preprocessing drops macros and NOLINT comments. Equal in every clone."""
        rule = self.run([self.compiler, *self.flags, "-M", self.file])
        if rule.returncode != 0:
            return None
        inputs = [*shlex.split(rule.stdout.replace("\\\n", " "))[1:], str(CONFIG)]
        digests = [digest_of(Path(self.directory, name)) for name in inputs]
        text = "\n".join([tool_version, *TIDY, *self.flags, *EXTRA_FLAGS, *inputs, *digests])
        return hashlib.sha256(text.replace(str(ROOT), "").encode()).hexdigest()


@functools.cache
def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(bytes(ROOT), b"")).hexdigest()


def check(unit: Unit, cache: Path, tool_version: str) -> str:
    fingerprint = unit.fingerprint(tool_version)
    if fingerprint and (cache / fingerprint).exists():
        return "unchanged"
    start = time.monotonic()
    result = unit.run([*TIDY, unit.file, "--", *unit.flags, *EXTRA_FLAGS])
    findings = "" if result.returncode == 0 else result.stdout + result.stderr
    print(f"{time.monotonic() - start:5.1f} s  {unit.title()}\n{findings}", end="", flush=True)
    if result.returncode != 0:
        return "failed"
    if fingerprint:
        (cache / fingerprint).touch()
    return "passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the folder of compile_commands.json")
    parser.add_argument("--cache", type=Path, required=True, help="where passes are recorded")
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT], help="check only the files under these")
    arguments = parser.parse_args()

    entries = json.loads((arguments.build / "compile_commands.json").read_text())
    units = [
        unit
        for unit in map(Unit.from_entry, entries)
        if any(file.resolve().is_relative_to(path.resolve()) for file in unit.sources() for path in arguments.paths)
    ]
    if not units:
        sys.exit("no compiled file lies under those paths")
    arguments.cache.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([TIDY[0], "--version"], text=True).partition("Host CPU")[0]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = list(pool.map(lambda unit: check(unit, arguments.cache, version), units))
    print(", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in ("passed", "unchanged", "failed")))
    sys.exit("failed" in outcomes)


if __name__ == "__main__":
    main()
