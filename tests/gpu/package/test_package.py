"""unspool::gpu as another project uses it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parents[3] / "examples/primitives"
EXPECTED = "sorted: 1 2 3 4\nrunning sums: 3 4 8 10\nsquared: 13 5 20 8\n"
LOAD_ALL_THEN_CALL = """
import ctypes, sys
for library in [ctypes.CDLL(path, ctypes.RTLD_GLOBAL) for path in sys.argv[1:]]:
    library.sort_and_scan.restype = ctypes.c_char_p
    print(library.sort_and_scan().decode())
"""


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def capability():
    if not shutil.which("nvidia-smi"):
        return 0
    return float(run("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader").split()[0])


@pytest.fixture
def plugins(unspool_bin):
    paths = [unspool_bin / f"libplugin_{kind}.so" for kind in ("virtual", "real")]
    if not paths[0].exists():
        pytest.skip("this build has no GPU code")
    return paths


def test_the_example_prints_the_right_numbers(unspool_bin):
    assert run(unspool_bin / "primitives_example_on_harness") == EXPECTED


@pytest.mark.usefixtures("plugins")
def test_the_example_builds_against_the_installed_package(unspool_bin, tmp_path):
    run("cmake", "--install", unspool_bin.parent, "--component", "gpu", "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    source = shutil.copytree(EXAMPLE, tmp_path / "example")
    run("cmake", "-S", source, "-B", tmp_path / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    done = subprocess.run([tmp_path / "build/primitives_example"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == ((0, EXPECTED) if capability() else (1, ""))


def test_a_shared_library_exports_no_kernel_and_no_launch(plugins):
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", plugins[0]).splitlines()
    assert any("sort_and_scan" in symbol for symbol in symbols)
    assert [symbol for symbol in symbols if "unspool::gpu::" in symbol] == []


@pytest.mark.parametrize("step", [1, -1])
def test_libraries_for_different_targets_share_a_process(plugins, step):
    if capability() < 8:
        pytest.skip("needs a GPU newer than Turing")
    runs, has_no_code = run(sys.executable, "-c", LOAD_ALL_THEN_CALL, *plugins[::step]).splitlines()[::step]
    assert runs == "right"
    assert "could not" in has_no_code
    assert "kernel" in has_no_code
