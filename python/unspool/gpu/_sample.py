"""Tokens from logits."""

import math
import numbers
import os
from typing import Any, Final

from ._arrays import Array, ArrayT, refusal
from ._call import Call, integer, two_outputs
from ._native import native

NOT_FINITE: Final = -1
"""In place of a token: the row held a NaN or +infinity, or nothing finite."""

# In the extension's order: the dtypes of an array, and the largest number.
_SETTINGS: dict[str, tuple[tuple[str, ...], float]] = {
    "temperature": (("float32",), math.inf),
    "top_k": (("int32",), 2**31 - 1),
    "top_p": (("float32",), 1.0),
    "min_p": (("float32",), 1.0),
    "seed": (("int64", "uint64"), 2**64 - 1),
    "offset": (("int64", "uint64"), 2**64 - 1),
}


def _number(name: str, value: Any) -> float:
    most = _SETTINGS[name][1]
    if isinstance(most, int):
        return integer(name, value, 0, most)
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number or an array, not {type(value).__name__}")
    if not 0 <= float(value) <= most:
        raise refusal(name, f"must be from 0 to {most:g}, not {value}")
    return float(value)


def _array_address(call: Call, name: str, shape: tuple[int, ...]) -> int:
    view = call.input(name, _SETTINGS[name][0])
    view.require_shape(shape)
    view.require_contiguous()
    return view.address


def sample(
    logits: ArrayT,
    *,
    temperature: float | Array = 1.0,
    top_k: int | Array = 0,
    top_p: float | Array = 1.0,
    min_p: float | Array = 0.0,
    seed: int | Array | None = None,
    offset: int | Array = 0,
    out: tuple[Array, Array] | None = None,
    stream: object = None,
) -> tuple[ArrayT, ArrayT]:
    """Draws a token from each row. Returns the int32 tokens, and their float32 log-probabilities in the plain logits.

    Temperature acts first, then top_k, top_p and min_p, whose defaults turn them off. Temperature 0 is greedy. A row
    that cannot be drawn from gives NOT_FINITE. There may be gaps between the rows, as in ``logits[:, -1]``.

    Each setting is a number, or an array with an entry for each row: float32, int32 for top_k, and 64-bit integers for
    seed and offset. The same seed and offset give the same draws, and None is a new seed for each call. With an array
    of seeds, a row's draw does not depend on its place in the batch.
    """
    if seed is None:
        seed = int.from_bytes(os.urandom(8), "little")
    given: dict[str, Any] = dict(zip(_SETTINGS, (temperature, top_k, top_p, min_p, seed, offset), strict=True))
    arrays = {name: value for name, value in given.items() if hasattr(value, "__dlpack__")}
    scalars = {name: _number(name, value) for name, value in given.items() if name not in arrays}
    call = Call({"logits": logits, **arrays, **two_outputs(out)}, stream)
    view = call.input("logits", ("float32", "float16", "bfloat16"))
    rows, vocabulary = view.rows()
    stride = view.row_stride()
    if rows > 65535 or not 1 <= vocabulary <= 2**30:
        raise refusal("logits", f"must have at most 65535 rows of 1 to 2**30 values, not {rows} of {vocabulary}")
    shape = view.shape[:-1]
    settings = [(0, scalars[name]) if name in scalars else (_array_address(call, name, shape), 0) for name in given]
    tokens, token_address = call.output("out[0]", shape, "int32")
    logprobs, logprob_address = call.output("out[1]", shape, "float32")
    if rows:
        addresses = (view.address, token_address, logprob_address)
        native.sample(call, view.dtype, *addresses, rows, vocabulary, stride, *settings)
    return tokens, logprobs
