"""Writes tests/data/torch: one dict of awkward tensors, saved by PyTorch in each container and protocol."""

import json
from collections import OrderedDict
from pathlib import Path

import torch

TYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16", torch.float64: "f32"}


def weights() -> tuple[dict, dict]:
    """Those that can be used where they lie in the file, and those that need a copy."""
    torch.manual_seed(0)
    shared = torch.randn(4, 6)
    marked = torch.nn.Parameter(torch.randn(2))
    noted = torch.randn(2)
    marked.note = noted.note = ("an attribute", 0.5)
    mapped = {
        "shared": shared,
        "tied": shared,
        "rows": shared[1:3],
        "transposed": shared.T,
        "one row": shared[2:3, 1:4],
        "half": torch.randn(3, 2).half().T,
        "bfloat": torch.randn(5).bfloat16(),
        "parameter": torch.nn.Parameter(torch.randn(2, 2)),
        "parameter with state": marked,
        "tensor with state": noted,
    }
    copied = {
        "columns": shared[:, 2:5],
        "column": shared[:, 1],
        "every other": torch.randn(5, 6).half()[1::2, ::2].T,
        "expanded": torch.randn(3).bfloat16().expand(2, 3),
        "double": torch.randn(2, 3, dtype=torch.float64).T,
    }
    return mapped, copied


def leftovers() -> dict:
    types = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.complex64]
    return {str(dtype): torch.ones(1, 1, 3, dtype=dtype) for dtype in types} | {
        "scalar": torch.tensor(-1e9),
        "empty": torch.empty(0, 3),
        "extra state": {"step": 2**40, "rate": 0.1, "names": ["a", None, True], "tensor": torch.ones(3)},
    }


def write(folder: Path) -> None:
    mapped, copied = weights()
    layer = torch.nn.Sequential(torch.nn.Linear(3, 2)).state_dict()
    expected = {
        name: {
            "shape": list(tensor.shape),
            "type": TYPES[tensor.dtype],
            "place": "copied" if name in copied else "mapped",
            "values": tensor.detach().float().flatten().tolist(),
        }
        for name, tensor in {**layer, **mapped, **copied}.items()
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")

    # A module's own state_dict, for its _metadata.
    assert isinstance(layer, OrderedDict) and layer._metadata
    layer.update(leftovers() | mapped | copied)
    newer_types = {"float8": torch.ones(2).to(torch.float8_e4m3fn), "uint16": torch.ones(2, dtype=torch.uint16)}
    for protocol in range(2, 6):
        state = layer if protocol % 2 == 0 else {**layer, **newer_types}
        for container in ("zip", "legacy"):
            path = folder / f"{container}-{protocol}.bin"
            torch.save(state, path, pickle_protocol=protocol, _use_new_zipfile_serialization=container == "zip")


if __name__ == "__main__":
    write(Path(__file__).resolve().parents[1] / "data/torch")
