"""Times a whole training step of an embedding bag, beside PyTorch's sparse layer and optimisers. It needs 25 GB."""

import statistics
import time
from collections.abc import Callable

import torch

from unspool.torch import SGD, AdaGrad, EmbeddingBag, LazyAdam

ROWS, WIDTH, BAGS, KEYS_IN_BAG = 10_000_000, 128, 65_536, 26
BATCHES, ROUNDS = 10, 3
RULES: dict[str, tuple[Callable[[float], SGD | AdaGrad | LazyAdam], Callable[..., torch.optim.Optimizer]]] = {
    "SGD": (SGD, torch.optim.SGD),
    "AdaGrad": (AdaGrad, torch.optim.Adagrad),
    "Lazy Adam": (LazyAdam, torch.optim.SparseAdam),
}


def draw_keys(kind: str) -> torch.Tensor:
    chance = torch.rand(BAGS * KEYS_IN_BAG, dtype=torch.float64, device="cuda")
    if kind == "Zipf":
        return torch.randperm(ROWS, device="cuda")[(ROWS**chance).long() - 1]
    uniform = torch.randint(ROWS, chance.shape, device="cuda")
    return uniform if kind == "Uniform" else uniform.where(chance < 0.5, 12_345)


def step_ms(layer: torch.nn.Module, optimiser: torch.optim.Optimizer | None, batches: list[torch.Tensor]) -> float:
    """By the host's clock, so that it includes Python and autograd. The first round only warms up."""
    offsets = torch.arange(BAGS, device="cuda") * KEYS_IN_BAG
    gradient = torch.randn(BAGS, WIDTH, device="cuda")
    times = []
    for _ in range(1 + ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for keys in batches:
            layer(keys, offsets).backward(gradient)
            if optimiser:
                optimiser.step()
                optimiser.zero_grad()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1000 / len(batches))
    return statistics.median(times[1:])


def main() -> None:
    torch.manual_seed(0)
    torch.sparse.check_sparse_tensor_invariants.disable()
    kinds = {kind: [draw_keys(kind) for _ in range(BATCHES)] for kind in ("Uniform", "Zipf", "Half are one key")}
    print("| Update | Keys | unspool | PyTorch | Speed-up |\n" + "|---" * 5 + "|")
    for name, (rule, their_rule) in RULES.items():
        layer = EmbeddingBag(ROWS, WIDTH, mode="sum", optimizer=rule(1e-3), device="cuda")
        ours = {kind: step_ms(layer, None, batches) for kind, batches in kinds.items()}
        del layer
        peer = torch.nn.EmbeddingBag(ROWS, WIDTH, mode="sum", sparse=True, device="cuda")
        for kind, batches in kinds.items():
            theirs = step_ms(peer, their_rule(peer.parameters(), 1e-3), batches)
            print(
                f"| {name} | {kind} | {ours[kind]:.2f} ms | {theirs:.2f} ms | {theirs / ours[kind]:.2f}× |", flush=True
            )
        del peer


if __name__ == "__main__":
    main()
