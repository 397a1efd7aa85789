"""Texts for an embedding model or a reranker, and their results as NumPy arrays."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

from unspool import _engine
from unspool._errors import InputError
from unspool._keywords import check_names
from unspool._waiting import until_notified

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Floats = NDArray[np.float32]

Text = str | Sequence[int]
_INT_LIMIT = 2**31


class TextOptions(TypedDict, total=False):
    """The keywords of `Model.embed` and `Model.rerank`. None is the default."""

    prompt_prefix: str | None
    """Goes before each text, or before the query, in place of the model's default prompt."""
    prompt_name: str | None
    """One of the model's own prompts, such as "query", to go there instead."""
    truncate: bool | None
    """Cuts a text that is too long, which is otherwise refused."""
    max_prompt_tokens: int | None
    """A lower limit than the model's."""
    dimensions: int | None
    """Keeps only so many of a vector's first values, before it is normalised."""
    normalize: bool | None
    """Whether vectors get a length of 1. By default as the model's files say."""


def _bytes_of(text: object, name: str) -> bytes:
    if not isinstance(text, str):
        raise InputError(f"{name} must be a str, not {text!r:.60}", name)
    # Half a surrogate pair goes through, for the engine to refuse.
    return text.encode(errors="surrogatepass")


def checked_query(query: str) -> str:
    _bytes_of(query, "query")
    return query


def options_of(options: Mapping[str, Any]) -> _engine.TextOptions:
    check_names(options, TextOptions.__annotations__, "an option for texts")
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & {"truncate", "normalize"}:
        if not isinstance(given[name], bool):
            raise InputError(f"{name} must be True or False, not {given[name]!r:.60}", name)
    for name in given.keys() & {"max_prompt_tokens", "dimensions"}:
        count = given[name]
        if isinstance(count, bool) or not hasattr(count, "__index__") or not 0 < count < _INT_LIMIT:
            raise InputError(f"{name} must be a whole number of at least 1, not {count!r:.60}", name)
    return _engine.TextOptions(
        _bytes_of(given["prompt_prefix"], "prompt_prefix") if "prompt_prefix" in given else None,
        _bytes_of(given.get("prompt_name", ""), "prompt_name"),
        given.get("truncate", False),
        int(given.get("max_prompt_tokens", 0)),
        int(given.get("dimensions", 0)),
        given.get("normalize"),
    )


def native_text(text: Any) -> bytes | list[int] | None:
    """None for what is neither a str nor token ids."""
    if isinstance(text, str):
        return text.encode(errors="surrogatepass")
    if isinstance(text, bytes | bytearray | Mapping):
        return None
    try:
        ids = [operator.index(each) for each in text]
    except TypeError:
        return None
    return ids if all(abs(each) < _INT_LIMIT for each in ids) else None


@dataclass(frozen=True)
class Outcome:
    rows: Floats
    truncated_tokens: list[int]
    errors: dict[int, str]


class TextCall:
    """One call's checked arguments. With `keeps_going` a bad text fails alone, and its row is NaN."""

    def __init__(
        self, texts: Text | Iterable[Text], query: str | None, options: Mapping[str, Any], keeps_going: bool = False
    ) -> None:
        try:
            import numpy  # noqa: F401
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError("embed and rerank need NumPy: pip install numpy", name=error.name) from error
        name = "texts" if query is None else "documents"
        if not isinstance(texts, Iterable) or isinstance(texts, bytes | Mapping):
            raise InputError(f"{name} must be a str or an iterable of texts, not {texts!r:.60}", name)
        self._texts = []
        for index, text in enumerate([texts] if isinstance(texts, str) else texts):
            if (native := native_text(text)) is None:
                raise InputError(f"{name}[{index}] must be a str or token ids, not {text!r:.60}", name, index)
            self._texts.append(native)
        self._rest = (None if query is None else _bytes_of(query, "query"), options_of(options), keeps_going)

    def run(self, engine: _engine.Engine) -> Outcome:
        with closing(self._start(engine)) as running:
            running.wait_for_end()
            return self._outcome_of(running)

    async def run_async(self, engine: _engine.Engine) -> Outcome:
        import asyncio

        with closing(await asyncio.to_thread(self._start, engine)) as running:
            await until_notified(running.on_end)
            return self._outcome_of(running)

    def _start(self, engine: _engine.Engine) -> _engine.Texts:
        return _engine.Texts(engine, self._texts, *self._rest)

    @staticmethod
    def _outcome_of(running: _engine.Texts) -> Outcome:
        import numpy as np

        values, width, truncated_tokens, errors = running.take()
        return Outcome(np.frombuffer(values, np.float32).reshape(-1, width), truncated_tokens, errors)
