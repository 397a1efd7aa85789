"""Arrays as the kernels see them: an address, a type and a layout."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from .._errors import InputError
from ._native import native


class Array(Protocol):
    """Anything that speaks DLPack."""

    def __dlpack__(self, *args: Any, **options: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[Any, int]: ...


ArrayT = TypeVar("ArrayT", bound=Array)

# By DLPack's type code, bits and lanes.
_DTYPES = {
    (code, bits, 1): "bool" if kind == "bool" else f"{kind}{bits}"
    for code, kind, widths in [
        (0, "int", (8, 16, 32, 64)),
        (1, "uint", (8, 16, 32, 64)),
        (2, "float", (16, 32, 64)),
        (4, "bfloat", (16,)),
        (5, "complex", (64, 128)),
        (6, "bool", (8,)),
    ]
    for bits in widths
}
ITEMSIZES = {name: bits // 8 for (_, bits, _), name in _DTYPES.items()}

_CUDA_DEVICES = (2, 13)  # device memory and managed memory
_OTHER_DEVICES = {1: "the CPU", 3: "the CPU, in pinned memory", 8: "a Metal device", 10: "a ROCm device"}


def refusal(name: str, problem: str) -> InputError:
    return InputError(f"{name} {problem}", name)


@dataclass(slots=True)
class View:
    """An argument's memory, which `owner` keeps alive. Strides count items."""

    name: str
    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writable: bool
    owner: object

    @property
    def itemsize(self) -> int:
        return ITEMSIZES[self.dtype]

    @property
    def alignment(self) -> int:
        return self.itemsize // 2 if self.dtype.startswith("complex") else self.itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def wrong_layout(self, needed: str) -> InputError:
        return refusal(self.name, f"must {needed}, but has shape {self.shape} and strides {self.strides}")

    def require_shape(self, shape: tuple[int, ...]) -> None:
        if self.shape != shape:
            raise refusal(self.name, f"must have shape {shape}, not {self.shape}")

    def require_contiguous(self) -> None:
        if self.size > 1 and common_stride(self.shape, self.strides) != 1:
            raise self.wrong_layout("be contiguous in C order")

    def rows(self) -> tuple[int, int]:
        """The number of rows along the last axis, and their length."""
        if not self.shape:
            raise refusal(self.name, "must have at least one dimension")
        return math.prod(self.shape[:-1]), self.shape[-1]

    def row_stride(self) -> int:
        """For kernels that can skip a gap between rows."""
        rows, columns = self.rows()
        stride = common_stride(self.shape[:-1], self.strides[:-1]) if rows > 1 and columns else columns
        if stride is None or stride < columns or (self.size and columns > 1 and self.strides[-1] != 1):
            raise self.wrong_layout("have contiguous rows that follow each other at even steps")
        return stride

    def overlaps(self, other: "View") -> bool:
        """Whether the ranges from first to last byte meet."""
        if not (self.size and other.size):
            return False
        return self.address < other._end() and other.address < self._end()

    def _end(self) -> int:
        last = sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))
        return self.address + (last + 1) * self.itemsize


def common_stride(shape: Sequence[int], strides: Sequence[int]) -> int | None:
    """The one stride that walks these dimensions in C order, if there is one. It is 0 for a single item."""
    step, inner = 0, 1
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length == 1:
            continue
        if inner == 1:
            step = stride
        elif stride != step * inner:
            return None
        inner *= length
    return step


def gpu_of(name: str, array: Any) -> int:
    """The index of the GPU that holds an argument."""
    if not (hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__")):
        raise TypeError(f"{name} must be an array that supports DLPack, not {type(array).__name__}")
    return _gpu_index(name, *array.__dlpack_device__())


def _gpu_index(name: str, kind: int, index: int) -> int:
    if kind not in _CUDA_DEVICES:
        place = _OTHER_DEVICES.get(kind, f"a device of DLPack type {int(kind)}")
        raise refusal(name, f"must be on a CUDA GPU, but is on {place}")
    return index


def borrow(name: str, array: Array, dtypes: Collection[str], stream: int) -> View:
    """The array's own memory. Its library makes `stream` wait for the array, unless that is -1."""
    consume = native.consume
    try:
        try:
            capsule = array.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
        except TypeError:  # a library from before DLPack 1
            capsule = array.__dlpack__(stream=stream)
        tensor = consume(capsule)
    except BufferError as error:
        raise refusal(name, f"cannot be shared through DLPack: {error}") from error
    address, shape, strides, code, device, writable = tensor.describe()
    _gpu_index(name, *device)
    dtype = _DTYPES.get(code) or f"DLPack's (code, bits, lanes) {code}"
    if dtype not in dtypes:
        raise TypeError(f"{name} must have dtype {one_of(dtypes)}, not {dtype}")
    # Some versions of CuPy divide a negative stride in bytes as if it had no sign.
    wrap = 2**64 // ITEMSIZES[dtype]
    if strides and max(strides) >= wrap // 2:
        strides = tuple(stride - wrap if stride >= wrap // 2 else stride for stride in strides)
    view = View(name, address, dtype, shape, strides, writable, tensor)
    if address % view.alignment and view.size:
        raise refusal(name, f"must start at a multiple of {view.alignment} bytes")
    return view


def one_of(names: Collection[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last
