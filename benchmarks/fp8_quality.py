"""Measure what FP8 costs in quality without a GPU, by making the GPU's roundings inside transformers, in fp32.

The texts and the measures are those of quality.py. Weights get a power of two for each row, a product's inputs a scale
for each token, and keys and values no scale. It leaves out the 8-bit tensor cores' short sums, and the int8 of the
embedding and the output layer. Experts keep their floats.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from quality import ALTERNATIVES, Passage, Prediction, actual_of, baseline_of, download, passages_of, row_of
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.pytorch_utils import Conv1D
from workload import markdown_table

LARGEST = 448.0


def rounded(values: torch.Tensor) -> torch.Tensor:
    return values.clamp(-LARGEST, LARGEST).to(torch.float8_e4m3fn).float()


def scale_along(values: torch.Tensor, dimension: int) -> torch.Tensor:
    return values.abs().amax(dimension, keepdim=True).clamp(min=2.0**-100) / LARGEST


def products_of(model: Any) -> list[Any]:
    return [module for module in model.base_model.modules() if isinstance(module, torch.nn.Linear | Conv1D)]


def round_weights(model: Any) -> None:
    for module in products_of(model):
        scale = scale_along(module.weight, 0 if isinstance(module, Conv1D) else 1).log2().ceil().exp2()
        module.weight.copy_(rounded(module.weight / scale) * scale)


def round_inputs(model: Any) -> None:
    def hook(_: torch.nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        scale = scale_along(inputs[0], -1)
        return rounded(inputs[0] / scale) * scale

    for module in products_of(model):
        module.register_forward_pre_hook(hook)


def round_cache(model: Any) -> None:
    def attend(
        module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *rest: Any, **named: Any
    ) -> Any:
        return sdpa_attention_forward(module, query, rounded(key), rounded(value), *rest, **named)

    transformers.AttentionInterface.register("fp8_cache", attend)
    model.config._attn_implementation = "fp8_cache"


ROUNDINGS: dict[str, list[Callable[[Any], None]]] = {
    "Weights": [round_weights],
    "Weights and inputs": [round_weights, round_inputs],
    "KV cache": [round_cache],
}


def predictions_of(folder: Path, passages: list[Passage], roundings: list[Callable[[Any], None]]) -> list[Prediction]:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
    for rounding in roundings:
        rounding(model)

    def predict(passage: Passage) -> Prediction:
        logprobs = model(torch.tensor([passage])).logits[0, :-1].log_softmax(-1)
        top = logprobs.topk(ALTERNATIVES)
        return Prediction(actual_of(logprobs, passage), top.indices, top.values)

    return list(map(predict, passages))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder or a hub name")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    transformers.logging.disable_progress_bar()

    folder = download(arguments.model)
    texts = passages_of(folder, count=12, length=256)
    passages = texts["prose"] + texts["code"]
    baseline = baseline_of(folder, passages)
    rows = [["In FP8", "Prose: perplexity", "KL", "Code: perplexity", "KL"]]
    for name, roundings in ROUNDINGS.items():
        rows.append([name, *row_of(passages, baseline, predictions_of(folder, passages, roundings))])
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
