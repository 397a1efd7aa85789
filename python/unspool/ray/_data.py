"""The Ray Data stage."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from ray.data import ActorPoolStrategy, Dataset

from unspool._errors import Error, InputError
from unspool._model import Model
from unspool._requests import Fields, Request, defaults_of
from unspool._results import Result
from unspool.ray._placement import Placement, check_counts, machines, place, portable_name
from unspool.ray._rows import FIELDS, requests_in, with_outcomes

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Generate:
    """One worker. It keeps nothing from batch to batch that could change a result, so Ray may run any batch again."""

    def __init__(self, model: str, options: dict[str, Any], columns: Mapping[str, str | None], fields: Fields) -> None:
        self._model = Model(model, **options)
        self._columns = columns
        self._fields = fields

    def __call__(self, table: pa.Table) -> pa.Table:
        return with_outcomes(table, self._run(requests_in(table, self._columns)))

    def _run(self, requests: list[Request]) -> list[Result | Error]:
        try:
            return [*self._model.generate(requests, return_exceptions=True, **self._fields)]
        except Error as error:
            if self._model.failed:
                raise
            if len(requests) == 1:
                return [error]
        # Some row failed while it ran, as where its logits are not finite. Halving finds it.
        half = len(requests) // 2
        return self._run(requests[:half]) + self._run(requests[half:])


def generate(
    dataset: Dataset,
    model: str | os.PathLike[str],
    *,
    columns: Mapping[str, str | None] | None = None,
    workers: int | None = None,
    batch_size: int = 512,
    engine: Mapping[str, Any] | None = None,
    **fields: Unpack[Fields],
) -> Dataset:
    """Adds the columns `generated_text`, `result` and `error` to a dataset. Like every stage, it runs lazily.

    Each row is a request: `prompt`, and any other column that is named like a request field. Its result is what one
    process would give, however the rows are partitioned and whichever workers die. A bad row fails alone, in `error`.

    Args:
        model: A hub name, or a folder or GGUF file that every machine has.
        columns: The column of a field, such as `{"prompt": "text"}`. None keeps a column from being read as a field.
        workers: Copies of the model. By default one for each GPU or, without any, for each machine.
        batch_size: How many rows a worker gets at a time.
        engine: Options of `unspool.Model`, such as `{"quantize": "int8"}`.
        **fields: Request fields for all rows. A row's own beat them, unless they are null.

    Raises:
        InputError: For a wrong argument, before anything runs.
    """
    defaults_of(fields)
    check_counts(workers=workers, batch_size=batch_size)
    columns = dict(columns or {})
    for field in columns.keys() - FIELDS:
        raise InputError(f"columns maps request fields to columns, and {field!r} is not a request field", "columns")
    placement = place(machines(), workers, {"expect_beams": (fields.get("num_beams") or 1) > 1, **(engine or {})})
    return on_workers(
        dataset, Generate, (portable_name(model), placement.options, columns, fields), placement, batch_size
    )


def on_workers(
    dataset: Dataset, worker: type, arguments: tuple[Any, ...], placement: Placement, batch_size: int
) -> Dataset:
    """Passes the rows, as Arrow tables, through copies of `worker(*arguments)`."""
    # A second batch keeps the engine full while the first waits for its longest row.
    pool = ActorPoolStrategy(size=placement.copies, max_concurrent_calls_per_actor=2, enable_true_multi_threading=True)
    # A block goes to one worker, so a single large file would leave the others idle.
    return dataset.repartition(target_num_rows_per_block=batch_size).map_batches(
        worker,
        fn_constructor_args=arguments,
        batch_size=batch_size,
        batch_format="pyarrow",
        compute=pool,
        num_cpus=placement.cpus,
        num_gpus=placement.gpus,
        udf_modifying_row_count=False,
    )
