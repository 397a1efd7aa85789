"""One call of a primitive: its GPU, its stream, and the arrays that it reads and writes."""

import operator
from collections.abc import Collection
from typing import Any

from ._arrays import Array, View, borrow, gpu_of, refusal
from ._libraries import LEGACY_STREAM, library_of, stream_handle

_SCRATCH_ALIGNMENT = 256


class Call:
    """Made from all array arguments by name, with None for outputs to allocate. The extension takes it first.

    Ask for every input before any output.
    """

    def __init__(self, arrays: dict[str, Array | None], stream: object) -> None:
        first = next(iter(arrays))
        self.device = gpu_of(first, arrays[first])
        self._arrays = arrays
        self._library = library_of(arrays[first], self.device)
        for name, array in arrays.items():
            if array is None or name == first:
                continue
            if (device := gpu_of(name, array)) != self.device:
                raise refusal(name, f"is on GPU {device}, but {first} is on GPU {self.device}")
            self._library = self._library or library_of(array, device)
        if stream is not None:
            self.stream = stream_handle(stream)
        else:
            self.stream = self._library.current_stream if self._library else LEGACY_STREAM
        self._views: list[View] = []
        self._scratch: object = None

    def input(self, name: str, dtypes: Collection[str]) -> View:
        array = self._arrays[name]
        if array is None:
            raise TypeError(f"{name} must be an array that supports DLPack, not None")
        library = library_of(array, self.device, self._library)
        view = (library.borrow if library else borrow)(name, array, dtypes, self.stream)
        self._views.append(view)
        return view

    def output(self, name: str, shape: tuple[int, ...], dtype: str, may_be: View | None = None) -> tuple[Any, int]:
        """The caller's contiguous array or a new one, and its address. It overlaps nothing, but can be `may_be`."""
        array = self._arrays[name]
        if array is None:
            if self._library is None:
                raise TypeError("out is required, since results are allocated only for PyTorch and CuPy arrays")
            return self._library.empty(shape, dtype, self.stream)
        view = self.input(name, (dtype,))
        view.require_shape(shape)
        view.require_contiguous()
        if not view.writable:
            raise refusal(name, "is read-only")
        for other in self._views[:-1]:
            if view.overlaps(other) and not (other is may_be and other.address == view.address):
                raise refusal(name, f"overlaps {other.name}")
        return array, view.address

    def scratch(self, size: int) -> int | None:
        """Memory that lives as long as the call, or None if the primitive must allocate its own."""
        if self._library is None:
            return None
        self._scratch, address = self._library.empty((size + _SCRATCH_ALIGNMENT - 1,), "uint8", self.stream)
        return address + -address % _SCRATCH_ALIGNMENT


def two_outputs(out: object) -> dict[str, Array | None]:
    """The arrays of `out=` for a primitive with two results."""
    if out is None:
        out = (None, None)
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise TypeError("out must be a pair of arrays")
    return {"out[0]": out[0], "out[1]": out[1]}


def integer(name: str, value: Any, least: int, most: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not least <= number <= most:
        raise refusal(name, f"must be from {least} to {most}, not {number}")
    return number
