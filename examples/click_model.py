"""Trains a small DLRM-style model of clicks, and reports log loss and AUC on the last tenth of the rows.

FILE has Criteo's format, plain or gzipped: on each line a label of 0 or 1, 13 integers and 26 hexadecimal categories,
with tabs between them. Any but the label may be empty. Without FILE the clicks are synthetic.
"""

import argparse
import gzip
import sys
import time
from array import array
from pathlib import Path
from typing import NamedTuple

import torch

COUNTS = 13
CATEGORIES = 26
MISSING = -1


class Clicks(NamedTuple):
    labels: torch.Tensor
    counts: torch.Tensor
    categories: torch.Tensor

    def part(self, rows: slice) -> "Clicks":
        return Clicks(*(column[rows] for column in self))


def read_clicks(path: Path, most_rows: int) -> Clicks:
    labels, counts, categories = array("f"), array("f"), array("q")
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            fields = line.rstrip("\n").split("\t")
            try:
                if len(fields) != 1 + COUNTS + CATEGORIES:
                    raise ValueError(f"expected {1 + COUNTS + CATEGORIES} fields between tabs, not {len(fields)}")
                if fields[0] not in ("0", "1"):
                    raise ValueError(f"the label must be 0 or 1, not {fields[0]!r}")
                labels.append(int(fields[0]))
                # pandas writes a column of integers with gaps as "5.0".
                counts.extend(int(field.removesuffix(".0") or 0) for field in fields[1 : 1 + COUNTS])
                categories.extend(int(field, 16) % 2**63 if field else MISSING for field in fields[1 + COUNTS :])
            except (ValueError, OverflowError) as error:
                raise ValueError(f"line {number}: {error}") from None
            if len(labels) % 100_000 == 0:
                print(f"read {len(labels):,} rows", file=sys.stderr)
            if len(labels) == most_rows:
                break
    if not labels:
        raise ValueError("there are no rows")
    return Clicks(
        torch.frombuffer(labels, dtype=torch.float32),
        torch.frombuffer(counts, dtype=torch.float32).view(-1, COUNTS),
        torch.frombuffer(categories, dtype=torch.int64).view(-1, CATEGORIES),
    )


def synthetic_clicks(rows: int) -> Clicks:
    """The planted signal is an effect for each category, most of which are rare, and one for the first count."""
    values = 10_000
    categories = (values ** torch.rand(rows, CATEGORIES)).long() - 1
    present = torch.rand(rows, CATEGORIES) > 0.1
    effects = 0.3 * torch.randn(values, CATEGORIES).gather(0, categories) * present
    counts = (100 ** torch.rand(rows, COUNTS)).floor()
    labels = torch.bernoulli(torch.sigmoid(effects.sum(1) + 0.4 * counts[:, 0].log() - 2))
    return Clicks(labels, counts, categories.where(present, MISSING))


def layers(*widths: int) -> torch.nn.Module:
    stack = []
    for inputs, outputs in zip(widths, widths[1:], strict=False):
        stack += [torch.nn.Linear(inputs, outputs), torch.nn.ReLU()]
    return torch.nn.Sequential(*stack[:-1])


