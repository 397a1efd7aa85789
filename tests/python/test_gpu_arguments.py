"""What unspool.gpu checks before it touches a GPU. The arrays are hand-made capsules that point at nothing."""

import ctypes
import itertools
import math
from importlib.util import find_spec

import pytest
from python_api import finish, start_python, unspool

gpu = unspool.gpu
needs_cuda = pytest.mark.skipif(find_spec("unspool._gpu") is None, reason="the build has no GPU code")

DTYPES = {"int8": (0, 8), "int32": (0, 32), "int64": (0, 64), "float16": (2, 16), "float32": (2, 32)}
DTYPES |= {"complex64": (5, 64), "float8": (10, 8)}
Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code_and_bits", ctypes.c_uint8 * 2),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


class Legacy(ctypes.Structure):
    _fields_ = [("tensor", Tensor), ("context", ctypes.c_void_p), ("deleter", Deleter)]


class Versioned(ctypes.Structure):
    _fields_ = [
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    ]


class Fake:
    """Claims to be on a GPU that no machine has, so nothing can be launched on it."""

    addresses = itertools.count(1 << 32, 1 << 32)
    everything = []  # an exception's frames can hold a capsule for longer than a test holds its array

    def __init__(self, *shape, dtype="float32", strides=None, device=(2, 99), at=None, offset=0, flags=0, major=1):
        self.address, self.device, self.flags, self.major = at or next(self.addresses), device, flags, major
        numbers = ctypes.c_int64 * len(shape)
        steps = numbers(*strides) if strides else None
        self.tensor = Tensor(self.address, device, len(shape), DTYPES[dtype], 1, numbers(*shape), steps, offset)
        self.requests, self.deleted = [], []
        self.deleter = Deleter(self.deleted.append)
        self.everything.append(self)

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **request):
        managed = Versioned((self.major, 0), None, self.deleter, self.flags, self.tensor)
        return self.export(request, managed, b"dltensor_versioned")

    def export(self, request, managed, name):
        self.requests.append(request)
        self.everything.append(managed)
        return new_capsule(ctypes.addressof(managed), name, None)


class OldFake(Fake):
    def __dlpack__(self, stream=None):
        return self.export({"stream": stream}, Legacy(self.tensor, None, self.deleter), b"dltensor")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gpu.sort([3, 1]), TypeError, "keys must be an array that supports DLPack, not list"),
        (lambda: gpu.scan(None), TypeError, "items must be an array"),
        (lambda: gpu.scan(Fake(4, device=(1, 0))), ValueError, "items must be on a CUDA GPU, but is on the CPU"),
        (lambda: gpu.matmul(Fake(4), Fake(4, device=(10, 0))), ValueError, "b must be on a CUDA GPU, .* ROCm"),
        (lambda: gpu.sort(Fake(4), out=Fake(4, device=(2, 1))), ValueError, "out is on GPU 1, but keys is on GPU 99"),
        (lambda: gpu.sort(Fake(4), stream="main"), TypeError, "stream must be a CUDA stream"),
        (lambda: gpu.sort(Fake(4), stream=-1), ValueError, "stream must be the handle"),
        (lambda: gpu.scan(Fake(4), "product"), ValueError, "op must be 'sum', 'min' or 'max'"),
        (lambda: gpu.top_k(Fake(4), 1, out=Fake(1)), TypeError, "out must be a pair"),
        (lambda: gpu.sample(Fake(4), top_p=1.5), ValueError, "top_p must be from 0 to 1, not 1.5"),
        (lambda: gpu.sample(Fake(4), temperature=math.nan), ValueError, "temperature must be from 0"),
        (lambda: gpu.sample(Fake(4), temperature="hot"), TypeError, "temperature must be a number"),
        (lambda: gpu.sample(Fake(4), top_k=2.5), TypeError, "top_k must be an integer"),
        (lambda: gpu.sample(Fake(4), seed=-1), ValueError, "seed must be from 0"),
    ],
)
def test_every_build_refuses(call, error, message):
    with pytest.raises(error, match=message):
        call()


