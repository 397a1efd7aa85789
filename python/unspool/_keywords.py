"""Keyword arguments travel to the engine as JSON, so its tables alone decide what is valid."""

import json
import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from unspool._errors import InputError


def _plain(value: Any) -> Any:
    """What JSON lacks: arrays, their scalars, and other containers."""
    if hasattr(value, "tolist") and not isinstance(value, memoryview):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return {_plain(key) if hasattr(key, "tolist") else key: item for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, bytes | bytearray | memoryview):
        return list(value)
    raise TypeError(f"a value of type {type(value).__name__} has no meaning there")


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_plain).encode


def json_of(keywords: Mapping[str, Any]) -> bytes:
    members = []
    for name, value in keywords.items():
        try:
            # The encoder does not ask `default` about keys.
            text = _encode(_plain(value) if isinstance(value, dict) else value)
            members.append(f"{_encode(str(name))}:{text}".encode())
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"{name} is not valid: {error}", str(name)) from None
    return b"{" + b",".join(members) + b"}"


def check_names(names: Iterable[str], known: Collection[str], what: str) -> None:
    """An unknown keyword is a TypeError, as it is for any function."""
    for name in names:
        if name not in known:
            from difflib import get_close_matches

            hint = "".join(f". Did you mean {near!r}?" for near in get_close_matches(name, known, n=1))
            raise TypeError(f"unexpected keyword argument {name!r}, which is not {what}{hint}")