class ClickModel(torch.nn.Module):  # type: ignore[misc]
    """Each feature is a bag of one key or none, in its own range of one table."""

    def __init__(self, table: torch.nn.Module) -> None:
        super().__init__()
        self.table = table
        vectors, width = CATEGORIES + 1, table.embedding_dim
        self.bottom = layers(COUNTS, 64, width)
        self.top = layers(vectors * width + vectors * (vectors - 1) // 2, 128, 1)
        self.register_buffer("pairs", torch.ones(vectors, vectors).tril(-1).flatten().nonzero()[:, 0])

    def forward(self, clicks: Clicks) -> torch.Tensor:
        buckets = self.table.num_embeddings // CATEGORIES
        keys = clicks.categories % buckets + buckets * torch.arange(CATEGORIES, device=self.pairs.device)
        present = clicks.categories != MISSING
        offsets = torch.nn.functional.pad(present.flatten().cumsum(0), (1, 0))
        embedded = self.table(keys[present], offsets).view(len(keys), CATEGORIES, -1)
        vectors = torch.cat([self.bottom(clicks.counts.clamp(min=0).log1p())[:, None], embedded], 1)
        products = (vectors @ vectors.mT).flatten(1).index_select(1, self.pairs)
        return self.top(torch.cat([vectors.flatten(1), products], 1))[:, 0]


def area_under_curve(scores: torch.Tensor, labels: torch.Tensor) -> float:
    """The chance that a click scores above a row without one. A tie counts half."""
    misses = scores[labels == 0].sort().values
    clicks = scores[labels == 1]
    beaten = torch.searchsorted(misses, clicks) + torch.searchsorted(misses, clicks, right=True)
    return float(beaten.double().sum() / (2 * len(misses) * len(clicks)))


def build(arguments: argparse.Namespace) -> tuple[ClickModel, list[torch.optim.Optimizer]]:
    shape = (CATEGORIES * arguments.buckets, arguments.width)
    table: torch.nn.Module
    if arguments.layer == "unspool":
        from unspool.torch import AdaGrad, EmbeddingBag

        table = EmbeddingBag(*shape, mode="sum", include_last_offset=True, optimizer=AdaGrad(arguments.lr))
    else:
        table = torch.nn.EmbeddingBag(*shape, mode="sum", include_last_offset=True, sparse=True)
    torch.nn.init.normal_(table.weight, std=0.01)
    model = ClickModel(table).to(arguments.device)
    optimisers = [torch.optim.Adam([*model.bottom.parameters(), *model.top.parameters()])]
    if arguments.layer == "torch":
        torch.sparse.check_sparse_tensor_invariants.disable()
        optimisers.append(torch.optim.Adagrad(table.parameters(), arguments.lr))
    return model, optimisers


def train(model: ClickModel, optimisers: list[torch.optim.Optimizer], clicks: Clicks, batch: int) -> None:
    starts = range(0, len(clicks.labels), batch)
    began, losses = time.perf_counter(), []
    for step, first in enumerate(starts, 1):
        part = clicks.part(slice(first, first + batch))
        loss = torch.nn.functional.binary_cross_entropy_with_logits(model(part), part.labels)
        model.zero_grad()
        loss.backward()
        for optimiser in optimisers:
            optimiser.step()
        losses.append(loss.detach())
        if step % max(1, len(starts) // 10) == 0:
            mean, seconds = torch.stack(losses).mean(), time.perf_counter() - began
            print(f"step {step} of {len(starts)}: log loss {mean:.4f}, {seconds:.1f} s", file=sys.stderr)
            losses.clear()


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE")
    parser.add_argument("--layer", choices=["unspool", "torch"], default="unspool", help="whose embedding bag")
    parser.add_argument("--device", default="cuda", help="cpu needs --layer torch")
    parser.add_argument("--rows", type=positive, default=1_000_000, help="the most to read (%(default)s)")
    parser.add_argument("--buckets", type=positive, default=100_000, help="rows of the table for each feature")
    parser.add_argument("--width", type=positive, default=16)
    parser.add_argument("--batch", type=positive, default=2048)
    parser.add_argument("--lr", type=float, default=0.02, help="of the table's AdaGrad")
    arguments = parser.parse_args()
    on_gpu = arguments.device.startswith("cuda")
    if (on_gpu and not torch.cuda.is_available()) or (arguments.layer == "unspool" and not on_gpu):
        parser.error("this needs a GPU that PyTorch can use; without one, give --layer torch --device cpu")

    torch.manual_seed(0)
    try:
        clicks = read_clicks(arguments.file, arguments.rows) if arguments.file else synthetic_clicks(arguments.rows)
    except (OSError, EOFError, ValueError) as error:
        parser.error(f"{arguments.file}: {error}")
    print(f"{len(clicks.labels):,} rows of {arguments.file or 'synthetic clicks with a planted signal'}")
    clicks = Clicks(*(column.to(arguments.device) for column in clicks))
    split = len(clicks.labels) * 9 // 10
    held_out = clicks.part(slice(split, None))
    if len(held_out.labels.unique()) < 2:
        parser.error("the last tenth of the rows needs both labels: give more rows")

    model, optimisers = build(arguments)
    train(model, optimisers, clicks.part(slice(split)), arguments.batch)
    with torch.no_grad():
        starts = range(0, len(held_out.labels), arguments.batch)
        scores = torch.cat([model(held_out.part(slice(first, first + arguments.batch))) for first in starts])
    loss = torch.nn.functional.binary_cross_entropy_with_logits(scores, held_out.labels)
    print(f"{len(scores):,} held-out rows: log loss {loss:.4f}, AUC {area_under_curve(scores, held_out.labels):.4f}")


if __name__ == "__main__":
    main()
