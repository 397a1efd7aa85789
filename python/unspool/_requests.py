"""Requests, and the types of their fields for a type checker. The engine's table of fields decides what is valid."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from unspool import _engine
from unspool._errors import InputError
from unspool._keywords import check_names, json_of

Prompt = str | Sequence[int]
"""Text, or token ids, which are fed as they are. NumPy and PyTorch arrays of ids work too."""


class _Text(TypedDict):
    text: str


class ContextFile(_Text, total=False):
    """The `text` of another file, which helps to complete the current one."""

    name: str | None


class Fields(TypedDict, total=False):
    """The request fields. One that is left out, or None, takes the model's value, and is otherwise neutral."""

    max_tokens: int | None
    ignore_eos: bool | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    stop_token_ids: Sequence[int] | None
    skip_special_tokens: bool | None
    logprobs: int | None
    echo: bool | None
    n: int | None
    min_tokens: int | None
    min_p: float | None
    top_p_decay: float | None
    top_p_min: float | None
    top_p_reset_id: int | None
    repetition_penalty: float | None
    no_repeat_ngram_size: int | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    bad_words: Sequence[str | Sequence[int]] | None
    allowed_token_ids: Sequence[int] | None
    num_beams: int | None
    length_penalty: float | None
    early_stopping: bool | Literal["never"] | None
    diversity_rate: float | None
    truncate: bool | None
    suffix: str | None
    files: Sequence[ContextFile] | None
    filename: str | None
    token_healing: bool | None
    max_prompt_tokens: int | None
    max_suffix_tokens: int | None
    fill_cache: bool | None
    cache_salt: str | None
    messages: Sequence[Mapping[str, Any]] | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    chat_template_kwargs: Mapping[str, Any] | None
    continue_final_message: bool | None
    json_schema: Mapping[str, Any] | str | None
    regex: str | None
    choice: Sequence[str] | None
    grammar: str | None


class Request(Fields, total=False):
    """A prompt, or messages, with fields of its own, like a line of a .jsonl file. They beat a call's keywords."""

    prompt: Prompt


_TABLE = [field for field in _engine.request_fields() if field[0] != "prompt"]
_KEYWORDS = {name for name, _, _ in _TABLE}
Fields.__doc__ = f"{Fields.__doc__}\n\n" + "\n".join(
    f"    {name}: {about.removesuffix('; may be given several times')}"
    for name, kind, about in _TABLE
    if kind != "neutral_only"
)


def defaults_of(fields: Mapping[str, Any]) -> _engine.Request:
    """Checks the keywords of a call."""
    check_names(fields, _KEYWORDS, "a request field")
    return _engine.Request().updated(json_of({**fields, "prompt": ""}))


def request_of(prompt: object, defaults: _engine.Request) -> _engine.Request:
    request = prompt if isinstance(prompt, Mapping) else {"prompt": prompt}
    if "role" in request:
        raise InputError('a conversation is one request: give it as messages=[...] or {"messages": [...]}', "prompt")
    if request.get("prompt") is None and request.get("messages") is None:
        raise InputError("prompt is missing", "prompt")
    return defaults.updated(json_of(request))


def prompt_or_messages(prompt: object, fields: Mapping[str, Any]) -> object:
    """The keyword `messages` takes the place of a call's prompt."""
    return {"prompt": ""} if prompt is None and fields.get("messages") is not None else prompt


def _is_number(value: object) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, str) and getattr(value, "ndim", 0) == 0


def prompts_of(given: Any) -> tuple[list[Any], bool]:
    """The prompts in an argument, and whether it is one prompt and not a collection of them."""
    if isinstance(given, str | bytes | bytearray | memoryview | Mapping):
        return [given], True
    items = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(items, Iterable):
        return [items], True
    items = list(items)
    return ([items], True) if items and _is_number(items[0]) else (items, False)
