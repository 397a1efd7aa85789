"""Makes checkpoints with transformers, and asks it for the log-probabilities that unspool must match."""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
# Its threads spin while they wait for each other, which is many times slower where other tests share the cores.
torch.set_num_threads(1)

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def auto_class(config: Any) -> Any:
    if hasattr(config, "text_config"):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM


def empty_model(settings: dict[str, Any]) -> Any:
    """A model whose weights are to be overwritten. `settings` is the content of a config.json."""
    config = transformers.AutoConfig.for_model(**settings)
    return auto_class(config).from_config(config)


def offset_t5_scales(model: Any) -> None:
    """T5 leaves its scores unscaled and may scale its output down. Its weights make up for both."""
    for name, parameter in model.named_parameters():
        if name.endswith(".q.weight"):
            parameter.data /= model.config.d_kv**0.5
    if model.config.scale_decoder_outputs:
        model.decoder.final_layer_norm.weight.data *= model.config.d_model**0.5


def offset_newer_scales(model: Any, generator: Any) -> None:
    """Moves the buffers that are trained off their initial values, and makes up for factors that a family has."""
    config = model.config.get_text_config()
    family = config.model_type
    offset_norms = family.startswith(("gemma3", "qwen3_5", "qwen3_next"))
    for name, tensor in model.state_dict().items():
        if name.endswith("e_score_correction_bias"):
            tensor.normal_(0.0, 0.15, generator=generator)
        elif name.endswith("layer_scalar"):
            tensor.uniform_(0.6, 1.4, generator=generator)
        elif name.endswith("A_log"):
            tensor.uniform_(-4.5, 0.0, generator=generator)
        elif name.endswith("router.scale"):
            tensor *= config.hidden_size**0.5
        elif family == "gemma4_text" and name.endswith("q_norm.weight"):
            tensor /= tensor.numel() ** 0.5
        elif name.endswith("norm.weight"):
            if family.startswith(("gemma", "granite")) and name.endswith("model.norm.weight"):
                # A large tied embedding would otherwise make each token follow itself.
                tensor[::2] *= -1
            if offset_norms and "linear_attn" not in name:
                tensor -= 1


def random_model(settings: dict[str, Any], seed: int) -> Any:
    """Weights large enough that attention, rotation, gains and biases all move the logits.

    With transformers' own initial weights, biases are 0, gains are 1 and attention is nearly uniform.
    """
    model = empty_model(settings)
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        if parameter.dim() == 1 or name.endswith("_bias"):
            mean, deviation = (0.0 if name.endswith("bias") else 1.0), 0.25
        elif any(table in name for table in ("wte", "wpe", "embed_", "shared.", "lm_head")):
            mean, deviation = 0.0, 2 / parameter.shape[1] ** 0.5
        else:
            transposed = settings["model_type"] == "gpt2" or (settings["model_type"] == "gpt_oss" and "experts" in name)
            inputs = parameter.shape[-2 if transposed else -1]
            mean, deviation = 0.0, 1.25 / inputs**0.5
        parameter.data.normal_(mean, deviation, generator=generator)
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias.normal_(0.0, 0.25, generator=generator)
    if settings["model_type"] == "t5":
        offset_t5_scales(model)
    offset_newer_scales(model, generator)
    return model


def load_mxfp4(folder: Path, config: Any, dtype: Any) -> Any:
    """With transformers' own unpacking. Its loader would need more packages, and computes the experts in bf16."""
    tensors = load_file(folder / "model.safetensors")
    for name in [name.removesuffix("_blocks") for name in tensors if name.endswith("_blocks")]:
        tensors[name] = convert_moe_packed_tensors(tensors.pop(f"{name}_blocks"), tensors.pop(f"{name}_scales"))
    del config.quantization_config
    model = auto_class(config).from_config(config, dtype=dtype, experts_implementation="eager")
    model.load_state_dict(tensors)
    return model


def load(folder: Path | str, dtype: str = "f32", device: str = "cpu") -> Any:
    """Loads in the given type. Casting a loaded model would also round its rotary frequencies."""
    config = transformers.AutoConfig.from_pretrained(folder)
    if hasattr(config, "quantization_config"):
        return load_mxfp4(Path(folder), config, DTYPES[dtype]).to(device).eval()
    # The faster kernels for experts take no odd sizes.
    options = {"dtype": DTYPES[dtype], "experts_implementation": "eager", "output_loading_info": True}
    model, report = auto_class(config).from_pretrained(folder, **options)
    assert not report["missing_keys"], f"transformers made up {report['missing_keys']}"
    return model.to(device).eval()


def log_softmax(model: Any, tokens: list[int], source: list[int] | None = None) -> Any:
    """Row i holds the log-probabilities of what follows tokens[i]. `source` is an encoder's input."""
    inputs = {"input_ids": source, "decoder_input_ids": tokens} if source else {"input_ids": tokens}
    batch = {name: torch.tensor([ids], device=model.device) for name, ids in inputs.items()}
    with torch.inference_mode():
        logits = model(**batch, use_cache=False).logits[0]
        return logits.double().log_softmax(-1).cpu()


def greedy(model: Any, prompt: list[int], count: int) -> dict[str, Any]:
    """The fields of a choice under `echo`, `logprobs` and `ignore_eos`, and the narrowest lead that a token won by.

    With an encoder, the given prompt is returned as "source", and "prompt" is the decoder's start token.
    """
    source = prompt if model.config.is_encoder_decoder else None
    start = model.config.decoder_start_token_id if source else None
    model.generation_config = transformers.GenerationConfig(decoder_start_token_id=start)
    tokens = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=count)[0].tolist()
    if source:
        prompt = tokens[:1]
    rows = log_softmax(model, tokens[:-1], source)
    logprobs = [round(float(row[token]), 7) for row, token in zip(rows, tokens[1:], strict=True)]
    best = rows[len(prompt) - 1 :].topk(2).values
    return ({"source": source} if source else {}) | {
        "prompt": prompt,
        "prompt_logprobs": [None, *logprobs[: len(prompt) - 1]],
        "token_ids": tokens[len(prompt) :],
        "logprobs": logprobs[len(prompt) - 1 :],
        "narrowest_lead": round(float((best[:, 0] - best[:, 1]).min()), 4),
    }
