"""Makes checkpoints with transformers, and asks it for the log-probabilities that unspool must match."""

from pathlib import Path
from typing import Any

import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def empty_model(settings: dict[str, Any]) -> Any:
    """A model whose weights are to be overwritten. `settings` is the content of a config.json."""
    return transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**settings))


def random_model(settings: dict[str, Any], seed: int) -> Any:
    """Weights large enough that attention, rotation, gains and biases all move the logits.

    With transformers' own initial weights, biases are 0, gains are 1 and attention is nearly uniform.
    """
    model = empty_model(settings)
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1:
            mean, deviation = (0.0 if name.endswith("bias") else 1.0), 0.25
        elif any(table in name for table in ("wte", "wpe", "embed_tokens", "lm_head")):
            mean, deviation = 0.0, 2 / parameter.shape[1] ** 0.5
        else:
            inputs = parameter.shape[0 if settings["model_type"] == "gpt2" else 1]
            mean, deviation = 0.0, 1.25 / inputs**0.5
        parameter.data.normal_(mean, deviation, generator=generator)
    return model


def load(folder: Path | str, dtype: str = "f32", device: str = "cpu") -> Any:
    """Loads in the given type. Casting a loaded model would also round its rotary frequencies."""
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=DTYPES[dtype]).to(device).eval()


def log_softmax(model: Any, tokens: list[int]) -> Any:
    """Row i holds the log-probabilities of what follows tokens[i]."""
    with torch.inference_mode():
        logits = model(torch.tensor([tokens], device=model.device), use_cache=False).logits[0]
        return logits.double().log_softmax(-1).cpu()


def greedy(model: Any, prompt: list[int], count: int) -> dict[str, Any]:
    """The fields of a choice under `echo`, `logprobs` and `ignore_eos`, and the narrowest lead that a token won by."""
    model.generation_config = transformers.GenerationConfig()
    tokens = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=count)[0].tolist()
    rows = log_softmax(model, tokens[:-1])
    logprobs = [round(float(row[token]), 7) for row, token in zip(rows, tokens[1:], strict=True)]
    best = rows[len(prompt) - 1 :].topk(2).values
    return {
        "prompt": prompt,
        "prompt_logprobs": [None, *logprobs[: len(prompt) - 1]],
        "token_ids": tokens[len(prompt) :],
        "logprobs": logprobs[len(prompt) - 1 :],
        "narrowest_lead": round(float((best[:, 0] - best[:, 1]).min()), 4),
    }
