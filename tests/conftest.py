"""Fixtures shared by every pytest test."""

import os
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(os.environ.get("UNSPOOL_BIN", ROOT / "build/test/bin")).resolve()


def pytest_collection_modifyitems(config, items):
    """Under AddressSanitizer, keeps N evenly spaced cases of a test that is marked sanitized_cases(N)."""
    cache = BIN.parent / "CMakeCache.txt"
    if not cache.exists() or "UNSPOOL_SANITIZE:BOOL=ON" not in cache.read_text("utf-8"):
        return
    marked = defaultdict(list)
    for item in items:
        if mark := item.get_closest_marker("sanitized_cases"):
            marked[item.function, mark.args[0]].append(item)
    omitted = set()
    for (_, count), cases in marked.items():
        omitted |= set(cases) - {cases[i * len(cases) // count] for i in range(count)}
    config.hook.pytest_deselected(items=list(omitted))
    items[:] = [item for item in items if item not in omitted]


@pytest.fixture(scope="session")
def unspool_bin() -> Path:
    """The folder that holds `unspool` and the test programs."""
    if not BIN.is_dir():
        pytest.fail(f"{BIN} does not exist: run scripts/test, or set UNSPOOL_BIN to a build's bin folder")
    return BIN
