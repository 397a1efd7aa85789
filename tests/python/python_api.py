"""What the tests of the package share. scripts/test-wheel runs them against an installed wheel."""

import asyncio
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

unspool = pytest.importorskip("unspool", reason="the Python package is optional here: scripts/test-wheel tests it")

DATA = Path(__file__).resolve().parents[1] / "data"
LLAMA = DATA / "tiny/llama"  # With a tokenizer, 301 ids, and a context of 256.
SMALL = {"device": "cpu", "threads": 1}
# On the model `endless`, this outlasts every test.
FOREVER = {"max_tokens": 60_000, "ignore_eos": True}
TIMEOUT = 60


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, TIMEOUT))


def wait_for(condition) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def load_of(model) -> int:
    stats = model.stats()
    return stats.running_sequences + stats.waiting_sequences


def start_python(code: str, *arguments, **variables) -> subprocess.Popen:
    """Runs a program that finds this same package, with Ctrl-C as in a terminal."""
    prelude = "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    environment = os.environ | {"PYTHONPATH": str(Path(unspool.__file__).parents[1])} | variables
    command = [sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process: subprocess.Popen) -> tuple[int, str, str]:
    try:
        output, errors = process.communicate(timeout=TIMEOUT)
    finally:
        process.kill()
    return process.returncode, output, errors
