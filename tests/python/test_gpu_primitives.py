"""unspool.gpu on a GPU, with PyTorch and CuPy, against their own functions."""

from importlib.util import find_spec

import pytest
from python_api import LLAMA, unspool

if find_spec("unspool._gpu") is None or find_spec("cupy") is None:
    pytest.skip("needs a GPU build and CuPy", allow_module_level=True)
torch = pytest.importorskip("torch", reason="needs PyTorch for a GPU")
cupy = pytest.importorskip("cupy", reason="needs CuPy for a GPU")
if not torch.cuda.is_available():
    pytest.skip("needs a GPU", allow_module_level=True)
gpu = unspool.gpu

SHAPES = [(0,), (1,), (1_000_003,), (3, 0), (0, 3), (7, 1), (2, 5, 33), (3, 50_257)]


class Torch:
    array = torch.Tensor
    wrap = staticmethod(lambda tensor: tensor)
    new_stream = torch.cuda.Stream
    using = staticmethod(torch.cuda.stream)
    allocated = staticmethod(torch.cuda.memory_allocated)


class CuPy:
    array = cupy.ndarray
    wrap = staticmethod(cupy.from_dlpack)
    new_stream = staticmethod(lambda: cupy.cuda.Stream(non_blocking=True))
    using = staticmethod(lambda stream: stream)
    allocated = staticmethod(cupy.get_default_memory_pool().used_bytes)


