"""Writes tests/data/prediction_layers: tiny checkpoints with a random `mtp` module, and what transformers' MtpLayer
makes of it in fp32.

Usage: python tests/transformers/make_prediction_layers.py

expected.json holds:
  tokens    A sequence.
  logprobs  For each token from the third on, the log-probability that the layer gives it.
  drafts    For each length from FIRST_DRAFT on, the greedy draft that follows so many of the tokens.
"""

import itertools
import json
import random
import shutil
from pathlib import Path
from typing import Any

import reference_models
import torch
from safetensors.torch import load_file, save_file
from transformers.modeling_layers import MtpLayer

DATA = Path(__file__).resolve().parents[1] / "data"
MODELS = ("qwen3_5", "qwen3_5_moe", "qwen3_next")
TOKENS = 40
FIRST_DRAFT = 30
DRAFT_TOKENS = 3
NARROWEST_LEAD = 0.01
# The model's own layer of full attention.
FULL_LAYER = 1
STORED_NAMES = {
    "enorm": "pre_fc_norm_embedding",
    "hnorm": "pre_fc_norm_hidden",
    "eh_proj": "fc",
    "mtp_block": "layers.0",
    "post_norm": "norm",
}


def random_layer(decoder: Any, seed: int) -> Any:
    layer = MtpLayer(decoder.config, type(decoder.layers[FULL_LAYER]), type(decoder.norm), FULL_LAYER)
    generator = torch.Generator().manual_seed(seed)
    for parameter in layer.parameters():
        deviation = 0.25 if parameter.dim() == 1 else 1.25 / parameter.shape[-1] ** 0.5
        parameter.data = torch.normal(0.0, deviation, parameter.shape, generator=generator).bfloat16().float()
    return layer.eval()


def run_layer(decoder: Any, layer: Any, tokens: list[int], states: Any) -> Any:
    """Each token comes with the hidden state before it."""
    embedded = decoder.embed_tokens(torch.tensor([tokens]))
    positions = torch.arange(1, len(tokens) + 1)[None]
    mask = torch.full((len(tokens), len(tokens)), -torch.inf).triu(1)[None, None]
    return layer(embedded, states[None], decoder.rotary_emb(embedded, positions), mask, positions, None)[0]


def expectations(model: Any, layer: Any, tokens: list[int]) -> dict[str, Any] | None:
    """None where rounding could change a draft."""
    decoder = model.get_decoder()
    states = decoder(input_ids=torch.tensor([tokens]), use_cache=False).last_hidden_state[0]
    rows = model.lm_head(run_layer(decoder, layer, tokens[1:], states[:-1])).log_softmax(-1)
    drafts = []
    for length in range(FIRST_DRAFT, TOKENS + 1):
        read, before = tokens[1:length], states[: length - 1]
        for _ in range(DRAFT_TOKENS):
            state = run_layer(decoder, layer, read, before)[-1:]
            best = model.lm_head(state)[0].topk(2)
            if best.values[0] - best.values[1] < NARROWEST_LEAD:
                return None
            read, before = [*read, int(best.indices[0])], torch.cat([before, state])
        drafts.append(read[-DRAFT_TOKENS:])
    logprobs = [round(float(row[token]), 6) for row, token in zip(rows[:-1], tokens[2:], strict=True)]
    return {"tokens": tokens, "logprobs": logprobs, "drafts": drafts}


def write(name: str) -> None:
    source, folder = DATA / "tiny" / name, DATA / "prediction_layers" / name
    model = reference_models.load(source)
    for seed in itertools.count():
        layer = random_layer(model.get_decoder(), seed)
        if expected := expectations(model, layer, random.Random(seed).choices(range(1, 60), k=TOKENS)):
            break
    tensors = {key: tensor for key, tensor in load_file(source / "model.safetensors").items() if "mtp" not in key}
    for key, tensor in layer.state_dict().items():
        module, rest = key.split(".", 1)
        tensors[f"mtp.{STORED_NAMES[module]}.{rest}"] = tensor.bfloat16()
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(source / "config.json", folder)
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with torch.no_grad():
        for each in MODELS:
            write(each)
