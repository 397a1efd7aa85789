"""`unspool doctor FILE` finds the code that cuobjdump lists, in nvcc's output and in real libraries.

The libraries are the toolkit's and those of the Python environment, such as PyTorch's.
"""

import json
import re
import shutil
import subprocess
import sysconfig
from collections import Counter
from pathlib import Path

import pytest

CUOBJDUMP, NVCC = shutil.which("cuobjdump"), shutil.which("nvcc")
pytestmark = pytest.mark.skipif(not CUOBJDUMP, reason="needs the optional cuobjdump on PATH")

# Fatbins of every common kind: plain, in data, relocatable, and in an archive.
NAMES = ["libcublas.so.*", "libcufft.so.*", "libcudnn_cnn.so.*", "libnccl.so.*", "libcudadevrt.a", "libtorch_cuda.so"]


def real_libraries() -> list[Path]:
    packages = Path(sysconfig.get_path("purelib"))
    folders = [packages / "torch/lib", *packages.glob("nvidia/*/lib")]
    folders += [Path(NVCC).resolve().parents[1] / "lib64"] if NVCC else []
    # One copy of each, since cuobjdump takes many seconds over a large one.
    copies = ([path for folder in folders for path in folder.glob(name)] for name in NAMES)
    return [paths[0] for paths in copies if paths]


def assert_agreement(unspool_bin, path):
    listing = subprocess.run([CUOBJDUMP, "-lelf", "-lptx", path], capture_output=True, text=True, check=True).stdout
    theirs = Counter(
        ("sm_" if form == "cubin" else "compute_") + target
        for target, form in re.findall(r"\bsm_(\d+[af]?)\.(cubin|ptx)$", listing, re.MULTILINE)
    )
    command = [unspool_bin / "unspool", "doctor", "--json", "--gpu", "sm_90", path]
    ours = Counter()
    for code in json.loads(subprocess.run(command, capture_output=True).stdout)["files"][0]["code"]:
        # cuobjdump does not search a library's data, and lists machine code for a family without its `f`.
        if not code["target"].startswith("lto"):
            ours[re.sub(r"^(sm_\d+)f$", r"\1", code["target"])] += code["count"] - code["in_data"]
    assert theirs
    assert +ours == theirs


@pytest.mark.parametrize("path", real_libraries(), ids=lambda path: f"{path.parents[1].name}-{path.name}")
def test_a_real_library(unspool_bin, path):
    assert_agreement(unspool_bin, path)


@pytest.mark.skipif(not NVCC, reason="needs the optional nvcc on PATH")
@pytest.mark.parametrize(
    "flags",
    [
        "-cubin -arch=sm_75",
        "-cubin -arch=sm_90a",
        "-fatbin -gencode arch=compute_90a,code=[sm_90a,compute_90a] -gencode arch=compute_75,code=sm_80",
        "-c -arch=sm_86 -Xfatbin -compress-all",
        "-dc -arch=sm_80",
        "-lib -arch=sm_89",
        "-shared -Xcompiler -fPIC -arch=sm_75",
    ],
)
def test_what_nvcc_makes(unspool_bin, tmp_path, flags):
    (tmp_path / "kernel.cu").write_text("__global__ void clear(float* p) { *p = 0; }\n")
    subprocess.run([NVCC, *flags.split(), "kernel.cu", "-o", "made"], cwd=tmp_path, check=True)
    assert_agreement(unspool_bin, tmp_path / "made")
