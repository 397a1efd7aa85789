"""Running sums, minima and maxima."""

from typing import Literal, cast

from ._arrays import Array, ArrayT, refusal
from ._call import Call
from ._native import native

_DTYPES = ("uint8", "int32", "uint32", "int64", "uint64", "float32", "float64")


def scan(
    items: ArrayT,
    op: Literal["sum", "min", "max"] = "sum",
    *,
    exclusive: bool = False,
    out: Array | None = None,
    stream: object = None,
) -> ArrayT:
    """Returns the running sum, minimum or maximum along the last axis of a contiguous array, in its own dtype.

    An exclusive scan leaves out each item itself, and starts from the identity of `op`. "min" and "max" pass over
    NaNs. Floats have the same bits on every run. `out` may be `items`.
    """
    if op not in ("sum", "min", "max"):
        raise refusal("op", f"must be 'sum', 'min' or 'max', not {op!r}")
    call = Call({"items": items, "out": out}, stream)
    view = call.input("items", _DTYPES)
    view.require_contiguous()
    rows, columns = view.rows()
    result, address = call.output("out", view.shape, view.dtype, may_be=view)
    if view.size:
        native.scan(call, view.dtype, view.address, address, rows, columns, op, bool(exclusive))
    return cast(ArrayT, result)
