"""The module, its optimisers, and its place in autograd."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal
from weakref import WeakKeyDictionary

import torch

from ..gpu._arrays import refusal
from ._lookup import TABLE_TYPES, Lookup, Verdict, address


@dataclass
class SGD:
    """As `torch.optim.SGD` without momentum. `lr` may change between steps, in all three optimisers."""

    lr: float = 1e-3


@dataclass
class AdaGrad:
    """As `torch.optim.Adagrad` without decay."""

    lr: float = 1e-2
    eps: float = 1e-10


@dataclass
class LazyAdam:
    """As `torch.optim.SparseAdam`: a row's moments change only in a step that has its key."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8


# In the order of gpu::Optimiser::Rule, with the names that PyTorch gives the squares and the means.
_STATES: dict[type, tuple[str, ...]] = {SGD: (), AdaGrad: ("sum",), LazyAdam: ("exp_avg_sq", "exp_avg")}

# Of each module's last call. They are kept apart, since a module must be able to pickle.
_verdicts: "WeakKeyDictionary[EmbeddingBag, Verdict]" = WeakKeyDictionary()


class _Pool(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any,
        table: torch.Tensor,
        weights: torch.Tensor | None,
        keys: torch.Tensor,
        offsets: torch.Tensor,
        module: "EmbeddingBag",
    ) -> torch.Tensor:
        # A hook may turn a saved tensor into a copy, and the update must reach the table itself.
        ctx.save_for_backward(table if ctx.needs_input_grad[1] else None, weights, keys, offsets)
        ctx.table, ctx.module, ctx.mean = table, module, module.mode == "mean"
        pooled, ctx.verdict = Lookup(table, keys, offsets, weights, ctx.mean).pool()
        _verdicts[module] = ctx.verdict
        return pooled.to(table.dtype)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        table, weights, keys, offsets = ctx.saved_tensors
        gradient = gradient.float().contiguous()
        of_table = of_weights = None
        if ctx.needs_input_grad[1]:
            ctx.verdict.report()
            lengths = offsets.diff()
            of_bags = gradient / lengths.clamp(min=1)[:, None] if ctx.mean else gradient
            of_weights = (table[keys] * of_bags.repeat_interleave(lengths, 0, output_size=len(keys))).sum(1)
        if ctx.needs_input_grad[0]:
            of_table = ctx.module._use_gradient(
                Lookup(ctx.table, keys, offsets, weights, ctx.mean), gradient, ctx.verdict
            )
        return of_table, of_weights, None, None, None


