"""Sorting and top-k along the last axis."""

from typing import TypeVar, cast

from ._arrays import ITEMSIZES, Array, ArrayT, View
from ._call import Call, integer, two_outputs
from ._native import native

ValuesT = TypeVar("ValuesT", bound=Array)

_KEYS = [name for name in ITEMSIZES if not name.startswith("complex")]


def _packed_keys(call: Call) -> tuple[View, int, int]:
    keys = call.input("keys", _KEYS)
    keys.require_contiguous()
    return keys, *keys.rows()


def sort(keys: ArrayT, *, descending: bool = False, out: Array | None = None, stream: object = None) -> ArrayT:
    """Sorts each row of a contiguous array of integers, floats or booleans.

    +0 equals -0, and a NaN lies beyond the infinity of its own sign. `out` may not overlap `keys`.
    """
    call = Call({"keys": keys, "out": out}, stream)
    view, rows, columns = _packed_keys(call)
    result, address = call.output("out", view.shape, view.dtype)
    if view.size:
        native.sort(call, view.dtype, view.address, address, rows, columns, bool(descending), 0, 1, 0, 0)
    return cast(ArrayT, result)


def sort_pairs(
    keys: ArrayT,
    values: ValuesT,
    *,
    descending: bool = False,
    out: tuple[Array, Array] | None = None,
    stream: object = None,
) -> tuple[ArrayT, ValuesT]:
    """Returns the keys as `sort` does, and `values`, of the same shape, moved with them. The sort is stable."""
    call = Call({"keys": keys, "values": values, **two_outputs(out)}, stream)
    view, rows, columns = _packed_keys(call)
    moved = call.input("values", ITEMSIZES)
    moved.require_shape(view.shape)
    moved.require_contiguous()
    sorted_keys, key_address = call.output("out[0]", view.shape, view.dtype)
    sorted_values, value_address = call.output("out[1]", view.shape, moved.dtype)
    if view.size:
        key_arrays = (view.dtype, view.address, key_address)
        value_arrays = (moved.itemsize, moved.alignment, moved.address, value_address)
        native.sort(call, *key_arrays, rows, columns, bool(descending), *value_arrays)
    return sorted_keys, sorted_values


def argsort(keys: ArrayT, *, descending: bool = False, out: Array | None = None, stream: object = None) -> ArrayT:
    """Returns the int64 columns that put each row in the order of `sort`. Equal keys keep their order."""
    call = Call({"keys": keys, "out": out}, stream)
    view, rows, columns = _packed_keys(call)
    indices, address = call.output("out", view.shape, "int64")
    if view.size:
        native.argsort(call, view.dtype, view.address, address, rows, columns, bool(descending))
    return cast(ArrayT, indices)


def top_k(
    values: ArrayT, k: int, *, largest: bool = True, out: tuple[Array, Array] | None = None, stream: object = None
) -> tuple[ArrayT, ArrayT]:
    """Returns the `k` largest or smallest values of each row, best first, and their int32 columns.

    Among equals the lower column comes first. There may be gaps between the rows, as in ``logits[:, -1]``.
    """
    call = Call({"values": values, **two_outputs(out)}, stream)
    view = call.input("values", _KEYS)
    rows, columns = view.rows()
    stride = view.row_stride()
    k = integer("k", k, 0, columns)
    shape = (*view.shape[:-1], k)
    best, best_address = call.output("out[0]", shape, view.dtype)
    indices, index_address = call.output("out[1]", shape, "int32")
    if rows and k:
        addresses = (view.address, best_address, index_address)
        native.top_k(call, view.dtype, *addresses, rows, columns, stride, k, bool(largest))
    return best, indices
