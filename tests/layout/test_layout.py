"""Dependencies between source folders run one way, and what only a GPU can run stays in one place."""

import ast
import posixpath
import re
import sys
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# Each layer may include itself, what it names, and whatever those may include. Names are prefixes of include paths.
USES = {
    "unspool/error.h": [],
    "unspool/gpu/noise.h": [],
    "unspool/gpu/": ["unspool/error.h", "unspool/gpu/noise.h"],
    "unspool/": ["unspool/error.h"],
    "base/": ["unspool/", "unspool/gpu/noise.h"],
    "gpu/sampling/params.h": ["unspool/gpu/noise.h"],
    "gpu/": ["unspool/gpu/", "gpu/sampling/params.h"],
    "dispatch/": ["unspool/gpu/"],
    "checkpoint/hub/": ["base/", "checkpoint/weight_listing.h"],
    "checkpoint/weight_listing.h": ["base/"],
    "checkpoint/": ["checkpoint/hub/"],
    "tokenizer/": ["base/"],
    "jinja/": ["base/"],
    "prompt/cut_points.h": [],
    "prompt/": ["jinja/", "tokenizer/", "prompt/cut_points.h"],
    "program/": ["base/"],
    "models/layers/": ["models/module.h", "models/settings.h"],
    "models/module.h": ["program/", "checkpoint/"],
    "models/settings.h": ["program/", "checkpoint/"],
    "models/": ["models/layers/"],
    "backend/": ["program/", "gpu/sampling/params.h"],
    "backend/reference/": ["backend/"],
    "backend/cpu/system/": ["base/"],
    "backend/cpu/": ["backend/", "backend/cpu/system/"],
    "backend/cuda/": ["backend/", "gpu/"],
    "request/sampling_fields.h": ["unspool/"],
    "request/": ["prompt/", "backend/", "request/sampling_fields.h"],
    "decoding/": ["request/"],
    "scheduler/kv_cache/": ["base/"],
    "scheduler/": ["scheduler/kv_cache/"],
    "engine/": ["models/", "decoding/", "scheduler/"],
    "engine/load/": ["engine/", "backend/reference/", "backend/cpu/", "backend/cuda/"],
    "engine/self_test/": ["models/", "backend/reference/", "backend/cpu/", "backend/cuda/"],
    "engine/engine.cpp": ["engine/load/"],
    "engine/tokenizer.cpp": ["engine/load/"],
    "c_api/": ["base/"],
    "c_api/gpu/": ["c_api/", "dispatch/"],
    "doctor/": ["base/"],
    "server/protocols/": ["base/", "prompt/cut_points.h", "request/sampling_fields.h"],
    "server/": ["server/protocols/"],
    "cli/": ["unspool/"],
    "python/src/": ["server/"],
    "python/gpu/": ["dispatch/"],
}
# The command line is a client like any other, but for the doctor, the server and small helpers for messages and sizes.
CLI_EXTRAS = {
    "base/fail.h",
    "base/arithmetic.h",
    "base/byte_size.h",
    "base/utf8.h",
    "doctor/doctor.h",
    "server/options.h",
    "server/server.h",
}

LARGEST_FOLDER = 24

DEVICE_ONLY = re.compile(
    r"\b(asm|__asm|__asm__|__CUDA_ARCH\w*|__shfl\w*|__syncwarp|__activemask|__(ballot|any|all|match_\w+|reduce_\w+)_sync)\b"
)
COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)


def layer_of(path: str) -> str | None:
    return max((layer for layer in USES if path.startswith(layer)), key=len, default=None)


def reach_of(layer: str) -> set[str]:
    return {layer}.union(*map(reach_of, USES[layer]))


def may_include(path: str, bracket: str, target: str) -> bool:
    if path.startswith("python/") and bracket == '"' and "/" not in target:
        return True
    layer, target_layer = layer_of(path), layer_of(posixpath.normpath(target))
    if target_layer:
        return target_layer in reach_of(layer) or (layer == "cli/" and target in CLI_EXTRAS)
    if bracket == '"':
        return False
    standard = re.fullmatch(r"[a-z_]+|std(def|int)\.h", target) or (
        layer == "unspool/gpu/" and target.startswith("cuda")
    )
    return bool(standard) or not layer.startswith("unspool/")


def faults(path: str, text: str) -> list[str]:
    if layer_of(path) is None:
        return ["is in no layer"]
    found = [f"includes {name}" for bracket, name in INCLUDE.findall(text) if not may_include(path, bracket, name)]
    code = COMMENT_OR_STRING.sub(" ", text)
    if path.startswith("backend/cpu/simd/"):  # Its assembly is the host's.
        code = re.sub(r"\basm\b", "", code)
    if not path.startswith("unspool/gpu/ptx/"):
        found += [f"uses {match[0]}" for match in DEVICE_ONLY.finditer(code)]
    if "<<<" in code:
        found.append("launches with <<<")
    return found