class EmbeddingBag(torch.nn.Module):  # type: ignore[misc]
    """Stands in for `torch.nn.EmbeddingBag` on a GPU, and gives the same bits on every run.

    Without `optimizer`, backward gives `weight` a gradient, which is sparse if `sparse` is set. With one, backward
    itself updates the rows that the batch has, `weight.grad` stays None, and `state_dict` holds the optimiser's state.

    Raises:
        unspool.InputError: For a key outside the table, or offsets that do not rise from 0. Nothing is changed.
            While training the call gives NaN without waiting for the GPU, and backward raises.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: Literal["sum", "mean"] = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        optimizer: SGD | AdaGrad | LazyAdam | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if mode not in ("sum", "mean"):
            raise refusal("mode", f"must be 'sum' or 'mean', not {mode!r}")
        if optimizer is not None and type(optimizer) not in _STATES:
            raise TypeError(f"optimizer must be unspool.torch's SGD, AdaGrad or LazyAdam, not {type(optimizer)}")
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.mode, self.sparse, self.include_last_offset = mode, sparse, include_last_offset
        self.optimizer = optimizer
        self.weight = torch.nn.Parameter(torch.empty(num_embeddings, embedding_dim, device=device, dtype=dtype))
        self.reset_parameters()
        for name in _STATES.get(type(optimizer), ()):
            self.register_buffer(name, torch.zeros_like(self.weight, dtype=torch.float32))
        if isinstance(optimizer, LazyAdam):
            self.register_buffer("step", torch.zeros((), dtype=torch.int64, device="cpu"))

    def reset_parameters(self) -> None:
        torch.nn.init.normal_(self.weight)
        for state in self.buffers():
            state.zero_()

    def forward(
        self, input: torch.Tensor, offsets: torch.Tensor | None = None, per_sample_weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Pools each row of a 2-D `input`, or the bags of a 1-D one that start at `offsets`."""
        if earlier := _verdicts.pop(self, None):
            earlier.report_if_new()
        if self.weight.dtype not in TABLE_TYPES:
            raise TypeError(f"weight must have dtype float32, float16 or bfloat16, not {self.weight.dtype}")
        if not self.weight.is_contiguous() or self.weight.dim() != 2:
            raise refusal("weight", "must be a contiguous matrix")
        if input.is_nested:
            raise refusal("input", "must not be nested: pass its values() and offsets()")
        for name, indices in (("input", input), ("offsets", offsets)):
            if indices is not None and indices.dtype not in (torch.int32, torch.int64):
                raise TypeError(f"{name} must have dtype int32 or int64, not {indices.dtype}")
        if per_sample_weights is not None:
            if per_sample_weights.shape != input.shape:
                raise refusal("per_sample_weights", f"must have the shape of input, {tuple(input.shape)}")
            per_sample_weights = per_sample_weights.float().contiguous().view(-1)
        offsets = self._whole_offsets(input, offsets)
        index_type = torch.promote_types(input.dtype, offsets.dtype)
        keys = input.to(index_type).contiguous().view(-1)
        pooled = _Pool.apply(self.weight, per_sample_weights, keys, offsets.to(index_type).contiguous(), self)
        if not (self.training and pooled.requires_grad):
            _verdicts.pop(self).report()
        return pooled

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, mode={self.mode!r}, optimizer={self.optimizer}"

    def _whole_offsets(self, keys: torch.Tensor, offsets: torch.Tensor | None) -> torch.Tensor:
        if keys.dim() == 2 and offsets is None:
            return torch.arange(len(keys) + 1, dtype=keys.dtype, device=keys.device) * keys.shape[1]
        if keys.dim() != 1 or offsets is None or offsets.dim() != 1:
            raise refusal("input", "must be 2-D without offsets, or 1-D with 1-D offsets")
        if self.include_last_offset and len(offsets) > 0:
            return offsets
        return torch.nn.functional.pad(offsets, (0, 1), value=len(keys))

    def _use_gradient(self, lookup: Lookup, gradient: torch.Tensor, verdict: Verdict) -> torch.Tensor | None:
        if self.optimizer is None:
            verdict.report()
            rows, sums = lookup.row_gradients(gradient)
            sums = sums.to(self.weight.dtype)
            if not self.sparse:
                return torch.zeros_like(self.weight).index_copy_(0, rows, sums)
            return torch.sparse_coo_tensor(
                rows[None], sums, self.weight.shape, is_coalesced=True, check_invariants=False
            )
        rule = self.optimizer
        squares, means, *_ = [*map(self._state_address, _STATES[type(rule)]), 0, 0]
        step, betas = (int(self.step) + 1, rule.betas) if isinstance(rule, LazyAdam) else (1, (0.0, 0.0))
        eps = 0.0 if isinstance(rule, SGD) else rule.eps
        lookup.update(gradient, (list(_STATES).index(type(rule)), rule.lr, squares, eps, means, step, *betas))
        # Only now, so that the GPU has work meanwhile. After a fault the update does nothing.
        verdict.report()
        # Autograd then refuses a gradient that needs the old values.
        torch.autograd.graph.increment_version(self.weight)
        if isinstance(rule, LazyAdam):
            self.step.fill_(step)
        return None

    def _state_address(self, name: str) -> int:
        state = self._buffers.get(name)
        wanted = (self.weight.shape, self.weight.device, torch.float32, True)
        if state is None or (state.shape, state.device, state.dtype, state.is_contiguous()) != wanted:
            raise refusal(
                "optimizer", f"needs the buffer {name!r}: contiguous float32, like weight in shape and device"
            )
        return address(state)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """The state follows the table to its device, but stays in fp32. The count of steps stays on the host."""
        states = dict(self._buffers)
        self._buffers.clear()
        try:
            super()._apply(fn, recurse)
        finally:
            self._buffers.update(states)
        for name in states.keys() - {"step"}:
            state, device = states[name], self.weight.device
            self._buffers[name] = torch.zeros_like(state, device=device) if state.is_meta else state.to(device)
        return self
