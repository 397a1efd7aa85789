"""unspool.torch on a GPU, against PyTorch's own layer and optimisers."""

import copy
import io
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from python_api import unspool

torch = pytest.importorskip("torch", reason="needs PyTorch for a GPU")
if find_spec("unspool._gpu") is None or not torch.cuda.is_available():
    pytest.skip("needs a GPU and a build for it", allow_module_level=True)
ours = unspool.torch

ROWS = 3001
RULES = [(ours.SGD, torch.optim.SGD), (ours.AdaGrad, torch.optim.Adagrad), (ours.LazyAdam, torch.optim.SparseAdam)]


def batch(seed, width, index=torch.int64):
    """Ragged bags, some of them empty, in which one key is half of all."""
    torch.manual_seed(seed)
    lengths = torch.randint(12, (900,), device="cuda")
    keys = torch.randint(ROWS, (int(lengths.sum()),), device="cuda")
    keys[torch.rand(len(keys)) < 0.5] = 77
    return keys.to(index), (lengths.cumsum(0) - lengths).to(index), torch.randn(900, width, device="cuda")


def layer_and_oracle(width, mode, dtype=torch.float32, **options):
    layer = ours.EmbeddingBag(ROWS, width, mode=mode, device="cuda", dtype=dtype, **options)
    oracle = torch.nn.EmbeddingBag(ROWS, width, mode=mode, sparse=True, device="cuda", dtype=torch.float64)
    oracle.load_state_dict({"weight": layer.weight})
    return layer, oracle


def assert_near(got, wanted):
    rounding = max(torch.finfo(got.dtype).eps, 1e-5)
    torch.testing.assert_close(got.to_dense().double(), wanted.to_dense().double(), rtol=rounding, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("mode", "weighted"), [("sum", False), ("sum", True), ("mean", False)])
@pytest.mark.parametrize(("width", "index", "sparse"), [(128, torch.int64, True), (7, torch.int32, False)])
def test_outputs_and_gradients(dtype, mode, weighted, width, index, sparse):
    layer, oracle = layer_and_oracle(width, mode, dtype, sparse=sparse)
    keys, offsets, gradient = batch(0, width, index)
    weights = torch.rand(len(keys), device="cuda").requires_grad_() if weighted else None
    exact_weights = weights.detach().double().requires_grad_() if weighted else None
    pooled, wanted = layer(keys, offsets, weights), oracle(keys, offsets, exact_weights)
    pooled.backward(gradient.to(dtype))
    wanted.backward(gradient.to(dtype).double())
    assert (pooled.dtype, layer.weight.grad.is_sparse) == (dtype, sparse)
    assert_near(pooled, wanted)
    assert_near(layer.weight.grad, oracle.weight.grad)
    if weighted:
        assert_near(weights.grad, exact_weights.grad)


def train(layer, seeds, optimiser=None):
    for seed in seeds:
        keys, offsets, gradient = batch(seed, layer.embedding_dim)
        layer(keys, offsets).backward(gradient.to(layer.weight.dtype))
        if optimiser:
            optimiser.step()
            optimiser.zero_grad()


@pytest.mark.parametrize(("rule", "their_rule"), RULES)
def test_updates_follow_pytorchs_optimisers(rule, their_rule):
    layer, oracle = layer_and_oracle(20, "mean", optimizer=rule(0.05))
    train(layer, range(4))
    train(oracle, range(4), their_rule(oracle.parameters(), 0.05))
    assert layer.weight.grad is None
    assert_near(layer.weight, oracle.weight)


@pytest.mark.parametrize("rule", [rule for rule, _ in RULES])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_run_that_resumes_from_its_state_dict_has_the_same_bits(rule, dtype):
    first, second = (ours.EmbeddingBag(ROWS, 16, optimizer=rule(0.05)).to("cuda", dtype) for _ in range(2))
    train(first, range(2))
    saved = io.BytesIO()
    torch.save(first.state_dict(), saved)
    second.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
    train(first, range(2, 5))
    train(second, range(2, 5))
    torch.testing.assert_close(second.state_dict(), first.state_dict(), rtol=0, atol=0)


