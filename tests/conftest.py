"""Fixtures shared by every pytest test."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def unspool_bin() -> Path:
    """The folder that holds `unspool` and the test programs."""
    folder = Path(os.environ.get("UNSPOOL_BIN", ROOT / "build/test/bin")).resolve()
    if not folder.is_dir():
        pytest.fail(f"{folder} does not exist: run scripts/test, or set UNSPOOL_BIN to a build's bin folder")
    return folder
