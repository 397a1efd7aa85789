"""The Ray Data stage that embeds."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from ray.data import Dataset

from unspool._errors import InputError
from unspool._model import Model
from unspool._texts import TextCall, TextOptions, native_text, options_of
from unspool.ray._data import on_workers
from unspool.ray._placement import check_counts, machines, place, portable_name

if TYPE_CHECKING:
    from typing_extensions import Unpack

_OUTPUTS = {
    "embedding": pa.list_(pa.float32()),
    "truncated_tokens": pa.int32(),
    "error": pa.struct({"param": pa.string(), "message": pa.string()}),
}


class Embed:
    """One worker. It keeps nothing from batch to batch, so Ray may run any batch again."""

    def __init__(self, model: str, engine: dict[str, Any], column: str, options: TextOptions) -> None:
        self._model = Model(model, **engine)
        self._column = column
        self._options = options

    def __call__(self, table: pa.Table) -> pa.Table:
        for name in _OUTPUTS.keys() & table.column_names:
            raise InputError(f"the dataset already has a column {name!r}: rename or drop it", name)
        if self._column not in table.column_names:
            raise InputError(f"the dataset has no column {self._column!r}, only {table.column_names}", "column")
        cells = table[self._column].to_pylist()
        faults = {row: f"{cell!r:.60} is not a text" for row, cell in enumerate(cells) if native_text(cell) is None}
        texts: list[Any] = [[] if row in faults else cell for row, cell in enumerate(cells)]
        outcome = TextCall(texts, None, self._options, keeps_going=True).run(self._model._engine)
        faults = outcome.errors | faults
        rows = range(len(cells))
        columns = {
            "embedding": [None if row in faults else outcome.rows[row] for row in rows],
            "truncated_tokens": outcome.truncated_tokens,
            "error": [{"param": self._column, "message": faults[row]} if row in faults else None for row in rows],
        }
        for name, kind in _OUTPUTS.items():
            table = table.append_column(name, pa.array(columns[name], kind))
        return table


def embed(
    dataset: Dataset,
    model: str | os.PathLike[str],
    *,
    column: str = "text",
    workers: int | None = None,
    batch_size: int = 2048,
    engine: Mapping[str, Any] | None = None,
    **options: Unpack[TextOptions],
) -> Dataset:
    """Adds the columns `embedding`, `truncated_tokens` and `error` to a dataset. Like every stage, it runs lazily.

    A row's vector is what one process would give, however the rows are partitioned. A bad row fails alone, in `error`.

    Args:
        model: A hub name, or a folder that every machine has.
        column: The one that holds the texts.
        workers: Copies of the model. By default one for each GPU or, without any, for each machine.
        batch_size: How many rows a worker gets at a time.
        engine: Options of `unspool.Model`, such as `{"quantize": "int8"}`.
        **options: As for `Model.embed`.

    Raises:
        InputError: For a wrong argument, before anything runs.
    """
    options_of(options)
    check_counts(workers=workers, batch_size=batch_size)
    placement = place(machines(), workers, {"task": "embed", **(engine or {})})
    return on_workers(dataset, Embed, (portable_name(model), placement.options, column, options), placement, batch_size)
