"""The model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn, overload

from unspool._batch import Batch
from unspool._errors import InputError
from unspool._loading import OnDownload, load, relay_log
from unspool._requests import Fields, Prompt, Request, defaults_of, request_of
from unspool._results import Info, Result, Stats
from unspool._stream import Stream
from unspool._waiting import until_notified

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Model:
    """A loaded model, with the thread that runs its requests in batches.

    Any number of threads and tasks may use it at once, and their requests share its steps. A request's tokens and
    log-probabilities do not depend on what else runs. Every call that waits releases the GIL and stops on Ctrl-C.

    Args:
        name: A folder, or a hub name such as "Qwen/Qwen2.5-Coder-1.5B".
        device: "auto", "cpu", "cuda" or "cuda:N".
        tier: The GPU kernels: "auto", "simt", "mma" or "wgmma".
        dtype: The weights' format: "auto", "f32", "f16" or "bf16".
        quantize: "int8" or "int4" stores the matrices as integers.
        threads: How many the CPU computes with.
        context: The most tokens in a sequence, with its prompt.
        max_batch: The most sequences that run at once. Each beam is one.
        memory: A cap on weights, workspace and cache together: bytes, or a size such as "8GB".
        prefix_cache: A request that starts like an earlier one skips that part. It changes no result.
        speculate: Checks guessed tokens beside the next one. It changes no result.
        fim_template: How a prompt and its suffix are joined, for a model whose format is not recognised.
        interactive: For people who wait for each reply, as with `Service`: warms up, and cuts prompts into short steps.
        expect_beams: Sizes the default batch and the cache for requests with beams.
        step_tokens: The most tokens in a step.
        cache_tokens: A cap on the cache.
        allow_random_weights: Lets `name` be a bare config file, for timing a shape.
        on_download: Called on this thread with a file's name, its bytes so far and its size, which is 0 until known.

    "auto" and None leave a choice to the engine, and `info` tells what it chose.

    Raises:
        InputError: For a wrong option or a bad checkpoint.
        Error: For a failure of the network or the device, or too little memory.
    """

    name: str
    """As it was given."""
    info: Info
    """The family, the device, the precision and the limits."""

    def __init__(
        self,
        name: str | os.PathLike[str],
        *,
        device: str = "auto",
        tier: str = "auto",
        dtype: str = "auto",
        quantize: str | None = None,
        threads: int | None = None,
        context: int | None = None,
        max_batch: int | None = None,
        memory: int | str | None = None,
        prefix_cache: bool = True,
        speculate: bool = True,
        fim_template: str | None = None,
        interactive: bool = False,
        expect_beams: bool = False,
        step_tokens: int | None = None,
        cache_tokens: int | None = None,
        allow_random_weights: bool = False,
        on_download: OnDownload | None = None,
    ) -> None:
        options = {
            "device": device,
            "tier": tier,
            "dtype": dtype,
            "quantize": quantize,
            "threads": threads,
            "context": context,
            "max_batch": max_batch,
            "memory": memory,
            "prefix_cache": prefix_cache,
            "speculate": speculate,
            "fim_template": fim_template,
            "interactive": interactive,
            "expect_beams": expect_beams,
            "step_tokens": step_tokens,
            "cache_tokens": cache_tokens,
            "allow_random_weights": allow_random_weights,
        }
        self.name = os.fsdecode(name)
        self._engine = load(self.name, options, on_download)
        self.info = Info(**self._engine.info())

    @overload
    def generate(  # type: ignore[overload-overlap]
        self, prompt: Prompt | Request, *, return_exceptions: Literal[False] = False, **fields: Unpack[Fields]
    ) -> Result: ...
    @overload
    def generate(  # type: ignore[overload-overlap]
        self, prompt: Iterable[Prompt | Request], *, return_exceptions: Literal[False] = False, **fields: Unpack[Fields]
    ) -> list[Result]: ...
    @overload
    def generate(  # type: ignore[overload-overlap]
        self, prompt: Prompt | Request, *, return_exceptions: bool, **fields: Unpack[Fields]
    ) -> Result | InputError: ...
    @overload
    def generate(
        self, prompt: Iterable[Prompt | Request], *, return_exceptions: bool, **fields: Unpack[Fields]
    ) -> list[Result | InputError]: ...
    def generate(self, prompt: object, *, return_exceptions: bool = False, **fields: Unpack[Fields]) -> Any:
        """Returns the `Result` of one prompt, or a list for several, in their order.

        Args:
            prompt: Text, token ids, or a dict with "prompt" and fields of its own; or any iterable of these.
                An empty list is no prompts.
            return_exceptions: Puts a bad prompt's `InputError` in its place in the list, and runs the others.
                A bad keyword still raises.
            **fields: Request fields, such as `max_tokens`, `temperature` or `stop`. `help(unspool.Fields)` has all.

        Raises:
            InputError: For a bad prompt or field, which its `param` names. Nothing of the call runs on.
            Error: Where the device fails or the model is closed.
        """
        with Batch(prompt, fields, return_exceptions) as batch:
            batch.submit(self._engine)
            for stream in batch.streams():
                stream.wait_for_end()
        relay_log(self._engine)
        return batch.outcome()

    @overload
    async def agenerate(  # type: ignore[overload-overlap]
        self, prompt: Prompt | Request, *, return_exceptions: Literal[False] = False, **fields: Unpack[Fields]
    ) -> Result: ...
    @overload
    async def agenerate(  # type: ignore[overload-overlap]
        self, prompt: Iterable[Prompt | Request], *, return_exceptions: Literal[False] = False, **fields: Unpack[Fields]
    ) -> list[Result]: ...
    @overload
    async def agenerate(  # type: ignore[overload-overlap]
        self, prompt: Prompt | Request, *, return_exceptions: bool, **fields: Unpack[Fields]
    ) -> Result | InputError: ...
    @overload
    async def agenerate(
        self, prompt: Iterable[Prompt | Request], *, return_exceptions: bool, **fields: Unpack[Fields]
    ) -> list[Result | InputError]: ...
    async def agenerate(self, prompt: object, *, return_exceptions: bool = False, **fields: Unpack[Fields]) -> Any:
        """`generate` for asyncio. Cancelling the task cancels its requests."""
        import asyncio

        with Batch(prompt, fields, return_exceptions) as batch:
            if batch.is_quick_to_submit():
                batch.submit(self._engine)
            else:
                await asyncio.to_thread(batch.submit, self._engine)
            for stream in batch.streams():
                await until_notified(stream.on_end)
        relay_log(self._engine)
        return batch.outcome()

    def stream(self, prompt: Prompt | Request, **fields: Unpack[Fields]) -> Stream:
        """Starts one request, and returns its chunks for `for` or `async for`. A bad one raises `InputError` here."""
        (native,) = self._engine.submit([request_of(prompt, defaults_of(fields))])
        relay_log(self._engine)
        stream = Stream(native, self._engine)
        if native.is_refused():
            stream.result()
        return stream

    def tokenize(self, prompt: Prompt | Request, **fields: Unpack[Fields]) -> list[int]:
        """The ids that `generate` would feed for the same arguments, with the model's special tokens."""
        return self._engine.tokenize(request_of(prompt, defaults_of(fields)))

    def detokenize(self, token_ids: Sequence[int]) -> str:
        """The text of token ids, without special tokens."""
        try:
            request = request_of({"prompt": token_ids}, defaults_of({}))
        except InputError:
            raise InputError(f"token_ids must be token ids, not {token_ids!r:.60}", "token_ids") from None
        return self._engine.detokenize(request)

    def stats(self) -> Stats:
        """Counts since the model was loaded, and its present load."""
        return Stats(**self._engine.stats())

    @property
    def failed(self) -> bool:
        """Whether the device has failed. Every request then raises `Error` with the reason."""
        return self._engine.failed()

    def close(self) -> None:
        """Cancels what still runs, and frees the memory now. Later calls raise `Error`."""
        self._engine.close()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<unspool.Model {self.name!r} on {self.info.device}, {self.info.dtype}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Model cannot be pickled: send its name, and load it in the other process")
