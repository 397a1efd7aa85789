"""The model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn, overload

from unspool._batch import Batch
from unspool._errors import InputError
from unspool._loading import OPTION_DESCRIPTIONS, OnDownload, Options, load, relay_log
from unspool._requests import Fields, Prompt, Request, defaults_of, prompt_or_messages, request_of
from unspool._results import Info, Result, Stats
from unspool._stream import Stream
from unspool._texts import Text, TextCall, TextOptions, checked_query
from unspool._waiting import until_notified

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from unspool._texts import Floats


class Model:
    """A loaded model, with the thread that runs its requests in batches.

    Any number of threads and tasks may use it at once, and their requests share its steps. A request's tokens and
    log-probabilities do not depend on what else runs. Every call that waits releases the GIL and stops on Ctrl-C.

    Args:
        name: A folder, a GGUF file, or a hub name such as "Qwen/Qwen2.5-Coder-1.5B" or "owner/repository:Q4_K_M".
        on_download: Called on this thread with a file's name, its bytes so far and its size, which is 0 until known.
        **options: The engine's options, which are listed below. A switch takes True or False.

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
        self, name: str | os.PathLike[str], *, on_download: OnDownload | None = None, **options: Unpack[Options]
    ) -> None:
        self.name = os.fsdecode(name)
        self._engine = load(self.name, options, on_download)
        self.info = Info(**self._engine.info())

    @overload
    def generate(  # type: ignore[overload-overlap]
        self,
        prompt: Prompt | Request | None = None,
        *,
        return_exceptions: Literal[False] = False,
        **fields: Unpack[Fields],
    ) -> Result: ...
    @overload
    def generate(  # type: ignore[overload-overlap]
        self, prompt: Iterable[Prompt | Request], *, return_exceptions: Literal[False] = False, **fields: Unpack[Fields]
    ) -> list[Result]: ...
    @overload
    def generate(  # type: ignore[overload-overlap]
        self, prompt: Prompt | Request | None = None, *, return_exceptions: bool, **fields: Unpack[Fields]
    ) -> Result | InputError: ...
    @overload
    def generate(
        self, prompt: Iterable[Prompt | Request], *, return_exceptions: bool, **fields: Unpack[Fields]
    ) -> list[Result | InputError]: ...
    def generate(self, prompt: object = None, *, return_exceptions: bool = False, **fields: Unpack[Fields]) -> Any:
        """Returns the `Result` of one prompt, or a list for several, in their order.

        Args:
            prompt: Text, token ids, or a dict with "prompt" or "messages" and fields of its own; or any iterable of
                these. An empty list is no prompts. With the keyword `messages` there is none.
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
        self,
        prompt: Prompt | Request | None = None,
        *,
        return_exceptions: Literal[False] = False,
        **fields: Unpack[Fields],
    ) -> Result: ...
    @overload
    async def agenerate(  # type: ignore[overload-overlap]
        self, prompt: Iterable[Prompt | Request], *, return_exceptions: Literal[False] = False, **fields: Unpack[Fields]
    ) -> list[Result]: ...
    @overload
    async def agenerate(  # type: ignore[overload-overlap]
        self, prompt: Prompt | Request | None = None, *, return_exceptions: bool, **fields: Unpack[Fields]
    ) -> Result | InputError: ...
    @overload
    async def agenerate(
        self, prompt: Iterable[Prompt | Request], *, return_exceptions: bool, **fields: Unpack[Fields]
    ) -> list[Result | InputError]: ...
    async def agenerate(
        self, prompt: object = None, *, return_exceptions: bool = False, **fields: Unpack[Fields]
    ) -> Any:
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

    def stream(self, prompt: Prompt | Request | None = None, **fields: Unpack[Fields]) -> Stream:
        """Starts one request, and returns its chunks for `for` or `async for`. A bad one raises `InputError` here."""
        (native,) = self._engine.submit([request_of(prompt_or_messages(prompt, fields), defaults_of(fields))])
        relay_log(self._engine)
        stream = Stream(native, self._engine)
        if native.is_refused():
            stream.result()
        return stream

    def embed(self, texts: str | Iterable[Text], **options: Unpack[TextOptions]) -> Floats:
        """The vector of a str, or an array with a row for each text of an iterable, in float32.

        Args:
            texts: Each is a str, or token ids, which get no prompt and no special tokens.
            **options: Such as `truncate` or `prompt_name`. `help(unspool.TextOptions)` has all.

        Raises:
            InputError: For a bad option, or a text that is too long, whose index the message gives.
            Error: Where the device fails or the model is closed.
        """
        rows = TextCall(texts, None, options).run(self._engine).rows
        return rows.reshape(-1) if isinstance(texts, str) else rows

    async def aembed(self, texts: str | Iterable[Text], **options: Unpack[TextOptions]) -> Floats:
        """`embed` for asyncio. Cancelling the task cancels the texts that have not started."""
        rows = (await TextCall(texts, None, options).run_async(self._engine)).rows
        return rows.reshape(-1) if isinstance(texts, str) else rows

    def rerank(self, query: str, documents: Iterable[Text], **options: Unpack[TextOptions]) -> Floats:
        """Each document's score against the query, in their order. Higher is better. It raises as `embed` does."""
        return TextCall(documents, checked_query(query), options).run(self._engine).rows.reshape(-1)

    async def arerank(self, query: str, documents: Iterable[Text], **options: Unpack[TextOptions]) -> Floats:
        """`rerank` for asyncio."""
        return (await TextCall(documents, checked_query(query), options).run_async(self._engine)).rows.reshape(-1)

    def tokenize(self, prompt: Prompt | Request | None = None, **fields: Unpack[Fields]) -> list[int]:
        """The ids that `generate` would feed for the same arguments, with the model's special tokens."""
        return self._engine.tokenize(request_of(prompt_or_messages(prompt, fields), defaults_of(fields)))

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


Model.__doc__ = f"{Model.__doc__}\n    Options:\n" + "".join(
    f"        {name}: {about}\n" for name, about in OPTION_DESCRIPTIONS.items()
)
