"""One batch of bags in one table, as the kernels take it."""

import torch

from ..gpu._arrays import refusal
from ..gpu._call import Call
from ..gpu._native import native

TABLE_TYPES = {torch.float32: "float32", torch.float16: "float16", torch.bfloat16: "bfloat16"}


def address(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else int(tensor.data_ptr())


class Verdict:
    """What the GPU finds wrong with a batch, on its way to the host."""

    def __init__(self, faults: torch.Tensor, keys: torch.Tensor, offsets: torch.Tensor, rows: int) -> None:
        self._keys, self._offsets, self._rows = keys, offsets, rows
        self._faults = faults.to("cpu", non_blocking=True)
        self._arrived = torch.cuda.current_stream(faults.device).record_event()
        self._was_reported = False

    def report_if_new(self) -> None:
        """Never waits."""
        if not self._was_reported and self._arrived.query():
            self.report()

    def report(self) -> None:
        """Waits, and raises InputError for a fault."""
        self._was_reported = True
        self._arrived.synchronize()
        key, offset = self._faults.tolist()
        if key >= 0:
            raise refusal("input", f"has {int(self._keys[key])} at position {key}, but the table has {self._rows} rows")
        if offset >= 0:
            rule = f"must rise from 0 to the {len(self._keys)} keys"
            raise refusal("offsets", f"{rule}, but {int(self._offsets[offset])} is at position {offset}")


class Lookup:
    """Keys and offsets are contiguous and of one type, the offsets end with the number of keys, and weights are f32."""

    def __init__(
        self, table: torch.Tensor, keys: torch.Tensor, offsets: torch.Tensor, weights: torch.Tensor | None, mean: bool
    ) -> None:
        self._table, self._keys, self._offsets = table, keys, offsets
        self._call = Call({"weight": table, "input": keys, "offsets": offsets, "per_sample_weights": weights}, None)
        self._rows, self._width = table.shape
        self._count = len(offsets) - 1
        self._native_table = (address(table), TABLE_TYPES[table.dtype], self._rows, self._width)
        self._bags = (
            address(keys),
            len(keys),
            address(offsets),
            self._count,
            keys.element_size(),
            mean,
            address(weights),
        )
        self._faults = table.new_empty(2, dtype=torch.int64)

    def pool(self) -> tuple[torch.Tensor, Verdict]:
        pooled = self._table.new_empty((self._count, self._width), dtype=torch.float32)
        native.pool_bags(self._call, self._native_table, self._bags, address(pooled), address(self._faults))
        return pooled, Verdict(self._faults, self._keys, self._offsets, self._rows)

    def update(self, gradient: torch.Tensor, optimiser: tuple[int, float, int, float, int, int, float, float]) -> None:
        native.update_rows(
            self._call, self._native_table, self._bags, address(gradient), optimiser, address(self._faults)
        )

    def row_gradients(self, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The rows that have a key, in rising order, and their gradients."""
        most = min(len(self._keys), self._rows)
        rows, count = self._faults.new_empty(most), self._faults.new_empty(1)
        sums = gradient.new_empty((most, self._width))
        addresses = map(address, (gradient, rows, sums, count, self._faults))
        native.row_gradients(self._call, self._native_table, self._bags, *addresses)
        found = int(count)
        return rows[:found], sums[:found]
