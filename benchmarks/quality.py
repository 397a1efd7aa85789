"""Measure what quantisation costs: perplexity, and KL divergence from the published weights, over prose and code.

The baseline is transformers in fp32. unspool reports 20 alternatives at a position, so every engine's divergence is
taken over 21 outcomes: its own 20 likeliest tokens, and all the rest together. That is a lower bound. llama.cpp gives
whole distributions, and its exact divergence shows how close the bound is.
"""

import argparse
import importlib
import inspect
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import huggingface_hub
import torch
import transformers
from workload import json_from, markdown_table

ALTERNATIVES = 20
TOPICS = "execmodel exceptions import naming objects debugger formatstrings types comparisons function class with"
MODULES = "argparse textwrap heapq difflib shutil tarfile logging statistics ipaddress zipfile configparser pickle"

Passage = list[int]


@dataclass(frozen=True)
class Prediction:
    """An engine's log-probabilities for each token of a passage but the first."""

    actual: torch.Tensor
    top_ids: torch.Tensor
    top: torch.Tensor
    exact_divergence: torch.Tensor | None = None


@dataclass(frozen=True)
class Quality:
    perplexity: float
    # The perplexity's relative change from the baseline, and its standard error over the passages.
    change: float
    change_error: float
    divergence: float


def download(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    patterns = ["config.json", "tokenizer*.json", "vocab.json", "merges.txt", "model*.safetensors*"]
    return Path(huggingface_hub.snapshot_download(model, allow_patterns=patterns, ignore_patterns="*/*"))


def passages_of(folder: Path, count: int, length: int) -> dict[str, list[Passage]]:
    """Pieces of this Python's language reference and standard library, taken from each text in turn."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def cut(texts: list[str]) -> list[Passage]:
        encoded = [tokenizer(text, verbose=False).input_ids for text in texts]
        starts = range(0, max(map(len, encoded)), length)
        pieces = [ids[start : start + length] for start in starts for ids in encoded if start + length <= len(ids)]
        if len(pieces) < count:
            raise SystemExit(f"the texts hold only {len(pieces)} passages of {length} tokens")
        return pieces[:count]

    sources = [inspect.getsource(importlib.import_module(name)) for name in MODULES.split()]
    return {
        "prose": cut([" ".join(topics[name].split()) for name in TOPICS.split()]),
        # A module starts with its documentation.
        "code": cut([source[len(source) // 2 :] for source in sources]),
    }


def baseline_of(folder: Path, passages: list[Passage]) -> list[torch.Tensor]:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
    return [model(torch.tensor([passage])).logits[0, :-1].log_softmax(-1) for passage in passages]


def actual_of(logprobs: torch.Tensor, passage: Passage) -> torch.Tensor:
    return logprobs.gather(-1, torch.tensor(passage[1:])[:, None])[:, 0]


def unspool_predictions(unspool: Path, folder: Path, passages: list[Passage], flags: list[str]) -> list[Prediction]:
    command = [str(unspool), "generate", str(folder), "--input", "-", "--input-format", "jsonl", "--json", *flags]
    fields = {"max_tokens": 0, "echo": True, "logprobs": ALTERNATIVES}
    lines = "".join(json.dumps({"prompt": passage} | fields) + "\n" for passage in passages)
    done = subprocess.run(command, input=lines, stdout=subprocess.PIPE, text=True, check=True)

    def parse(choice: dict[str, Any]) -> Prediction:
        rows = choice["prompt_top_logprobs"][1:]
        ids, top = (torch.tensor([[entry[key] for entry in row] for row in rows]) for key in ("id", "logprob"))
        return Prediction(torch.tensor(choice["prompt_logprobs"][1:]), ids, top)

    return [parse(json.loads(line)["choices"][0]) for line in done.stdout.splitlines()]


def unspool_bytes(unspool: Path, folder: Path, flags: list[str]) -> int:
    shortest = ["--prompt-tokens", "1", "--max-tokens", "2", "--repeats", "1"]
    return int(json_from([str(unspool), "bench", str(folder), "--json", *shortest, *flags])["weight_bytes"])


def gguf_files(source: Path, folder: Path, scratch: Path) -> Iterator[tuple[str, Path]]:
    """Converts with llama.cpp's own script, and quantises with its defaults."""
    import llama_cpp

    # The script stumbles over the attention masks that GPT-2's published file holds.
    transformers.AutoModelForCausalLM.from_pretrained(folder).save_pretrained(scratch)
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(scratch)
    exact = scratch / "F32.gguf"
    converter = [sys.executable, str(source / "convert_hf_to_gguf.py"), str(scratch), "--outtype", "f32"]
    done = subprocess.run([*converter, "--outfile", str(exact)], capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    for name in ("Q8_0", "Q4_0"):
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{name}")
        path = scratch / f"{name}.gguf"
        if llama_cpp.llama_model_quantize(bytes(exact), bytes(path), options) != 0:
            raise SystemExit(f"llama.cpp could not make {name}")
        yield name, path


def gguf_bytes(path: Path) -> int:
    """The tensors alone, without the vocabulary."""
    import gguf

    return sum(int(tensor.n_bytes) for tensor in gguf.GGUFReader(path).tensors)


def llama_predictions(
    path: Path, passages: list[Passage], baseline: list[torch.Tensor], threads: int
) -> list[Prediction]:
    import llama_cpp

    model = llama_cpp.Llama(
        str(path), n_ctx=len(passages[0]), n_threads=threads, n_threads_batch=threads, logits_all=True, verbose=False
    )
    predictions = []
    for passage, truth in zip(passages, baseline, strict=True):
        model.reset()
        model.eval(passage)
        logprobs = torch.from_numpy(model.scores[: len(passage) - 1]).log_softmax(-1)
        top = logprobs.topk(ALTERNATIVES)
        exact = (truth.exp() * (truth - logprobs)).sum(-1)
        predictions.append(Prediction(actual_of(logprobs, passage), top.indices, top.values, exact))
    return predictions


def divergence(truth: torch.Tensor, prediction: Prediction) -> float:
    def outcomes(top: torch.Tensor) -> torch.Tensor:
        chances = top.double().exp()
        # Rounding to fp32 can leave nothing for the rest.
        return torch.cat([chances, (1 - chances.sum(-1, keepdim=True)).clamp(min=1e-6)], -1)

    p, q = outcomes(truth.gather(-1, prediction.top_ids)), outcomes(prediction.top)
    return float((torch.xlogy(p, p) - torch.xlogy(p, q)).sum(-1).mean())


def quality_of(passages: list[Passage], baseline: list[torch.Tensor], predictions: list[Prediction]) -> Quality:
    ours = torch.stack([prediction.actual.double().mean() for prediction in predictions])
    losses = torch.stack([actual_of(*pair).double().mean() for pair in zip(baseline, passages, strict=True)]) - ours
    divergences = [divergence(*pair) for pair in zip(baseline, predictions, strict=True)]
    ratio = math.exp(losses.mean())
    error = ratio * float(losses.std()) / math.sqrt(len(losses))
    return Quality(math.exp(-ours.mean()), ratio - 1, error, sum(divergences) / len(divergences))


def row_of(passages: list[Passage], baseline: list[torch.Tensor], predictions: list[Prediction]) -> list[str]:
    """The first half of the passages is prose, and the second code."""
    half = len(passages) // 2
    cells = []
    for part in (slice(half), slice(half, None)):
        quality = quality_of(passages[part], baseline[part], predictions[part])
        cells.append(f"{quality.perplexity:.2f} ({quality.change:+.2%} ± {100 * quality.change_error:.2f})")
        exact = [each.exact_divergence for each in predictions[part] if each.exact_divergence is not None]
        cells.append(f"{quality.divergence:.4f}" + (f" ({torch.cat(exact).mean():.4f})" if exact else ""))
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder or a hub name")
    parser.add_argument("--unspool", type=Path, default=Path("unspool"), help="the program")
    parser.add_argument("--llama-cpp", type=Path, help="llama.cpp's source; also needs llama-cpp-python and gguf")
    parser.add_argument("--device", default="cpu", help="for unspool; the others run on the CPU")
    parser.add_argument("--tier", default="auto")
    parser.add_argument("--quantize", nargs="*", default=["none", "int8", "int4"])
    parser.add_argument("--passages", type=int, default=12, help="of prose, and again of code")
    parser.add_argument("--tokens", type=int, default=256, help="in each passage")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    if min(arguments.passages, arguments.tokens) < 2:
        parser.error("--passages and --tokens must be at least 2")
    torch.set_num_threads(arguments.threads)
    transformers.logging.disable_progress_bar()

    folder = download(arguments.model)
    texts = passages_of(folder, arguments.passages, arguments.tokens)
    passages = texts["prose"] + texts["code"]
    baseline = baseline_of(folder, passages)
    rows = [["Weights", "MB", "Prose: perplexity", "KL", "Code: perplexity", "KL"]]
    for quantize in arguments.quantize:
        flags = ["--quantize", quantize, "--device", arguments.device, "--tier", arguments.tier]
        flags += ["--threads", str(arguments.threads)]
        predictions = unspool_predictions(arguments.unspool, folder, passages, flags)
        size = unspool_bytes(arguments.unspool, folder, flags)
        rows.append([f"unspool {quantize}", f"{size / 1e6:.1f}", *row_of(passages, baseline, predictions)])
    if arguments.llama_cpp:
        with tempfile.TemporaryDirectory() as scratch:
            for name, path in gguf_files(arguments.llama_cpp, folder, Path(scratch)):
                predictions = llama_predictions(path, passages, baseline, arguments.threads)
                size = gguf_bytes(path)
                rows.append([f"llama.cpp {name}", f"{size / 1e6:.1f}", *row_of(passages, baseline, predictions)])
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
