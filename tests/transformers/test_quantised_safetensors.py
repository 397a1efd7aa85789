"""Quantised safetensors checkpoints have the values that their formats' libraries give, and so have the same logits."""

import functools
import json
import re
import subprocess
from pathlib import Path

import pytest
import reference_models
import torch
from generate_command import generate
from quantisers import FORMATS, Format, compressed, gptq
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

TINY = Path(__file__).resolve().parents[1] / "data/tiny"
PROMPT = [5, 61, 17, 42, 9, 33, 58, 20, 3, 47]

SIZES = {"vocab_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "bos_token_id": 0, "eos_token_id": 0}
SIZES |= {"hidden_size": 128, "max_position_embeddings": 32, "tie_word_embeddings": False}
LLAMA = SIZES | {"intermediate_size": 192, "num_key_value_heads": 1}
EXPERTS = LLAMA | {"num_experts_per_tok": 2, "moe_intermediate_size": 64}
MODELS = {
    "llama": LLAMA | {"mlp_bias": True},
    "phi3": LLAMA | {"pad_token_id": 0},
    "starcoder2": LLAMA,
    "gpt2": SIZES,
    "gpt_bigcode": SIZES,
    "gpt_neox": SIZES | {"intermediate_size": 192},
    "gptj": SIZES,
    "deepseek_v3": EXPERTS
    | {"num_key_value_heads": 2, "first_k_dense_replace": 0, "n_routed_experts": 4, "n_group": 1, "topk_group": 1}
    | {"q_lora_rank": 64, "kv_lora_rank": 64, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 32},
    "qwen3_next": EXPERTS
    | {"num_hidden_layers": 2, "full_attention_interval": 2, "num_experts": 4, "shared_expert_intermediate_size": 64}
    | {"head_dim": 32, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
    | {"linear_key_head_dim": 16, "linear_value_head_dim": 16},
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """A family's folder, with matrices that are wide enough for several groups."""

    @functools.cache
    def make(family):
        folder = tmp_path_factory.mktemp(family)
        reference_models.random_model(MODELS[family] | {"model_type": family}, seed=0).save_pretrained(folder)
        return folder

    return make


def read_checkpoint(folder):
    tensors = {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}
    return json.loads((folder / "config.json").read_text()), tensors


def write_checkpoint(folder, config, tensors):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, folder / "model.safetensors")
    return folder


def probe(unspool_bin, folder, name, shape):
    command = [unspool_bin / "weight_probe", folder, name, "x".join(map(str, shape))]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return torch.tensor([float(word) for word in result.stdout.split()[2:]]).reshape(shape)


@pytest.mark.parametrize("name", FORMATS)
def test_values_are_those_of_the_formats_library(unspool_bin, tmp_path, name):
    # The last blocks of 128 are short.
    tensors, expected = FORMATS[name].store(torch.randn(136, 192))
    config = {"quantization_config": FORMATS[name].config}
    write_checkpoint(tmp_path, config, {f"m.{own}": tensor for own, tensor in tensors.items()})
    # Of NVFP4's two scales, the library divides by one where unspool multiplies.
    tolerance = 3e-7 if "nvfp4" in name else 0
    torch.testing.assert_close(probe(unspool_bin, tmp_path, "m.weight", (136, 192)), expected, rtol=tolerance, atol=0)


def test_values_of_gpt_oss_are_those_of_transformers(unspool_bin, tmp_path):
    blocks = torch.randint(256, (2, 5, 3, 16), dtype=torch.uint8)
    scales = torch.randint(100, 150, (2, 5, 3), dtype=torch.uint8)
    write_checkpoint(tmp_path, {}, {"m_blocks": blocks, "m_scales": scales})
    expected = convert_moe_packed_tensors(blocks, scales).float().transpose(1, 2)
    assert torch.equal(probe(unspool_bin, tmp_path, "m", (2, 5, 96)), expected)


def store_stack(form, name, stack):
    """As compressed-tensors packs experts, gates and their partners are quantised apart."""
    halves = 2 if "gate_up_proj" in name else 1
    stored = [form.store(part) for matrix in stack for part in matrix.chunk(halves)]
    tensors = {
        own: torch.stack([each[own] for each, _ in stored]).unflatten(0, (-1, halves)).flatten(1, 2)
        for own in stored[0][0]
    }
    return tensors, torch.cat([values for _, values in stored]).reshape(stack.shape)


def quantise(form, tensors, chosen, transposed="^$"):
    """The tensors with the chosen matrices and stacks quantised, and the same values as floats."""
    stored, twin = {}, dict(tensors)
    for name, tensor in tensors.items():
        if not chosen(name, tensor):
            stored[name] = tensor
            continue
        matrix = tensor.float().T if re.search(transposed, name) else tensor.float()
        own, values = store_stack(form, name, matrix) if matrix.dim() == 3 else form.store(matrix)
        twin[name] = values.T if re.search(transposed, name) else values
        # A stack without a module of its own is stored both ways.
        prefix = name.removesuffix("weight") if name.endswith("weight") else name + "."
        if "weight" in own and not name.endswith("weight"):
            stored |= {name + key.removeprefix("weight"): value for key, value in own.items()}
        else:
            stored |= {prefix + key: value for key, value in own.items()}
    assert stored.keys() != tensors.keys()
    return stored, twin


def logprobs(unspool_bin, folder, device):
    request = {"prompt": PROMPT, "max_tokens": 1, "echo": True, "logprobs": 0, "temperature": 0, "ignore_eos": True}
    if json.loads((folder / "config.json").read_text())["model_type"] in ("bart", "marian", "t5"):
        request |= {"max_tokens": 4, "echo": False, "num_beams": 1}
    (choice,) = generate(unspool_bin, folder, [request], "--device", device, "--threads", "1", "--context", "16")
    return torch.tensor([*(choice.get("prompt_logprobs") or [None])[1:], *choice["logprobs"]])


def check_twins(unspool_bin, folder, config, form, stored, twin):
    """The other tests hold models of floats to transformers."""
    expected = logprobs(unspool_bin, write_checkpoint(folder / "twin", config, twin), "reference")
    declared = {"quantization_config": form.config}
    config = config | ({"text_config": config["text_config"] | declared} if "text_config" in config else declared)
    model = write_checkpoint(folder / "quantised", config, stored)
    torch.testing.assert_close(logprobs(unspool_bin, model, "reference"), expected, rtol=0, atol=1e-4)
    # The CPU rounds the inputs of quantised products, which can also change a token's experts.
    assert (logprobs(unspool_bin, model, "cpu") - expected).abs().median() < 0.1


def is_product(name, tensor):
    """Also the output layer."""
    return tensor.dim() == 2 and len(tensor) % 8 == 0 and not re.search(r"embed_tokens|embed_in|wte|wpe", name)


@pytest.mark.parametrize("name", FORMATS)
def test_a_model_in_each_format_has_the_logits_of_its_twin(unspool_bin, tmp_path, checkpoint, name):
    config, tensors = read_checkpoint(checkpoint("llama"))
    check_twins(unspool_bin, tmp_path, config, FORMATS[name], *quantise(FORMATS[name], tensors, is_product))


@pytest.mark.parametrize("name", ["awq", "gptq-each-scattered"])
@pytest.mark.parametrize("family", [family for family in MODELS if family != "llama"])
def test_families_in_formats_that_are_stored_by_columns(unspool_bin, tmp_path, checkpoint, family, name):
    config, tensors = read_checkpoint(checkpoint(family))
    conv1d = r"\.c_" if family == "gpt2" else "^$"
    stored, twin = quantise(FORMATS[name], tensors, is_product, conv1d)
    # AWQ divides the activation of these networks, which have no gate.
    for down in tensors if name == "awq" else []:
        if match := re.fullmatch(r"(.*mlp)\.(c_proj|dense_4h_to_h|fc_out)\.weight", down):
            divisors = stored[f"{match[1]}.act.scales"] = 0.5 + torch.rand(max(tensors[down].shape))
            twin[down] = twin[down] / (divisors[:, None] if family == "gpt2" else divisors)
    check_twins(unspool_bin, tmp_path, config, FORMATS[name], stored, twin)


def test_modules_may_differ_in_format(unspool_bin, tmp_path, checkpoint):
    config, tensors = read_checkpoint(checkpoint("llama"))
    usual, finer = gptq(4, 64, sym=True), gptq(8, 32, sym=True)
    stored, twin = quantise(finer, tensors, lambda name, _: bool(re.search(r"(v|up)_proj.weight", name)))
    stored, rest = quantise(usual, stored, lambda name, _: bool(re.search(r"(q|gate|down)_proj.weight", name)))
    twin |= {name: tensor for name, tensor in rest.items() if name in twin}
    dynamic = {r"-:.*\.[ko]_proj": {}, r"+:.*\.(v|up)_proj": {"bits": 8, "group_size": 32}}
    check_twins(unspool_bin, tmp_path, config, Format(usual.config | {"dynamic": dynamic}, usual.store), stored, twin)


def test_gpt_oss_with_a_module_for_each_expert(unspool_bin, tmp_path):
    config, tensors = read_checkpoint(TINY / "gpt_oss-16-bit")
    form = FORMATS["w8a8"]
    stored, twin = quantise(form, tensors, lambda name, _: name.endswith("_proj.weight"))
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        prefix, own = name.rsplit(".", 1)
        stack, biases = stored.pop(name).float(), stored.pop(f"{name}_bias")
        parts = own.split("_")[:-1]
        for expert, matrix in enumerate(stack):
            for first, part in enumerate(parts):
                outputs = slice(first, None, len(parts))
                module, values = form.store(matrix[:, outputs].T)
                matrix[:, outputs] = values.T
                module["bias"] = biases[expert, outputs]
                stored |= {f"{prefix}.{expert}.{part}_proj.{key}": tensor for key, tensor in module.items()}
        twin[name] = stack
    check_twins(unspool_bin, tmp_path, config, form, stored, twin)


FAMILIES = ["bart", "codegen", "gemma3", "gemma4", "gemma4-small", "glm4_moe_lite", "granitemoe", "granitemoe-modules"]
FAMILIES += ["marian", "mixtral", "mixtral-stacked-window", "qwen2", "qwen3_5", "qwen3_5_moe", "qwen3_moe", "t5-flan"]
FAMILIES += ["qwen3_5_moe-text-both-layouts"]
# These take matrices of any size.
ANY_SIZE = {"fp8": FORMATS["compressed-fp8-tensor"], "w4": compressed("pack-quantized", num_bits=4, strategy="channel")}


@pytest.mark.parametrize("name", ANY_SIZE)
@pytest.mark.parametrize("family", FAMILIES)
def test_families_with_every_matrix_and_stack_quantised(unspool_bin, tmp_path, family, name):
    config, tensors = read_checkpoint(TINY / family)

    def is_chosen(own, tensor):
        if tensor.dim() == 3:
            return own.endswith(("gate_up_proj", "down_proj", "_linear.weight"))
        return tensor.dim() == 2 and own.endswith(".weight") and tensor.numel() > 0 and tensor.element_size() > 1

    check_twins(unspool_bin, tmp_path, config, ANY_SIZE[name], *quantise(ANY_SIZE[name], tensors, is_chosen))
