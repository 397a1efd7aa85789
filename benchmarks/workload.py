"""What every engine is asked to do, and what it reports."""

import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

QUANTISATIONS = ("int8", "int4")


@dataclass(frozen=True)
class Workload:
    shape: Path
    device: str
    prompt_tokens: int
    max_tokens: int
    batch: int
    threads: int | None
    quantize: str | None = None
    # Timed runs in each round, after one that warms up.
    repeats: int = 3
    # A file type of GGUF. Both unspool and llama.cpp then run the same file.
    gguf: str | None = None


@dataclass(frozen=True)
class Speed:
    """Both rates are summed over the batch."""

    prompt_tokens_per_s: float
    decode_tokens_per_s: float


@dataclass(frozen=True)
class TranslationJob:
    model: str
    sentences: Path
    prefix: str
    beams: int
    max_tokens: int
    threads: int
    quantize: str | None = None
    device: str = "cpu"


@dataclass(frozen=True)
class Translation:
    seconds: float
    cpu_seconds: float
    # The token ids for each sentence.
    outputs: list[list[int]]


class NotRunError(Exception):
    """An engine is not installed, or cannot take this workload."""


class RunFailedError(Exception):
    """An engine was started and did not give a result."""


def json_from(command: list[str], variables: dict[str, str] | None = None) -> Any:
    """Runs a command, with `variables` added to its environment, and parses its output."""
    environment = os.environ | (variables or {})
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True, env=environment)
        return json.loads(done.stdout)
    except subprocess.CalledProcessError as error:
        last_line = error.stderr.strip().rpartition("\n")[2]
        raise RunFailedError(f"exit status {error.returncode}: {last_line}") from error
    except (OSError, json.JSONDecodeError) as error:
        raise RunFailedError(f"{command[0]}: {error}") from error


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [" | ".join(map(str.ljust, row, widths)) for row in rows]
    lines.insert(1, " | ".join("-" * width for width in widths))
    return "\n".join(f"| {line} |" for line in lines)
