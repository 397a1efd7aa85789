"""Matrix products."""

import math
import numbers
from dataclasses import replace
from itertools import zip_longest
from typing import Any, cast

from ._arrays import Array, ArrayT, View, common_stride, one_of, refusal
from ._call import Call, integer
from ._native import native

# The first is the default.
_RESULTS = {
    "float16": ("float16", "float32"),
    "bfloat16": ("bfloat16", "float32"),
    "int8": ("int32", "float32"),
    **{name: (name,) for name in ("float32", "float64", "complex64", "complex128")},
}


def _result_dtype(dtype: str, asked: Any) -> str:
    if asked is None:
        return _RESULTS[dtype][0]
    name = str(getattr(asked, "__name__", asked)).removeprefix("torch.")
    if name not in _RESULTS[dtype]:
        raise TypeError(f"out_dtype must be {one_of(_RESULTS[dtype])} for {dtype}, not {name}")
    return name


def _factor(name: str, value: Any, dtype: str) -> complex:
    if dtype == "int32":
        return complex(integer(name, value, -(2**31), 2**31 - 1))
    if not isinstance(value, numbers.Complex if dtype.startswith("complex") else numbers.Real):
        raise TypeError(f"{name} must be a number that {dtype} can hold, not {type(value).__name__}")
    return complex(value)


def _batch_shape(a: View, b: View) -> tuple[int, ...]:
    pairs = list(zip_longest(reversed(a.shape[:-2]), reversed(b.shape[:-2]), fillvalue=1))
    if any(x != y and 1 not in (x, y) for x, y in pairs):
        raise refusal("b", f"has batches {b.shape[:-2]}, which do not broadcast with a's {a.shape[:-2]}")
    return tuple(y if x == 1 else x for x, y in reversed(pairs))


def _operand(view: View, batches: tuple[int, ...]) -> tuple[int, int, bool, int]:
    """The address, the stride between lines, whether the lines are columns, and the stride between batches."""
    rows, columns = view.shape[-2:]
    if not view.size:
        return view.address, columns, False, 0
    own = [stride if length > 1 else 0 for length, stride in zip(view.shape[:-2], view.strides[:-2], strict=True)]
    batch_stride = common_stride(batches, [0] * (len(batches) - len(own)) + own)
    if batch_stride is None or batch_stride < 0:
        raise view.wrong_layout(f"have one matrix for all batches {batches}, or one for each at even steps")
    down, across = view.strides[-2:]
    if (columns == 1 or across == 1) and (rows == 1 or down >= columns):
        return view.address, down if rows > 1 else columns, False, batch_stride
    if (rows == 1 or down == 1) and (columns == 1 or across >= rows):
        return view.address, across if columns > 1 else rows, True, batch_stride
    raise view.wrong_layout("have contiguous rows or contiguous columns")


def matmul(
    a: ArrayT,
    b: Array,
    *,
    alpha: complex = 1,
    beta: complex = 0,
    out_dtype: object = None,
    out: Array | None = None,
    stream: object = None,
) -> ArrayT:
    """Returns ``alpha * (a @ b) + beta * out``, with the shapes of NumPy's matmul.

    `a` and `b` have one dtype, and may be transposed or sliced. The result has that dtype too, or int32 for int8.
    float16, bfloat16 and int8 also allow ``out_dtype="float32"``. 16-bit floats are summed in float32, and float32 is
    never rounded to TF32.
    """
    call = Call({"a": a, "b": b, "out": out}, stream)
    left = call.input("a", _RESULTS)
    right = call.input("b", (left.dtype,))
    dtype = _result_dtype(left.dtype, out_dtype)
    factors = _factor("alpha", alpha, dtype), _factor("beta", beta, dtype)
    if beta != 0 and out is None:
        raise refusal("beta", "scales out, so out is required")

    k = left.rows()[1]
    right.rows()
    if right.shape[-2:][0] != k:
        raise refusal("b", f"must have {k} rows for a of shape {left.shape}, but has shape {right.shape}")
    matrix = left.shape[-2:-1] + right.shape[1:][-1:]
    if len(left.shape) == 1:
        left = replace(left, shape=(1, k), strides=(0, *left.strides))
    if len(right.shape) == 1:
        right = replace(right, shape=(k, 1), strides=(*right.strides, 0))
    batches = _batch_shape(left, right)
    count, m, n = math.prod(batches), left.shape[-2], right.shape[-1]
    if not count * m * n:
        return cast(ArrayT, call.output("out", batches + matrix, dtype)[0])

    (address, leading, by_columns, batch_stride), second = _operand(left, batches), _operand(right, batches)
    if not by_columns and batch_stride == m * leading and second[3] == 0:
        count, m, batch_stride = 1, count * m, 0  # a linear layer: one tall product fills its tiles better
    result, out_address = call.output("out", batches + matrix, dtype)
    first = (address, leading, by_columns, batch_stride)
    native.matmul(call, left.dtype, dtype, first, second, out_address, count, m, n, k, *factors)
    return cast(ArrayT, result)
