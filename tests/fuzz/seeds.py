"""Sound files for each reader to start from. `seeds.py READER FOLDER` writes them."""

import json
import struct
import sys
import zipfile
from pathlib import Path

from cuda_files import CUDA, OBJECT, archive, elf, fatbin, library
from gguf_models import TYPES, gguf
from torch_pickles import legacy, state, tensor, zipped
from weight_probe import SAMPLES


def safetensors(**tensors: tuple[str, list[int], int]) -> bytes:
    """Each tensor is a type, a shape and a count of bytes."""
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, (dtype, shape, size) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + size]}
        end += size
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(end)


def from_pytorch(container: str) -> list[bytes]:
    return [(SAMPLES / f"{container}-{protocol}.bin").read_bytes() for protocol in (2, 5)]


STRIDED = state(tensor(shape=(2, 2), strides=(0, 1)))
CODE = fatbin("sm_61", "sm_90a", "compute_75", "lto_80")
SEEDS = {
    "torch-zip": [zipped(), zipped(STRIDED, method=zipfile.ZIP_DEFLATED, byteorder=b"little"), *from_pytorch("zip")],
    "torch-legacy": [legacy(), legacy(STRIDED), *from_pytorch("legacy")],
    "safetensors": [
        safetensors(a=("F32", [2, 3], 24)),
        safetensors(
            a=("BF16", [2], 4), b=("BOOL", [1, 3], 3), c=("F16", [0, 5], 0), d=("F64", [], 8), e=("F4", [2], 1)
        ),
    ],
    "gguf": [
        gguf(
            {"general.alignment": 32, "text": "a", "texts": ["b", ""], "numbers": [1.5, 2.0], "flag": True},
            {"matrix": (number, (weights, 2), bytes(2 * size)), "vector": (0, (3,), bytes(12))},
        )
        for number, weights, size in (TYPES[name] for name in ("F16", "Q4_0", "Q8_0", "IQ2_XXS"))
    ],
    "elf": [
        library(CODE, CODE, needed=["libcudart.so.12", "libc.so.6"], soname="a", runpath="$ORIGIN"),
        elf({".rodata": CODE, "__nv_relfatbin": CODE}, rpath="."),
        archive(a=library(CODE, kind=OBJECT), b=b"odd"),
        elf({".nv.compat": bytes.fromhex("040b0400 00090000"), ".note.nv.cuinfo": bytes(32)}, machine=CUDA, abi=8),
        elf(machine=CUDA, abi=7, flags=61, version=118),
        CODE,
    ],
    "jinja": [
        b"{% for m in messages if m.content %}<{{ m.role | upper }}>{{ m['content'][1:-1].split('<') }}{% endfor %}",
        b"{% set n = namespace(v=[]) %}{% for m in messages %}{% set n.v = n.v + [loop.last] %}{% endfor %}{{ n.v }}",
        b"{%- macro m(a, b=2) -%} {{ a|tojson(indent=b) if a is mapping else 3 }}{% endmacro %}{{ m(messages[1]) }}",
        b"{# a #}{% set t %}{{ '%3s' % 1e3 ~ '{}\\u00e9'.format(7 // -2) }}{% endset %}{{ t[::-1] + '<' | safe }}",
        b"{% raw %}{{{% endraw %}{{ messages|selectattr('role', 'ne', '')|map(attribute='role')|sort|join(',') }}",
    ],
}


def write_seeds(reader: str, folder: Path) -> list[Path]:
    paths = [folder / f"seed-{i}" for i in range(len(SEEDS[reader]))]
    for path, content in zip(paths, SEEDS[reader], strict=True):
        path.write_bytes(content)
    return paths


if __name__ == "__main__":
    write_seeds(sys.argv[1], Path(sys.argv[2]))
