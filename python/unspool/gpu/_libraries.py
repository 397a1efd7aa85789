"""What DLPack leaves out: a library's current stream, and its allocator. No library is imported here."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

from ._arrays import View, borrow, refusal

LEGACY_STREAM = 1  # to CUDA and to DLPack, which forbids 0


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
    """PyTorch or CuPy, on one GPU."""

    def __init__(self, module: Any, device: int) -> None:
        self.module = module
        self.device = device

    @abstractmethod
    def current_stream(self) -> int: ...

    def empty(self, shape: tuple[int, ...], dtype: str, stream: int) -> tuple[Any, int]:
        """A new array that the allocator knows to be used on `stream`, and its address."""
        with ExitStack() as stack:
            self._enter_device(stack)
            if stream != self.current_stream():
                stack.enter_context(self._using(stream))
            return self._allocate(shape, dtype)

    def borrow(self, name: str, array: Any, dtypes: Collection[str], stream: int) -> View:
        with ExitStack() as stack:
            self._enter_device(stack)
            if stream == self.current_stream():
                return borrow(name, array, dtypes, -1)
            view = borrow(name, array, dtypes, stream)
            self._note_use(array, stream)
            return view

    @abstractmethod
    def _enter_device(self, stack: ExitStack) -> None: ...

    @abstractmethod
    def _using(self, stream: int) -> Any: ...

    @abstractmethod
    def _allocate(self, shape: tuple[int, ...], dtype: str) -> tuple[Any, int]: ...

    @abstractmethod
    def _note_use(self, array: Any, stream: int) -> None:
        """Keeps the allocator from reusing the array's memory before another stream is done with it, if it can."""


class _Torch(Library):
    def current_stream(self) -> int:
        return self.module.cuda.current_stream(self.device).cuda_stream or LEGACY_STREAM

    def _enter_device(self, stack: ExitStack) -> None:
        if self.module.cuda.current_device() != self.device:
            stack.enter_context(self.module.cuda.device(self.device))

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
    def current_stream(self) -> int:
        return self.module.cuda.get_current_stream(self.device).ptr or LEGACY_STREAM

    def _enter_device(self, stack: ExitStack) -> None:
        if self.module.cuda.runtime.getDevice() != self.device:
            stack.enter_context(self.module.cuda.Device(self.device))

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


def library_of(array: object, device: int) -> Library | None:
    """Whoever holds an array of a library has imported it."""
    for name, kind, library in (("torch", "Tensor", _Torch), ("cupy", "ndarray", _CuPy)):
        module = sys.modules.get(name)
        if isinstance(array, getattr(module, kind, ())):
            return library(module, device)
    return None
