"""Writes tests/data/tiny: small random checkpoints, each with transformers' fp32 greedy result in expected.json.

Usage: python tests/transformers/make_tiny_checkpoints.py [NAME...]

expected.json holds:
  source           Only with an encoder: its input, which is a request's prompt.
  prompt           The tokens that the decoder starts from. With an encoder, the start token alone.
  prompt_logprobs  The log-probability of each of these, and null for the first.
  token_ids        The greedy tokens that follow, with no rule applied. None is the end token.
  logprobs         The log-probability of each of these.
  narrowest_lead   The least by which a greedy token's log-probability beat the next best.
"""

import copy
import functools
import itertools
import json
import random
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import reference_models
import tiny_recipes
import tiny_recipes_mixed
from safetensors.torch import load_file, save_file
from tiny_recipes import END_TOKEN, TOKENIZER_SIZE, Recipe, Tensors
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

ROOT = Path(__file__).resolve().parents[2]
PROMPT_TOKENS = 37
GENERATED_TOKENS = 16
# A result counts only if each greedy token leads by this much, so that no fp32 rounding can change it.
NARROWEST_LEAD = 0.02

RECIPES = tiny_recipes.RECIPES | tiny_recipes_mixed.RECIPES


def write_json(path: Path, content: dict[str, Any]) -> None:
    members = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    path.write_text("{\n" + ",\n".join(members) + "\n}\n")


def write_tokenizer(folder: Path, settings: dict[str, Any]) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=TOKENIZER_SIZE,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([" ".join((ROOT / "LICENSE").read_text().split())], trainer)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    if settings["model_type"] == "bart":
        # BART's own class would put <s> and </s> around a text, and this vocabulary has neither.
        write_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"})
    keys = ("bos_token_id", "eos_token_id", "decoder_start_token_id")
    write_json(folder / "generation_config.json", {key: settings[key] for key in keys if key in settings})


def edit_weights(folder: Path, edit: Callable[[Tensors], Tensors]) -> None:
    weights = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(weights).items()}
    save_file(edit(tensors), weights, metadata={"format": "pt"})


def write_checkpoint(folder: Path, recipe: Recipe, seed: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    dtype = reference_models.DTYPES[recipe.dtype]
    # A recipe's edit quantises the weights.
    settings = {key: value for key, value in recipe.settings.items() if key != "quantization_config"}
    model = reference_models.random_model(copy.deepcopy(settings), seed).to(dtype)
    model.save_pretrained(folder, max_shard_size=recipe.shard_size, save_original_format=not recipe.module_layout)
    (folder / "generation_config.json").unlink()
    if recipe.old_config:
        write_json(folder / "config.json", recipe.settings | {"torch_dtype": str(dtype).removeprefix("torch.")})
    if recipe.edit:
        edit_weights(folder, recipe.edit)
    if recipe.tokenizer:
        write_tokenizer(folder, recipe.settings)


def enlarge_residuals(folder: Path, prompt: list[int], peak: float) -> None:
    """Scales all that T5 adds to its residual stream, which its norms undo, until both halves reach the peak."""
    model = reference_models.load(folder)
    peaks = {"encoder": 0.0, "decoder": 0.0}

    def record(stack: str, _module: Any, _inputs: Any, output: Any) -> None:
        peaks[stack] = max(peaks[stack], float(output.abs().max()))

    for name, module in model.named_modules():
        if name.endswith("DenseReluDense"):
            module.register_forward_hook(functools.partial(record, name.split(".")[0]))
    reference_models.greedy(model, prompt, GENERATED_TOKENS)
    factor = peak / min(peaks.values())
    addends = ("shared.weight", ".o.weight", ".wo.weight")
    edit_weights(folder, lambda tensors: {n: t * factor if n.endswith(addends) else t for n, t in tensors.items()})


def is_usable(result: dict[str, Any]) -> bool:
    tokens = result["token_ids"]
    varied = len(set(tokens)) >= GENERATED_TOKENS // 3
    return varied and result["narrowest_lead"] >= NARROWEST_LEAD and all(END_TOKEN < t < TOKENIZER_SIZE for t in tokens)


def main() -> None:
    for name in sys.argv[1:] or RECIPES:
        recipe = RECIPES[name]
        folder = ROOT / "tests/data/tiny" / name
        for seed in itertools.count():
            write_checkpoint(folder, recipe, seed)
            ids = range(1, min(recipe.settings.get("text_config", recipe.settings)["vocab_size"], TOKENIZER_SIZE))
            prompt = random.Random(seed).choices(ids, k=PROMPT_TOKENS)
            if recipe.peak:
                enlarge_residuals(folder, prompt, recipe.peak)
            result = reference_models.greedy(reference_models.load(folder), prompt, GENERATED_TOKENS)
            if is_usable(result):
                break
        write_json(folder / "expected.json", result)
        print(f"{name}: seed {seed}, {sum(file.stat().st_size for file in folder.iterdir())} bytes")


if __name__ == "__main__":
    main()
