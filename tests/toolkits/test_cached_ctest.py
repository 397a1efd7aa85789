"""A recorded pass stands in for a run only while nothing that the test depends on has changed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/lib/cached_ctest.py"
PROGRAM = """#!/bin/sh
name=$(basename "$0")
echo "$name" >>ran
echo "<testsuites name='$name'/>" >"${GTEST_OUTPUT#xml:}$name.xml"
! test -e broken
"""
TESTS = """
add_test(kernel_on_harness ./kernel --brief)
set_tests_properties(kernel_on_harness PROPERTIES ENVIRONMENT SEED=1)
add_test(threaded ./threaded)
"""


@pytest.fixture
def project(tmp_path):
    for name in ("kernel", "threaded"):
        (tmp_path / name).write_text(PROGRAM)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "CTestTestfile.cmake").write_text(TESTS)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/weights").write_text("1")
    return tmp_path


def run(project, **environment):
    """Whether it passed, and which programs ran."""
    (project / "ran").write_text("")
    shutil.rmtree(project / "reports", ignore_errors=True)
    options = [f"--{name}={project / name}" for name in ("cache", "data", "reports")]
    done = subprocess.run([sys.executable, SCRIPT, *options, "--", "ctest"], cwd=project, env=os.environ | environment)
    return done.returncode == 0, sorted((project / "ran").read_text().split())


def test_only_a_test_on_the_harness_is_left_out_and_its_report_comes_back(project):
    assert run(project) == (True, ["kernel", "threaded"])
    assert run(project) == (True, ["threaded"])
    assert (project / "reports/kernel.xml").read_text() == "<testsuites name='kernel'/>\n"


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("kernel", "! test", "!  test"),
        ("data/weights", "1", "2"),
        ("CTestTestfile.cmake", "--brief", "--long"),
        ("CTestTestfile.cmake", "SEED=1", "SEED=2"),
    ],
)
def test_a_changed_input_runs_it_again(project, file, old, new):
    run(project)
    (project / file).write_text((project / file).read_text().replace(old, new))
    assert run(project) == (True, ["kernel", "threaded"])


def test_a_filtered_pass_does_not_stand_for_a_whole_one(project):
    run(project, GTEST_FILTER="One.Case")
    assert run(project) == (True, ["kernel", "threaded"])


def test_a_failure_is_not_recorded(project):
    (project / "broken").touch()
    assert run(project) == (False, ["kernel", "threaded"])
    assert run(project) == (False, ["kernel", "threaded"])
