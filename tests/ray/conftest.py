"""These tests need requirements/ray.txt, and the package on PYTHONPATH. Without Ray, none is collected."""

import importlib.metadata
import json
import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

if any(importlib.metadata.distributions(name="ray")):
    import local_cluster
else:
    collect_ignore_glob = ["*.py"]


@pytest.fixture(scope="session")
def cluster():
    with local_cluster.running() as running:
        yield running


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A tiny model, with a context so long that a request can outlast any test."""
    folder = tmp_path_factory.mktemp("model") / "tiny"
    shutil.copytree(ROOT / "tests/data/tiny/llama", folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 1 << 20}))
    return folder


@pytest.fixture(scope="session")
def examples(tiny):
    """The manual's programs, with tiny models."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/scale-out.md").read_text(), re.DOTALL)
    programs = [block.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(tiny)) for block in blocks]
    embedder = ROOT / "tests/data/pooling/bert"
    programs = [program.replace("sentence-transformers/all-MiniLM-L6-v2", str(embedder)) for program in programs]
    return dict(zip(["serve", "batch", "embed"], programs, strict=True))
