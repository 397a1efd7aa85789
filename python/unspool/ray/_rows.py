"""Requests from the rows of an Arrow table, and results as its columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import pyarrow as pa

from unspool._errors import Error, InputError
from unspool._requests import Request
from unspool._results import Choice, Result

FIELDS = Request.__required_keys__ | Request.__optional_keys__

_ALTERNATIVES = pa.list_(pa.list_(pa.struct({"id": pa.int32(), "logprob": pa.float32()})))
_CHOICE = pa.struct(
    {
        "text": pa.string(),
        "token_ids": pa.list_(pa.int32()),
        "logprobs": pa.list_(pa.float32()),
        "top_logprobs": _ALTERNATIVES,
        "finish_reason": pa.string(),
        "score": pa.float64(),
    }
)
# Stated, so that every block has one schema. Timings and cached tokens are left out, as they depend on what else ran.
_OUTPUTS = {
    "generated_text": pa.string(),
    "result": pa.struct(
        {
            "choices": pa.list_(_CHOICE),
            "prompt_tokens": pa.int32(),
            "truncated_tokens": pa.int32(),
            "seed": pa.uint64(),
            "prompt_logprobs": pa.list_(pa.float32()),
            "prompt_top_logprobs": _ALTERNATIVES,
        }
    ),
    "error": pa.struct({"param": pa.string(), "message": pa.string()}),
}


def _as_written(value: Any) -> Any:
    """Undoes what a table does to gaps: pandas makes floats of such a column, and Arrow gives each dict every key."""
    if isinstance(value, float):
        return None if math.isnan(value) else int(value) if value.is_integer() else value
    if isinstance(value, dict):
        return {key: item for key, item in value.items() if item is not None}
    return value


def requests_in(table: pa.Table, columns: Mapping[str, str | None]) -> list[Any]:
    """`columns` gives a field another column than that of its own name, or none."""
    names = table.column_names
    for name in _OUTPUTS.keys() & names:
        raise InputError(f"the dataset already has a column {name!r}: rename or drop it", name)
    sources = {field: field for field in names if field in FIELDS}
    values = {}
    for field, column in {"prompt": "prompt", **sources, **columns}.items():
        if column is None:
            continue
        if column not in names:
            raise InputError(f"the dataset has no column {column!r} for the field {field}, only {names}", field)
        values[field] = [_as_written(value) for value in table[column].to_pylist(maps_as_pydicts="lossy")]
    return [{field: cells[row] for field, cells in values.items()} for row in range(table.num_rows)]


def _members(value: Choice | Result) -> dict[str, Any]:
    """Not `asdict`, which copies every token."""
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _cells_of(outcome: Result | Error) -> dict[str, Any]:
    if isinstance(outcome, Error):
        return {"error": {"param": getattr(outcome, "param", None), "message": str(outcome)}}
    choices = [_members(choice) for choice in outcome.choices]
    result = _members(outcome) | {"choices": choices, "prompt_tokens": len(outcome.prompt_token_ids)}
    return {"generated_text": outcome.text, "result": result}


def with_outcomes(table: pa.Table, outcomes: Sequence[Result | Error]) -> pa.Table:
    rows = [_cells_of(outcome) for outcome in outcomes]
    for name, kind in _OUTPUTS.items():
        table = table.append_column(name, pa.array([row.get(name) for row in rows], kind))
    return table
