"""Runs requests through `unspool generate`."""

import json
import subprocess
from pathlib import Path
from typing import Any


def generate(unspool_bin: Path, model: Path | str, requests: list[dict[str, Any]], *flags: str) -> list[Any]:
    """The first choice of each request."""
    result = subprocess.run(
        [unspool_bin / "unspool", "generate", model, "--json", "--input", "-", "--input-format", "jsonl", *flags],
        input="".join(json.dumps(request) + "\n" for request in requests),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr + result.stdout[:2000]
    return [json.loads(line)["choices"][0] for line in result.stdout.splitlines()]