@needs_cuda
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gpu.sort(Fake(4)), TypeError, "out is required"),
        (lambda: gpu.sort(Fake(4, dtype="complex64")), TypeError, "keys must have dtype .* not complex64"),
        (lambda: gpu.sort(Fake(4, dtype="float8")), TypeError, r"keys must have dtype .* \(10, 8, 1\)"),
        (lambda: gpu.sort(Fake()), ValueError, "keys must have at least one dimension"),
        (lambda: gpu.sort(Fake(4, strides=[2])), ValueError, r"keys must be contiguous.* strides \(2,\)"),
        (lambda: gpu.sort(Fake(4, strides=[-1])), ValueError, "keys must be contiguous"),
        (lambda: gpu.argsort(Fake(2, 3, strides=[1, 2])), ValueError, "keys must be contiguous"),
        (lambda: gpu.sort(Fake(4, offset=2)), ValueError, "keys must start at a multiple of 4"),
        (lambda: gpu.sort(Fake(4, major=2)), ValueError, "keys cannot be shared .* major version"),
        (lambda: gpu.sort(Fake(4), out=Fake(5)), ValueError, r"out must have shape \(4,\), not \(5,\)"),
        (lambda: gpu.sort(Fake(4), out=Fake(4, flags=1)), ValueError, "out is read-only"),
        (lambda: gpu.sort(Fake(4), out=Fake(4, strides=[0])), ValueError, "out must be contiguous"),
        (lambda: gpu.sort(Fake(4, at=64), out=Fake(4, at=64)), ValueError, "out overlaps keys"),
        (lambda: gpu.scan(Fake(4, at=64), out=Fake(4, at=32, offset=44)), ValueError, "out overlaps items"),
        (lambda: gpu.argsort(Fake(4), out=Fake(4)), TypeError, "out must have dtype int64, not float32"),
        (lambda: gpu.sort_pairs(Fake(4), Fake(3)), ValueError, r"values must have shape \(4,\)"),
        (lambda: gpu.sort_pairs(Fake(4), None), TypeError, "values must be an array"),
        (lambda: gpu.scan(Fake(4, dtype="float16")), TypeError, "items must have dtype .* not float16"),
        (lambda: gpu.top_k(Fake(2, 4), 5), ValueError, "k must be from 0 to 4, not 5"),
        (lambda: gpu.top_k(Fake(2, 4, strides=[0, 1]), 1), ValueError, "values must have contiguous rows"),
        (lambda: gpu.top_k(Fake(2, 2, 4, strides=[12, 4, 1]), 1), ValueError, "values must have contiguous rows"),
        (lambda: gpu.sample(Fake(2, 4, strides=[8, 2])), ValueError, "logits must have contiguous rows"),
        (lambda: gpu.sample(Fake(2, 0)), ValueError, "logits must have at most .* not 2 of 0"),
        (lambda: gpu.sample(Fake(2, 4), top_p=Fake(3)), ValueError, r"top_p must have shape \(2,\)"),
        (lambda: gpu.sample(Fake(2, 4), seed=Fake(2)), TypeError, "seed must have dtype int64 or uint64"),
        (lambda: gpu.matmul(Fake(2, 3), Fake(3, 2, dtype="float16")), TypeError, "b must have dtype float32"),
        (lambda: gpu.matmul(Fake(2, 3), Fake(4, 2)), ValueError, "b must have 3 rows"),
        (lambda: gpu.matmul(Fake(2, 2, 3), Fake(5, 3, 2)), ValueError, "b has batches .* do not broadcast"),
        (lambda: gpu.matmul(Fake(2, 1, 2, 3), Fake(5, 3, 2)), ValueError, "a must have one matrix for all batches"),
        (lambda: gpu.matmul(Fake(2, 3, strides=[6, 2]), Fake(3, 2)), ValueError, "a must have contiguous rows or"),
        (lambda: gpu.matmul(Fake(2, 3, strides=[2**62 - 3, 1]), Fake(3)), ValueError, r"a must .* \(-3, 1\)"),
        (lambda: gpu.matmul(Fake(3), Fake(3), out_dtype="float16"), TypeError, "out_dtype must be float32"),
        (lambda: gpu.matmul(Fake(3), Fake(3), alpha=1j), TypeError, "alpha must be a number that float32"),
        (lambda: gpu.matmul(Fake(3), Fake(3), beta=1), ValueError, "beta scales out"),
        (lambda: gpu.matmul(*[Fake(3, dtype="int8")] * 2, alpha=0.5), TypeError, "alpha must be an integer"),
    ],
)
def test_a_wrong_array_is_refused_by_name(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    if error is ValueError:
        assert caught.value.param == message.split()[0]


def test_a_numpy_array_is_on_the_wrong_device():
    numpy = pytest.importorskip("numpy", reason="NumPy is optional")
    with pytest.raises(unspool.InputError, match="logits must be on a CUDA GPU, but is on the CPU"):
        gpu.sample(numpy.zeros(4, "float32"))


class ByProtocol:
    def __cuda_stream__(self):
        return 0, 4096


@needs_cuda
@pytest.mark.parametrize(("stream", "handle"), [(None, 1), (0, 1), (2, 2), (4096, 4096), (ByProtocol(), 4096)])
def test_the_producer_is_told_the_stream_and_gets_its_array_back(stream, handle):
    keys, out = Fake(0, flags=1), OldFake(0)
    assert gpu.sort(keys, out=out, stream=stream) is out
    assert keys.requests == [{"stream": handle, "max_version": (1, 0), "copy": False}]
    assert out.requests == [{"stream": handle}]
    assert (len(keys.deleted), len(out.deleted)) == (1, 1)


@needs_cuda
@pytest.mark.parametrize(
    "call",
    [
        lambda: gpu.sort(Fake(4, at=64), out=Fake(4, at=64, offset=16)),
        lambda: gpu.sort_pairs(Fake(1, 4, strides=[0, 1]), Fake(1, 4), out=(Fake(1, 4), Fake(1, 4))),
        lambda: gpu.argsort(Fake(4, device=(13, 99)), out=Fake(4, dtype="int64")),
        lambda: gpu.scan(Fake(4, at=64), out=Fake(4, at=64)),
        lambda: gpu.top_k(Fake(2, 4, strides=[9, 1]), 1, out=(Fake(2, 1), Fake(2, 1, dtype="int32"))),
        lambda: gpu.sample(Fake(2, 4), top_p=Fake(2), seed=2**64 - 1, out=(Fake(2, dtype="int32"), Fake(2))),
        lambda: gpu.matmul(Fake(5, 2, 3), Fake(3, 4, strides=[1, 3]), out=Fake(5, 2, 4)),
    ],
)
def test_a_right_call_says_that_the_gpu_is_missing(call):
    with pytest.raises(unspool.Error, match="no NVIDIA|could not be opened: invalid device"):
        call()


def test_a_build_without_cuda_says_so():
    code = """
        import unspool
        sys.modules["unspool._gpu"] = None

        class Array:
            __dlpack__ = None
            __dlpack_device__ = lambda self: (2, 0)

        unspool.gpu.sort(Array())
    """
    assert "unspool.Error: this unspool was built without CUDA" in finish(start_python(code))[2]


def test_no_array_library_is_imported():
    code = "import unspool.gpu; print({'torch', 'cupy', 'numpy'} & set(sys.modules))"
    assert finish(start_python(code)) == (0, "set()\n", "")