def test_the_sources_keep_to_their_layers():
    sources = {
        path.relative_to(ROOT if top == "python" else ROOT / top).as_posix(): path.read_text()
        for top in ("src", "include", "python")
        for path in (ROOT / top).rglob("*")
        if path.suffix in {".h", ".cpp", ".cuh", ".cu", ".inc"}
    }
    assert "base/fail.h" in sources
    assert [f"{path} {fault}" for path, text in sources.items() for fault in faults(path, text)] == []


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("base/a.h", '#include "tokenizer/tokenizer.h"'),
        ("base/a.h", '#include "../tokenizer/tokenizer.h"'),
        ("base/a.h", '#include "base/../tokenizer/tokenizer.h"'),
        ("decoding/a.h", "#include <backend/cpu/cpu_backend.h>"),
        ("request/a.h", '#include "decoding/stop_matcher.h"'),
        ("models/layers/a.h", '#include "models/families/llama.h"'),
        ("engine/a.cpp", '#include "backend/cpu/cpu_backend.h"'),
        ("scheduler/kv_cache/a.h", '#include "scheduler/scheduler.h"'),
        ("backend/cpu/a.h", '#include "unspool/gpu/runtime/launch.h"'),
        ("gpu/a.cuh", '#include "base/fail.h"'),
        ("gpu/a.cuh", '#include "unspool/token.h"'),
        ("cli/a.cpp", '#include "base/json.h"'),
        ("server/a.cpp", '#include "engine/channel.h"'),
        ("server/protocols/a.cpp", '#include "server/server.h"'),
        ("unspool/a.h", "#include <fmt/core.h>"),
        ("unspool/gpu/warp/a.cuh", "x = __shfl_xor_sync(mask, x, 1);"),
        ("backend/cuda/a.cu", "#if __CUDA_ARCH__ >= 800"),
        ("backend/cuda/a.cu", 'asm volatile("trap;");'),
        ("unspool/gpu/ptx/a.cuh", "kernel<<<1, 1>>>();"),
        ("python/src/a.cpp", '#include "engine/channel.h"'),
        ("python/gpu/a.cpp", '#include "unspool/engine.h"'),
        ("misc/a.cpp", ""),
    ],
)
def test_each_rule_catches_a_breach(path, text):
    assert len(faults(path, text)) == 1


def test_every_layer_exists():
    tops = [ROOT / "src", ROOT / "include", ROOT]
    assert [layer for layer in USES if not any((top / layer).exists() for top in tops)] == []


def test_a_folder_can_be_read_at_a_glance():
    folders = {path.parent for top in ("src", "include") for path in (ROOT / top).rglob("*")}
    sizes = {folder.relative_to(ROOT): sum(path.is_file() for path in folder.iterdir()) for folder in folders}
    assert {folder: size for folder, size in sizes.items() if size > LARGEST_FOLDER} == {}


def packages_imported_by(text: str) -> set[str]:
    """Those beyond the standard library that loading a module imports, whatever happens."""
    names = set()
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            names.add(node.module)
    return {name.partition(".")[0] for name in names} - {"unspool", *sys.stdlib_module_names}


def test_only_the_extras_need_other_python_packages():
    package = ROOT / "python/unspool"
    imports = {path.relative_to(package): packages_imported_by(path.read_text()) for path in package.rglob("*.py")}
    assert Path("__init__.py") in imports
    assert {path: names for path, names in imports.items() if names and path.parts[0] not in ("ray", "torch")} == {}
    assert packages_imported_by("import os, torch.cuda\nfrom numpy import array\nfrom . import a") == {"torch", "numpy"}


def import_graph(sources: dict[str, str]) -> dict[str, set[str]]:
    """For each module, which of the others it imports: at the top, in a function, or only for the type checker."""
    modules = {path: posixpath.splitext(path)[0].removesuffix("/__init__").replace("/", ".") for path in sources}
    graph: dict[str, set[str]] = {module: set() for module in modules.values()}
    for path, text in sources.items():
        names = set()
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), posixpath.dirname(path).replace("/", "."))
                # `from a import b` needs the module a.b if there is one, and otherwise what a itself defines.
                names |= {name if (name := f"{base}.{alias.name}") in graph else base for alias in node.names}
        graph[modules[path]] = names & graph.keys()
    return graph


def cycle_in(graph: dict[str, set[str]]) -> list[str]:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def test_the_python_modules_import_each_other_without_a_cycle():
    top = ROOT / "python"
    paths = [path for path in (top / "unspool").rglob("*") if path.suffix in {".py", ".pyi"}]
    graph = import_graph({path.relative_to(top).as_posix(): path.read_text() for path in paths})
    assert "unspool._engine" in graph["unspool"]
    assert cycle_in(graph) == []


@pytest.mark.parametrize(
    "text",
    [
        "import p.a",
        "from p.a import f",
        "from .. import a",
        "from p import g",
        "def f():\n    from ..a import g",
        "if TYPE_CHECKING:\n    from p import a",
    ],
)
def test_each_kind_of_import_can_close_a_cycle(text):
    sources = {"p/__init__.py": "from .a import g", "p/a.py": "from p.q import b", "p/q/__init__.py": ""}
    assert cycle_in(import_graph(sources | {"p/q/b.py": "import os"})) == []
    assert "p.q.b" in cycle_in(import_graph(sources | {"p/q/b.py": text}))