class Foreign:
    """An array of an unknown library, from before DLPack 1."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream):
        return self.array.__dlpack__(stream=stream)


@pytest.fixture(params=[Torch, CuPy])
def library(request):
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random(*shape, dtype="float32"):
    """Small whole numbers: there are ties, and sums are exact."""
    least = 0 if dtype in ("uint8", "bool") else -3
    return torch.randint(least, 4, shape, device="cuda").to(getattr(torch, dtype))


def assert_same(library, ours, theirs):
    assert isinstance(ours, library.array)
    torch.testing.assert_close(torch.from_dlpack(ours), torch.from_dlpack(theirs), rtol=0, atol=0)


def skip_bfloat16(library, dtype):
    if (library, dtype) == (CuPy, "bfloat16"):
        pytest.importorskip("ml_dtypes", reason="bfloat16 is optional in CuPy")


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float64"])
def test_sorts_and_top_k(library, dtype, descending):
    skip_bfloat16(library, dtype)
    for shape in SHAPES:
        keys = (torch.randn(shape, device="cuda") * 30).long().to(getattr(torch, dtype))
        values = torch.randn(shape, device="cuda", dtype=torch.complex128 if descending else torch.float16)
        expected, order = keys.sort(stable=True, descending=descending)
        given = library.wrap(keys)
        assert_same(library, gpu.sort(given, descending=descending), expected)
        assert_same(library, gpu.argsort(given, descending=descending), order)
        pairs = gpu.sort_pairs(given, library.wrap(values), descending=descending)
        assert_same(library, pairs[0], expected)
        assert_same(library, pairs[1], values.gather(-1, order))
        for k in {min(k, shape[-1]) for k in (0, 5, 3000)}:
            best, columns = gpu.top_k(given, k, largest=descending)
            assert_same(library, best, keys.topk(k, largest=descending).values)
            assert_same(library, columns, order[..., :k].int())


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float32", "float64"])
def test_scans(library, dtype):
    for shape in SHAPES:
        items = random(*shape, dtype=dtype)
        sums = items.cumsum(-1, dtype=items.dtype)
        given = library.wrap(items)
        assert_same(library, gpu.scan(given), sums)
        assert_same(library, gpu.scan(given, exclusive=True), sums - items)
        assert_same(library, gpu.scan(library.wrap(sums), "min"), sums.cummin(-1).values)
        assert_same(library, gpu.scan(library.wrap(sums), "max"), sums.cummax(-1).values)
        assert gpu.scan(given, out=given) is given
        assert torch.equal(items, sums)


def test_an_exclusive_scan_starts_from_the_identity():
    items = torch.tensor([[2, 1, 3]] * 2, device="cuda")
    assert gpu.scan(items, "max", exclusive=True).tolist() == [[-(2**63), 2, 2]] * 2
    assert gpu.scan(items[0].float(), "min", exclusive=True).tolist() == [torch.inf, 2, 1]


@pytest.mark.parametrize("dtype", ["bool", "uint32", "uint64", "float32"])
def test_against_cupy(dtype):
    items = cupy.from_dlpack(random(5, 1001, dtype="uint8")).astype(dtype)
    assert (gpu.sort(items) == cupy.sort(items)).all()
    assert (gpu.argsort(items) == cupy.argsort(items)).all()
    assert (gpu.top_k(items, 9, largest=False)[0] == cupy.sort(items)[:, :9]).all()
    if dtype != "bool":
        assert (gpu.scan(items) == cupy.cumsum(items, -1)).all()
    if dtype == "float32":
        assert (gpu.matmul(items, items.T) == items @ items.T).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "float32", "float64", "complex64", "complex128"])
def test_matmul(library, dtype):
    skip_bfloat16(library, dtype)

    def make(*shape):
        values = random(*shape, dtype=dtype)
        return values + 1j * random(*shape, dtype=dtype) if values.is_complex() else values

    wide = torch.complex128 if "complex" in dtype else torch.float64
    for a, b in [
        (make(1024, 512), make(512, 2048)),
        (make(67, 129), make(31, 129).T),
        (make(129, 67).T, make(140, 50)[3:132, 5:]),
        (make(2, 3, 17, 9), make(9, 5)),
        (make(4, 9, 17).mT, make(4, 9, 5)),
        (make(17, 9), make(2, 1, 9, 5)),
        (make(4, 3, 9)[:, :2], make(9, 5).expand(4, 9, 5)),
        (make(18)[::2], make(3, 9, 5)),
        (make(5, 9), make(9, 2)[:, 1]),
        (make(9), make(9)),
        (make(5, 0), make(0, 3)),
        (make(0, 4), make(4, 3)),
    ]:
        expected = a.to(wide) @ b.to(wide)
        result_type = torch.int32 if dtype == "int8" else a.dtype
        a, b = library.wrap(a), library.wrap(b)
        assert_same(library, gpu.matmul(a, b), expected.to(result_type))
        out = library.wrap(torch.ones(expected.shape, dtype=result_type, device="cuda"))
        alpha = 2 - 1j if "complex" in dtype else 2
        assert_same(library, gpu.matmul(a, b, alpha=alpha, beta=3, out=out), (alpha * expected + 3).to(result_type))
        if dtype in ("float16", "bfloat16", "int8"):
            asked = torch.float32 if library is Torch else cupy.float32
            assert_same(library, gpu.matmul(a, b, out_dtype=asked), expected.float())


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_greedy_choice_from_rows_with_gaps(library, dtype):
    skip_bfloat16(library, dtype)
    logits = torch.randn(5, 3, 50_257, device="cuda").to(getattr(torch, dtype))[:, -1]
    tokens, logprobs = gpu.sample(library.wrap(logits), temperature=0)
    assert_same(library, tokens, logits.argmax(-1).int())
    torch.testing.assert_close(torch.from_dlpack(logprobs), logits.float().log_softmax(-1).amax(-1))
    assert_same(library, gpu.top_k(library.wrap(logits), 7)[0], logits.topk(7).values)
    logits[0, 9] = torch.nan
    assert gpu.sample(library.wrap(logits[0]))[0].item() == gpu.NOT_FINITE


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [4, 3, 2, 1]),
        ({"temperature": 0.5}, [16, 9, 4, 1]),
        ({"top_k": 2}, [4, 3, 0, 0]),
        ({"top_p": 0.8}, [4, 3, 2, 0]),
        ({"min_p": 0.6}, [4, 3, 0, 0]),
    ],
)
def test_draws_follow_the_distribution(library, settings, weights):
    rows = 20_000
    logits = library.wrap(torch.tensor([4.0, 3, 2, 1], device="cuda").log().repeat(rows, 1))
    tokens = gpu.sample(logits, seed=1, **settings)[0]
    shares = torch.from_dlpack(tokens).bincount(minlength=4).cpu() / rows
    torch.testing.assert_close(shares, torch.tensor(weights) / sum(weights), rtol=0.08, atol=0)
    for_each = {
        name: library.wrap(torch.full((rows,), value, dtype=torch.int32 if name == "top_k" else None, device="cuda"))
        for name, value in settings.items()
    }
    assert_same(library, gpu.sample(logits, seed=1, **for_each)[0], tokens)


def test_seeds():
    logits, seeds = torch.randn(64, 999, device="cuda"), torch.arange(64, device="cuda")
    tokens = gpu.sample(logits, seed=seeds)[0]
    assert torch.equal(gpu.sample(logits[9:], seed=seeds[9:])[0], tokens[9:])
    assert not torch.equal(gpu.sample(logits, seed=seeds, offset=1)[0], tokens)
    assert not torch.equal(gpu.sample(logits)[0], gpu.sample(logits)[0])


def every_primitive(x):
    return [gpu.sort(x), gpu.argsort(x), gpu.scan(x), *gpu.top_k(x, 5), *gpu.sample(x, seed=3), gpu.matmul(x, x.T)]


def hold_up(stream):
    """Keeps a stream busy for some tenths of a second."""
    handle = stream.ptr if isinstance(stream, cupy.cuda.Stream) else stream.cuda_stream
    with torch.cuda.stream(torch.cuda.ExternalStream(handle)):
        torch.cuda._sleep(400_000_000)
        event = torch.cuda.Event()
        event.record()
    return event


def test_calls_queue_on_the_current_stream_without_waiting(library):
    source = library.wrap(random(33, 1001))
    x, stream = source * 0, library.new_stream()
    torch.cuda.synchronize()
    with library.using(stream):
        # Loading a kernel, the library's own too, and growing a pool both wait for the GPU.
        x += x
        every_primitive(x)
    expected = every_primitive(source)
    torch.cuda.synchronize()
    with library.using(stream):
        passed = hold_up(stream)
        x += source
        results = every_primitive(x)
    assert not passed.query()
    stream.synchronize()
    for ours, theirs in zip(results, expected, strict=True):
        assert_same(library, ours, theirs)


@pytest.mark.parametrize("foreign", [False, True])
def test_a_named_stream_waits_for_the_producer(library, foreign):
    x, out = library.wrap(torch.zeros(2, 100_001, device="cuda"))
    producer, consumer = library.new_stream(), library.new_stream()
    x += 1
    gpu.scan(x, stream=consumer)
    torch.cuda.synchronize()
    with library.using(producer):
        hold_up(producer)
        x += 1
        if foreign:
            gpu.scan(Foreign(x), out=Foreign(out), stream=consumer)
        else:
            out = gpu.scan(x, stream=consumer)
    consumer.synchronize()
    assert out[-1].item() == 200_002


def test_a_torch_graph_replays_with_new_values():
    x, offset = random(33, 1001), torch.zeros(33, dtype=torch.int64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = every_primitive(x)
        drawn = gpu.sample(x, seed=1, offset=offset)[0]
    for step in range(2):
        x.copy_(random(33, 1001))
        offset.fill_(step)
        graph.replay()
        for ours, theirs in zip(results, every_primitive(x), strict=True):
            assert torch.equal(ours, theirs)
        assert torch.equal(drawn, gpu.sample(x, seed=1, offset=step)[0])


@pytest.mark.parametrize("wrap", [lambda array: array, Foreign])
def test_a_cupy_graph_replays_with_new_values(wrap):
    keys, out = cupy.from_dlpack(random(2, 100_003))
    with CuPy.new_stream() as stream:
        cupy.cuda.Device().synchronize()
        stream.begin_capture()
        gpu.sort(wrap(keys), out=wrap(out), stream=stream)
        graph = stream.end_capture()
        keys *= 2
        graph.launch()
        assert (out == cupy.sort(keys)).all()


def test_nothing_is_copied_or_kept(library):
    """A copy would need memory, and the scan of one row is given almost none."""
    whole = torch.ones(2**25 + 1, dtype=torch.int32, device="cuda")
    items = library.wrap(whole[1:])
    before = library.allocated()
    torch.cuda.reset_peak_memory_stats()
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        gpu.scan(items, out=items)
    scratch = pool.total_bytes() if library is CuPy else torch.cuda.max_memory_allocated() - before
    assert 0 < scratch < whole.nbytes / 50
    assert library.allocated() == before
    assert (whole[0].item(), whole[-1].item()) == (1, 2**25)


def test_a_model_shares_the_process_and_the_gpu():
    keys = random(100_003)
    with unspool.Model(LLAMA, device="cuda") as model:
        request = {"max_tokens": 200, "ignore_eos": True}
        alone = model.generate([5, 6, 7], **request)
        stream = model.stream([5, 6, 7], **request)
        for _ in stream:
            assert torch.equal(gpu.sort(keys), keys.sort().values)
        assert stream.result().token_ids == alone.token_ids


def test_libraries_mix():
    keys = random(1001)
    values = cupy.arange(1001)
    assert_same(Torch, gpu.sort_pairs(keys, values)[1], keys.argsort(stable=True))
    assert_same(CuPy, gpu.sort(Foreign(keys), out=cupy.empty(1001, "float32")), keys.sort().values)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(4), "keys must be on a CUDA GPU, but is on the CPU"),
        (lambda: torch.ones(4, device="cuda", requires_grad=True), "keys cannot be shared .*detach"),
        (lambda: torch.ones(4, 3, device="cuda").T, "keys must be contiguous"),
        (lambda: cupy.ones(4)[::-1], "keys must be contiguous"),
    ],
)
def test_real_arrays_are_refused_by_name(make, message):
    with pytest.raises(unspool.InputError, match=message):
        gpu.sort(make())
