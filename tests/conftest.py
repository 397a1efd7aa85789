"""Fixtures and skip rules shared by every pytest test."""

import os
from collections.abc import Generator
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


def forbid_skip(report, may_skip: bool) -> None:
    """In CI a skip would hide a missing package or download, so there it is a failure."""
    if report.skipped and not may_skip and not hasattr(report, "wasxfail") and os.environ.get("UNSPOOL_CI"):
        report.outcome = "failed"
        report.longrepr = f"only tests marked gpu or optional may skip in CI. {report.longrepr[-1]}"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator:
    report = (yield).get_result()
    forbid_skip(report, may_skip=any(item.get_closest_marker(name) for name in ("gpu", "optional")))


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report() -> Generator:
    forbid_skip((yield).get_result(), may_skip=False)
