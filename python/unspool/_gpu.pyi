"""The native half of unspool.gpu. It trusts the addresses and sizes that it is given."""

from typing import Protocol

class _Call(Protocol):
    device: int
    stream: int
    def scratch(self, size: int, /) -> int | None: ...

class Tensor:
    def describe(self) -> tuple[int, tuple[int, ...], tuple[int, ...], tuple[int, int, int], tuple[int, int], bool]:
        """The first item's address, shape, strides, (code, bits, lanes), (device type, index), and writability."""

def consume(capsule: object, /) -> Tensor: ...
def sort(
    call: _Call,
    dtype: str,
    keys: int,
    sorted_keys: int,
    rows: int,
    columns: int,
    descending: bool,
    value_size: int,
    value_alignment: int,
    values: int,
    sorted_values: int,
    /,
) -> None: ...
def argsort(call: _Call, dtype: str, keys: int, indices: int, rows: int, columns: int, descending: bool, /) -> None: ...
def top_k(
    call: _Call,
    dtype: str,
    values: int,
    top_values: int,
    top_indices: int,
    rows: int,
    columns: int,
    row_stride: int,
    k: int,
    largest: bool,
    /,
) -> None: ...
def scan(
    call: _Call, dtype: str, items: int, out: int, rows: int, columns: int, op: str, exclusive: bool, /
) -> None: ...
def sample(
    call: _Call,
    dtype: str,
    logits: int,
    tokens: int,
    logprobs: int,
    rows: int,
    vocabulary: int,
    row_stride: int,
    /,
    *settings: tuple[int, float],
) -> None: ...
def matmul(
    call: _Call,
    dtype: str,
    out_dtype: str,
    a: tuple[int, int, bool, int],
    b: tuple[int, int, bool, int],
    out: int,
    batches: int,
    m: int,
    n: int,
    k: int,
    alpha: complex,
    beta: complex,
    /,
) -> None: ...

# Address, dtype, rows and width.
_Table = tuple[int, str, int, int]
# Keys and their number, offsets and the number of bags, bytes of an index, whether to take the mean, and weights.
_Bags = tuple[int, int, int, int, int, bool, int]
# Rule, learning rate, squares, epsilon, means, step and the two betas.
_Optimiser = tuple[int, float, int, float, int, int, float, float]

def pool_bags(call: _Call, table: _Table, bags: _Bags, pooled: int, faults: int, /) -> None: ...
def update_rows(
    call: _Call, table: _Table, bags: _Bags, gradient: int, optimiser: _Optimiser, faults: int, /
) -> None: ...
def row_gradients(
    call: _Call, table: _Table, bags: _Bags, gradient: int, rows: int, sums: int, count: int, faults: int, /
) -> None: ...