def test_the_table_itself_is_trained_when_saved_tensors_are_offloaded():
    layer, oracle = layer_and_oracle(8, "sum", optimizer=ours.SGD(0.5))
    keys = torch.tensor([[3]], device="cuda")
    with torch.autograd.graph.save_on_cpu():
        loss = layer(keys).sum() + layer(keys).sum()
    loss.backward()
    assert_near(layer.weight[3], oracle.weight[3] - 1)


def test_a_gradient_that_needs_the_table_from_before_its_update_is_refused():
    layer, _ = layer_and_oracle(8, "sum", optimizer=ours.SGD(0.5))
    tied = torch.nn.functional.linear(torch.ones(8, device="cuda", requires_grad=True), layer.weight)
    loss = tied.sum() + layer(torch.tensor([[3]], device="cuda")).sum()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_reset_clears_the_optimisers_state():
    layer, _ = layer_and_oracle(8, "sum", optimizer=ours.LazyAdam())
    train(layer, [0])
    assert [bool(state.any()) for state in layer.buffers()] == [True] * 3
    layer.reset_parameters()
    assert [bool(state.any()) for state in layer.buffers()] == [False] * 3


def test_other_forms_of_input():
    layer, oracle = layer_and_oracle(8, "mean")
    keys = torch.randint(ROWS, (5, 6), device="cuda")
    assert_near(layer(keys.T), oracle(keys.T))
    assert layer(keys[:0]).shape == (0, 8)
    empty = layer(keys[:, :0])
    empty.sum().backward()
    assert (empty.shape, empty.any(), layer.weight.grad.any()) == ((5, 8), False, False)
    layer.include_last_offset = oracle.include_last_offset = True
    offsets = torch.tensor([0, 4, 4, 30], device="cuda")
    assert_near(layer(keys.flatten(), offsets.int()), oracle(keys.flatten(), offsets))


@pytest.mark.parametrize(
    ("keys", "offsets", "message"),
    [
        ([1, ROWS, -1], [0], f"input has {ROWS} at position 1, but the table has {ROWS} rows"),
        ([1, 2, 3], [0, 2, 1], "offsets must rise from 0 to the 3 keys, but 1 is at position 2"),
        ([1, 2, 3], [1], "offsets must rise from 0"),
        ([[1, 2]], [0], "input must be 2-D without offsets"),
    ],
)
@pytest.mark.parametrize("rule", [None, ours.LazyAdam])
def test_bad_bags_are_refused(keys, offsets, message, rule):
    layer, oracle = layer_and_oracle(8, "sum", optimizer=rule and rule(1))
    bags = torch.tensor(keys, device="cuda"), torch.tensor(offsets, device="cuda")
    with pytest.raises(unspool.InputError, match=message):
        layer(*bags).sum().backward()
    with pytest.raises(unspool.InputError, match=message), torch.no_grad():
        layer(*bags)
    assert torch.equal(layer.weight.double(), oracle.weight)
    assert layer.weight.grad is None
    assert not any(state.any() for state in layer.buffers())
    assert layer(torch.tensor([[1]], device="cuda")).isfinite().all()


def test_a_bad_key_without_backward_gives_nan_and_is_reported_once_by_the_next_call():
    layer, _ = layer_and_oracle(8, "sum")
    good = torch.tensor([[1]], device="cuda")
    assert layer(good + ROWS).isnan().all()
    with pytest.raises(unspool.InputError, match="at position 0"):
        layer(good)
    assert torch.equal(copy.deepcopy(layer)(good), layer(good))


def test_a_wrong_device_is_refused():
    with pytest.raises(unspool.InputError, match="weight must be on a CUDA GPU"):
        ours.EmbeddingBag(5, 3)(torch.tensor([[1]]))
    with pytest.raises(unspool.InputError, match="input must be on a CUDA GPU"):
        ours.EmbeddingBag(5, 3).cuda()(torch.tensor([[1]]))


def test_the_example_learns_as_much_as_with_pytorchs_layer():
    command = [sys.executable, Path(__file__).resolve().parents[2] / "examples/click_model.py", "--layer"]
    runs = [subprocess.Popen([*command, layer], stdout=subprocess.PIPE, text=True) for layer in ("unspool", "torch")]
    found, wanted = (float(re.search(r"AUC (\S+)", run.communicate()[0])[1]) for run in runs)
    assert found > 0.7
    assert found == pytest.approx(wanted, abs=1e-3)
