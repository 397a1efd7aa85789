"""What every engine is asked to do, and what it reports."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Workload:
    shape: Path
    device: str
    prompt_tokens: int
    max_tokens: int
    batch: int
    threads: int | None


@dataclass(frozen=True)
class Speed:
    """Both rates are summed over the batch."""

    prompt_tokens_per_s: float
    decode_tokens_per_s: float


class NotRunError(Exception):
    """An engine is not installed, or cannot take this workload."""


class RunFailedError(Exception):
    """An engine was started and did not give a result."""


def json_from(command: list[str]) -> Any:
    """Runs a command and parses its output."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
        return json.loads(done.stdout)
    except subprocess.CalledProcessError as error:
        last_line = error.stderr.strip().rpartition("\n")[2]
        raise RunFailedError(f"exit status {error.returncode}: {last_line}") from error
    except (OSError, json.JSONDecodeError) as error:
        raise RunFailedError(f"{command[0]}: {error}") from error
