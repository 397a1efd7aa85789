"""pytorch_model.bin as the installed PyTorch writes it."""

import json
import shutil
from pathlib import Path

import pytest
from generate_command import generate
from weight_probe import WeightProbe, expected_in

torch = pytest.importorskip("torch", reason="needs PyTorch")
load_file = pytest.importorskip("safetensors.torch", reason="needs the safetensors package").load_file
make_torch_files = pytest.importorskip("make_torch_files")

LLAMA = Path(__file__).resolve().parents[1] / "data/tiny/llama"


@pytest.fixture
def probe(unspool_bin, tmp_path) -> WeightProbe:
    return WeightProbe(unspool_bin, tmp_path)


def test_each_container_and_protocol(probe):
    make_torch_files.write(probe.folder)
    expected, files = expected_in(probe.folder), list(probe.folder.glob("*.bin"))
    assert len(files) == 8
    for file in files:
        file.replace(probe.file)
        assert probe.read_like(expected) == expected, file.name


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])
@pytest.mark.parametrize("shards", [1, 3])
def test_a_model_gives_the_same_bits_as_from_safetensors(unspool_bin, tmp_path, zipped, shards):
    folder = shutil.copytree(LLAMA, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    tensors = load_file(LLAMA / "model.safetensors")
    # Every other matrix is stored column by column.
    tensors |= {name: tensors[name].t().contiguous().t() for name in list(tensors)[::2]}
    files = {name: f"part{i % shards}.bin" if shards > 1 else "pytorch_model.bin" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        part = {name: tensors[name] for name in tensors if files[name] == file}
        torch.save(part, folder / file, _use_new_zipfile_serialization=zipped)
    if shards > 1:
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    requests = [{"prompt": "Hello", "max_tokens": 20, "logprobs": 3}]
    assert generate(unspool_bin, folder, requests) == generate(unspool_bin, LLAMA, requests)


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: torch.nn.Linear(1, 1), "refers to torch.nn.modules.linear.Linear"),
        (lambda: {"w": torch.ones(2).to_sparse()}, "refers to torch._utils._rebuild_sparse_tensor"),
        (lambda: {"w": torch.ones(2)._neg_view()}, "tensor w: it is a negated"),
        (lambda: {"model": {"w": torch.ones(2)}}, "holds no tensors"),
        (lambda: torch.ones(2), "does not hold a dict"),
    ],
    ids=["module", "sparse", "negated", "nested", "bare"],
)
def test_what_is_no_plain_dict_of_tensors_is_refused(probe, make, words, zipped):
    torch.save(make(), probe.file, _use_new_zipfile_serialization=zipped)
    assert words in probe.error(probe.file.read_bytes())
