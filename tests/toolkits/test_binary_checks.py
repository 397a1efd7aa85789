"""The checks of scripts/toolkits and scripts/release fail on what they are there to catch."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

CHECKS = Path(__file__).resolve().parents[2] / "scripts/lib/binary_checks.py"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "unspool"
release_faults = runpy.run_path(str(CHECKS))["release_faults"]


def check_planted(folder: Path, macro: str, target: int) -> subprocess.CompletedProcess:
    toolkit, tools = CACHE / "cuda-12.0", CACHE / "cuda-disassembler"
    if not all((path / "complete").exists() for path in (toolkit, tools)):
        pytest.skip("CUDA 12.0 is optional: scripts/toolkits --device-only 12.0 fetches it")
    source, built = Path(__file__).with_name("planted.cu"), folder / "planted.fatbin"
    code = f"-gencode=arch=compute_{target},code=sm_{target}"
    compiled = subprocess.run([toolkit / "bin/nvcc", "-fatbin", f"-D{macro}", code, source, "-o", built])
    assert compiled.returncode == 0
    environment = {**os.environ, "PATH": f"{tools}/bin:{os.environ['PATH']}"}
    return subprocess.run([sys.executable, CHECKS, "old-cards", built], env=environment, capture_output=True, text=True)


def test_widening_halves_and_the_stack_of_sincosf_pass(tmp_path):
    result = check_planted(tmp_path, "SOUND", 61)
    assert (result.returncode, result.stdout) == (0, "Checked 1 kernels for sm_61\n")


@pytest.mark.parametrize(
    ("macro", "target", "words"),
    [
        ("HALF_MULTIPLY", 61, "sm_61: planted(__half2*) multiplies in half precision"),
        ("HALF_FMA", 61, "multiplies in half precision"),
        ("LOCAL_ARRAY", 52, "sm_52: planted(int*) spills or uses local memory"),
        ("SPILL=planted", 50, "spills"),
        ("SPILL=embed_kernel", 61, "spills"),
        ("SOUND", 75, "no machine code for capability 5.x or 6.x"),
    ],
)
def test_a_planted_kernel_fails(tmp_path, macro, target, words):
    result = check_planted(tmp_path, macro, target)
    assert result.returncode == 1 and words in result.stderr


TARGETS = (50, 60, 61, 70, 75, 80, 86, 90, 100, 120)
RELEASE = {
    "size": 99_999_999,
    "dynamic_section": " 0x01 (NEEDED)  Shared library: [libcurl.so.4]\n",
    "elf_listing": "".join(f"ELF file 1: unspool.{n}.sm_{target}.cubin\n" for n in (1, 2) for target in TARGETS),
    "ptx_listing": "PTX file 1: unspool.1.sm_90.ptx\n",
}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"size": 100_000_000}, "100000000 bytes"),
        ({"dynamic_section": " 0x01 (NEEDED)  Shared library: [libcudart.so.12]\n"}, "needs libcudart.so.12"),
        ({"dynamic_section": " 0x01 (NEEDED)  Shared library: [libcublasLt.so.12]\n"}, "needs libcublasLt"),
        ({"dynamic_section": " 0x01 (NEEDED)  Shared library: [libgomp.so.1]\n"}, "needs libgomp"),
        ({"elf_listing": RELEASE["elf_listing"].replace("sm_61", "sm_62")}, "sm_61 from 0 of 2"),
        ({"elf_listing": RELEASE["elf_listing"].replace("2.sm_50", "2.sm_52")}, "sm_50 from 1 of 2"),
        ({"ptx_listing": ""}, "PTX for sm_90"),
    ],
)
def test_each_fault_of_a_release_is_found(change, words):
    assert release_faults(**RELEASE) == []
    [fault] = release_faults(**{**RELEASE, **change})
    assert words in fault
