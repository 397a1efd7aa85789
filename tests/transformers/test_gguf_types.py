"""Each decoder gives the values of llama.cpp's Python package, on random blocks."""

import importlib
import subprocess

import numpy as np
import pytest
from llama_cpp_source import GGUF_PACKAGE

TYPES = """F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S
IQ4_NL IQ4_XS MXFP4 NVFP4 F8_E4M3"""
# Enough to meet each of IQ1's 2,048 points about 24 times.
ROWS, COLUMNS = 512, 768


@pytest.mark.parametrize("name", TYPES.split())
def test_a_decoder_equals_the_formats_own(unspool_bin, tmp_path, monkeypatch, name):
    monkeypatch.syspath_prepend(GGUF_PACKAGE)
    gguf = importlib.import_module("gguf")
    kind = gguf.GGMLQuantizationType[name]
    columns, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(kind).integers(0, 256, (ROWS * COLUMNS // columns, size), dtype=np.uint8)
    # In E8M0 and E4M3 this scale is a NaN, which no quantiser writes and which the package reads as a number.
    scales = blocks[:, : {"MXFP4": 1, "NVFP4": 4}.get(name, 0)]
    scales[scales == 255] = 0
    data = blocks.reshape(ROWS, -1)

    writer = gguf.GGUFWriter(tmp_path / "file.gguf", "llama")
    writer.add_tensor("tensor", data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    command = [unspool_bin / "gguf_probe", tmp_path / "file.gguf"]
    ours = np.frombuffer(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300).stdout, np.float32)

    with np.errstate(all="ignore"):
        theirs = gguf.quants.dequantize(data, kind).ravel()
    assert np.isfinite(theirs).mean() > 0.9
    np.testing.assert_array_equal(ours, theirs)
