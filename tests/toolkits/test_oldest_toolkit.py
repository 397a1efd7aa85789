"""The primitives use only what CUDA 11.2 has, unless a test of CUDART_VERSION guards it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
OLDEST = 11020

# Each was found in the headers of CUDA 11.2.2. Look there, or in its manual, before adding one.
IN_OLDEST = """
    cuda_bf16.h cuda_fp16.h cuda_runtime.h cuda_runtime_api.h
    cudaDeviceGetAttribute cudaDeviceProp cudaDeviceSynchronize cudaDriverGetVersion cudaRuntimeGetVersion
    cudaGetDevice cudaGetDeviceCount cudaGetDeviceProperties cudaSetDevice
    cudaError_t cudaSuccess cudaGetErrorName cudaGetErrorString cudaGetLastError cudaPeekAtLastError
    cudaErrorInsufficientDriver cudaErrorInvalidDeviceFunction cudaErrorMemoryAllocation cudaErrorNoDevice
    cudaErrorNoKernelImageForDevice cudaErrorStubLibrary cudaErrorSystemDriverMismatch cudaErrorUnsupportedPtxVersion
    cudaEvent_t cudaEventCreateWithFlags cudaEventDestroy cudaEventDisableTiming cudaEventElapsedTime cudaEventRecord
    cudaEventSynchronize
    cudaFuncAttributeMaxDynamicSharedMemorySize cudaFuncAttributePreferredSharedMemoryCarveout cudaFuncAttributes
    cudaFuncAttribute cudaFuncGetAttributes cudaFuncSetAttribute cudaSharedmemCarveoutMaxShared cudaLaunchKernel
    cudaOccupancyMaxActiveBlocksPerMultiprocessor
    cudaGraph_t cudaGraphDestroy cudaGraphExec_t cudaGraphExecDestroy cudaGraphInstantiate cudaGraphLaunch
    cudaDevAttrMemoryPoolsSupported cudaFreeAsync cudaMallocAsync
    cudaFree cudaFreeHost cudaMalloc cudaMallocHost cudaMemGetInfo cudaMemcpyAsync cudaMemcpyDefault cudaMemsetAsync
    cudaStream_t cudaStreamBeginCapture cudaStreamCaptureModeRelaxed cudaStreamCreateWithFlags cudaStreamDestroy
    cudaStreamEndCapture cudaStreamNonBlocking cudaStreamSynchronize
"""
# Its nvcc stops at C++17, so <bit>, <span> and their like are out.
STANDARD_HEADERS = """
    algorithm array atomic cassert cfloat climits cmath cstddef cstdint cstdio cstdlib cstring functional future
    initializer_list iterator limits map memory mutex numeric optional set stdexcept string string_view tuple
    type_traits unordered_map utility vector
"""
SINCE = {
    **dict.fromkeys((IN_OLDEST + STANDARD_HEADERS).split(), OLDEST),
    "cudaGraphInstantiateWithFlags": 11040,
    "cudaLaunchAttribute": 11080,
    "cudaLaunchAttributeProgrammaticStreamSerialization": 11080,
    "cudaLaunchAttributeClusterDimension": 11080,
    "cudaLaunchConfig_t": 11080,
    "cudaLaunchKernelEx": 11080,
    **dict.fromkeys(("cuda.h", "CUtensorMap", "CUtensorMapDataType", "cuTensorMapEncodeTiled"), 12000),
    **dict.fromkeys(("cudaEnableDefault", "cudaGetDriverEntryPoint"), 12000),
    "cudaGetDriverEntryPointByVersion": 12050,
}

COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
DIRECTIVE = re.compile(r"\s*#\s*(if|ifdef|ifndef|elif|else|endif)\b\s*(.*?)\s*$")
HEADER = re.compile(r'^\s*#\s*include\s*(?:<|"(?!gpu/|unspool/))([^>"]+)', re.MULTILINE)
NAME = re.compile(r"\b(?:cu(?:da)?[A-Z]\w*|CU[a-z]\w*)")


def faults(text: str) -> list[str]:
    text = HEADER.sub(r"#include <\1>", text)
    found = []
    assured = [OLDEST]  # The oldest toolkit that reaches each open conditional's current branch.
    for line in COMMENT_OR_STRING.sub(" ", text).splitlines():
        if directive := DIRECTIVE.match(line):
            if not directive[1].startswith("if"):
                assured.pop()
            if directive[1] != "endif":
                guard = re.fullmatch(r"CUDART_VERSION >= (\d+)(?: && [^|]*)?", directive[2])
                assured.append(max(assured[-1], int(guard[1]) if guard else 0))
        for name in HEADER.findall(line) or NAME.findall(line):
            if name not in SINCE:
                found.append(f"{name} is not in this test's lists")
            elif SINCE[name] > assured[-1]:
                found.append(f"{name} needs #if CUDART_VERSION >= {SINCE[name]}")
    return found


def test_the_primitives_keep_to_the_oldest_toolkit():
    paths = [path for top in ("src/gpu", "include/unspool/gpu") for path in (ROOT / top).rglob("*")]
    sources = [path for path in paths if path.suffix in {".h", ".cpp", ".cuh", ".cu"}]
    assert any("cudaMalloc" in path.read_text() for path in sources)
    assert [f"{path.relative_to(ROOT)}: {fault}" for path in sources for fault in faults(path.read_text())] == []


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("#include <cooperative_groups/scan.h>", 1),
        ('#include "cub/cub.cuh"', 1),
        ("#include <span>", 1),
        ("cudaGraphExecGetFlags(graph, &flags);", 1),
        ("cuInit(0);", 1),
        ("cudaLaunchKernelEx();", 1),
        ("#if CUDART_VERSION >= 11040\ncudaLaunchKernelEx();\n#endif", 1),
        ("#if CUDART_VERSION >= 11080 || A\ncudaLaunchKernelEx();\n#endif", 1),
        ("#if CUDART_VERSION >= 11080\n#else\ncudaLaunchKernelEx();\n#endif", 1),
        ("#if CUDART_VERSION >= 11080\n#endif\ncudaLaunchKernelEx();", 1),
        ("#if CUDART_VERSION >= 11080\n#ifdef A\n#else\ncudaLaunchKernelEx();\n#endif\n#endif", 0),
        ('#include "unspool/gpu/half.h"\nfail("cudaLaunchKernelEx");  // cudaLaunchKernelEx', 0),
    ],
)
def test_the_rule_itself(text, count):
    assert len(faults(text)) == count
