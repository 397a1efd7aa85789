"""What DLPack leaves out: a library's current stream, and its allocator. No library is imported here."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import nullcontext
from typing import Any

from ._arrays import View, borrow, refusal

LEGACY_STREAM = 1  # to CUDA and to DLPack, which forbids 0
_AS_IT_IS = nullcontext()


def stream_handle(stream: Any) -> int:
    """The cudaStream_t of a `stream=` argument."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        handle = (protocol() if callable(protocol) else protocol)[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or isinstance(handle, bool):
        raise TypeError(f"stream must be a CUDA stream or its handle, not {type(stream).__name__}")
    if not 0 <= handle < 2**64:
        raise refusal("stream", f"must be the handle of a CUDA stream, not {handle}")
    return handle or LEGACY_STREAM


class Library(ABC):
    """PyTorch or CuPy, on one GPU, for the length of one call."""

    def __init__(self, module: Any, device: int) -> None:
        self.module = module
        self.device = device
        self.current_stream = self._current_stream() or LEGACY_STREAM
        self._on_device = self._using_device()

    def empty(self, shape: tuple[int, ...], dtype: str, stream: int) -> tuple[Any, int]:
        """A new array that the allocator knows to be used on `stream`, and its address."""
        with self._on_device, _AS_IT_IS if stream == self.current_stream else self._using(stream):
            return self._allocate(shape, dtype)

    def borrow(self, name: str, array: Any, dtypes: Collection[str], stream: int) -> View:
        with self._on_device:
            if stream == self.current_stream:
                return borrow(name, array, dtypes, -1)
            view = borrow(name, array, dtypes, stream)
            self._note_use(array, stream)
            return view

    @abstractmethod
    def _current_stream(self) -> int: ...

    @abstractmethod
    def _using_device(self) -> Any: ...

    @abstractmethod
    def _using(self, stream: int) -> Any: ...

    @abstractmethod
    def _allocate(self, shape: tuple[int, ...], dtype: str) -> tuple[Any, int]: ...

    @abstractmethod
    def _note_use(self, array: Any, stream: int) -> None:
        """Keeps the allocator from reusing the array's memory before another stream is done with it, if it can."""


class _Torch(Library):
    def _current_stream(self) -> int:
        return int(self.module.cuda.current_stream(self.device).cuda_stream)

    def _using_device(self) -> Any:
        cuda = self.module.cuda
        return _AS_IT_IS if cuda.current_device() == self.device else cuda.device(self.device)

    def _stream(self, stream: int) -> Any:
        cuda = self.module.cuda
        return cuda.default_stream(self.device) if stream == LEGACY_STREAM else cuda.ExternalStream(stream, self.device)

    def _using(self, stream: int) -> Any:
        return self.module.cuda.stream(self._stream(stream))

    def _allocate(self, shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
        tensor = self.module.empty(shape, dtype=getattr(self.module, dtype), device=self.device)
        return tensor, tensor.data_ptr()

    def _note_use(self, array: Any, stream: int) -> None:
        array.record_stream(self._stream(stream))


class _Handle:
    """A stream in the form that CuPy takes from other libraries."""

    def __init__(self, stream: int) -> None:
        self._stream = stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._stream


class _CuPy(Library):
    def _current_stream(self) -> int:
        return int(self.module.cuda.get_current_stream(self.device).ptr)

    def _using_device(self) -> Any:
        cuda = self.module.cuda
        return _AS_IT_IS if cuda.runtime.getDevice() == self.device else cuda.Device(self.device)

    def _using(self, stream: int) -> Any:
        cuda = self.module.cuda
        if stream == LEGACY_STREAM:
            return cuda.Stream.null
        if hasattr(cuda.Stream, "from_external"):
            return cuda.Stream.from_external(_Handle(stream))
        return cuda.ExternalStream(stream, self.device)

    def _allocate(self, shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
        array = self.module.empty(shape, dtype)
        return array, array.data.ptr

    def _note_use(self, array: Any, stream: int) -> None:
        """CuPy's pool has no way to be told."""


def library_of(array: object, device: int, known: Library | None = None) -> Library | None:
    """Whoever holds an array of a library has imported it. `known` is used again if it is the one."""
    for name, kind, library in (("torch", "Tensor", _Torch), ("cupy", "ndarray", _CuPy)):
        module = sys.modules.get(name)
        if isinstance(array, getattr(module, kind, ())):
            return known if isinstance(known, library) else library(module, device)
    return None
