"""In 16 bits on a GPU, unspool is about as close to transformers in fp32 as transformers' own 16-bit run is.

All three runs read one 16-bit checkpoint and score the same tokens, so only their arithmetic differs.

    UNSPOOL_TRAINED      a folder from cut_trained_checkpoints.py; without it the cases with trained weights skip
    UNSPOOL_TEST_DEVICE  `cpu` runs the same comparison without a GPU
    UNSPOOL_TEST_TIER    the GPU kernels, as for --tier, or several with commas between them
"""

import copy
import json
import os
import random
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from generate_command import generate

torch = pytest.importorskip("torch", reason="needs torch and transformers")

DEVICE = os.environ.get("UNSPOOL_TEST_DEVICE", "cuda")
TIERS = os.environ.get("UNSPOOL_TEST_TIER", "auto").split(",")
if DEVICE != "cpu" and not torch.cuda.is_available():
    pytest.skip("needs a GPU", allow_module_level=True)

import reference_models  # noqa: E402
from safetensors.torch import save_file  # noqa: E402
from tiny_recipes_mixed import in_mxfp4  # noqa: E402
from trained_models import DONORS, trained_model  # noqa: E402

# cuDNN would compile a kernel for each length of sequence.
torch.backends.cuda.enable_cudnn_sdp(False)
# The fp32 run of a delta net's convolution would otherwise have 11 bits.
torch.backends.cudnn.allow_tf32 = False

LARGEST_RATIO = 1.5
CONTEXT = 512
PROMPT_LENGTHS = [401, 257, 130, 19]
NEW_TOKENS = 48
ALTERNATIVES = 4
# Rounding now and then changes a token's choice of experts, and attention carries that on to the rest of its prompt.
# Those large errors, which fall on other tokens in each run, would decide the RMS. So it is taken over this share of
# the errors, the smallest, where a router has a choice. The models whose tokens take all the experts leave none out.
SHARE_WITH_ROUTERS = 0.5


def gpt(family, heads, head_size, **more):
    return {"model_type": family, "n_embd": heads * head_size, "n_head": heads, "n_inner": 1001, **more}


def llama(family, heads, kv_heads, head_size, **more):
    sizes = {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": head_size}
    return {"model_type": family, "intermediate_size": 1001, **sizes, **more}


def t5(heads, head_size, **more):
    sizes = {"d_model": 301, "d_ff": 1001, "num_heads": heads, "d_kv": head_size, "num_decoder_layers": 3}
    return {"model_type": "t5", "decoder_start_token_id": 1, **sizes, **more}


def bart(family, encoder_heads, decoder_heads, width, **more):
    heads = {"encoder_attention_heads": encoder_heads, "decoder_attention_heads": decoder_heads}
    sizes = {"d_model": width, "encoder_ffn_dim": 1001, "decoder_ffn_dim": 777, "decoder_layers": 3}
    tokens = {"pad_token_id": 1, "decoder_start_token_id": 1, "forced_eos_token_id": None}
    return {"model_type": family, **heads, **sizes, **tokens, **more}


def experts(count, chosen, width, key="num_experts"):
    return {key: count, "num_experts_per_tok": chosen, "moe_intermediate_size": width}


def hybrid(family, **more):
    """The heads of the published models. Its layers are a delta net, an attention and a delta net."""
    delta_net = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "full_attention_interval": 2}
    return llama(family, 4, 1, 256, hidden_size=340, **delta_net, **more)


def gpt_oss(chosen, **more):
    sizes = {"hidden_size": 288, "intermediate_size": 160, "num_local_experts": 9, "num_experts_per_tok": chosen}
    return llama("gpt_oss", 8, 1, 64, **sizes, sliding_window=100, **more)


def gemma4(*kinds, **more):
    layers = {"layer_types": [f"{kind}_attention" for kind in kinds], "num_hidden_layers": len(kinds)}
    sizes = {"hidden_size": 340, "sliding_window": 100, "final_logit_softcapping": 30.0}
    return llama("gemma4_text", 4, 2, 256, **layers, **sizes, **more)


def latent(family, heads, **more):
    sizes = {"hidden_size": 340, "intermediate_size": 1001, "q_lora_rank": 120}
    return {"model_type": family, "num_attention_heads": heads, "num_key_value_heads": heads, **sizes, **more}


SHARED = {"vocab_size": 3153, "num_hidden_layers": 3, "max_position_embeddings": CONTEXT, "eos_token_id": 0}
YARN = {"rope_type": "yarn", "rope_theta": 10000.0, "factor": 4.0, "original_max_position_embeddings": CONTEXT // 4}
RANDOM_MODELS = {
    "gpt2-head64": gpt("gpt2", 5, 64),
    "gpt2-head80": gpt("gpt2", 3, 80, scale_attn_by_inverse_layer_idx=True),
    "llama-head64": llama("llama", 9, 3, 64, hidden_size=405, attention_bias=True, mlp_bias=True),
    "llama-head128": llama("llama", 3, 3, 128, hidden_size=333, rope_parameters=YARN),
    "qwen2-head128": llama("qwen2", 7, 1, 128, hidden_size=301, tie_word_embeddings=True),
    "qwen2-head256": llama("qwen2", 6, 2, 256, hidden_size=390),
    "codegen-head80": gpt("codegen", 8, 80, rotary_dim=64),
    "codegen-head256": gpt("codegen", 4, 256, rotary_dim=64),
    "gptj-head256": gpt("gptj", 2, 256, rotary_dim=64),
    "bigcode-head128": gpt("gpt_bigcode", 5, 128, multi_query=True),
    "neox-head80": llama("gpt_neox", 4, 4, 80, hidden_size=320),
    "starcoder2-head128": llama("starcoder2", 6, 2, 128, hidden_size=768, sliding_window=100),
    "mistral-head64": llama("mistral", 8, 2, 64, hidden_size=1100, sliding_window=300),
    "qwen3-head128": llama("qwen3", 4, 2, 128, hidden_size=333),
    "t5-head64": t5(6, 64),
    "flan-head128": t5(3, 128, feed_forward_proj="gated-gelu", tie_word_embeddings=False),
    "bart-head64": bart("bart", 16, 16, 1024),
    "marian-head80": bart("marian", 2, 4, 320, scale_embedding=True),
}
GRANITE = {"hidden_size": 408, "tie_word_embeddings": True, "attention_multiplier": 0.1, "embedding_multiplier": 3.0}
GRANITE |= {"residual_multiplier": 0.6, "logits_scaling": 1.3}
# Two of the prompts are long, and no generation crosses the boundary.
LONGROPE = {"rope_type": "longrope", "rope_theta": 10000.0, "partial_rotary_factor": 0.75}
LONGROPE |= {"short_factor": [1 + i / 48 for i in range(48)], "long_factor": [1.0 + i for i in range(48)]}
PHI4 = {"rope_parameters": LONGROPE, "original_max_position_embeddings": 200, "pad_token_id": 0}
SHARED_EXPERT = {"shared_expert_intermediate_size": 136}
GEMMA4_SMALL = {"hidden_size_per_layer_input": 40, "vocab_size_per_layer_input": SHARED["vocab_size"]}
GEMMA4_SMALL |= {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
GEMMA4_LARGE = {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_EXPERTS = {"enable_moe_block": True, "num_experts": 17, "top_k_experts": 8, "moe_intermediate_size": 88}
DEEPSEEK = {"first_k_dense_replace": 1, "n_group": 4, "topk_group": 2}
DEEPSEEK |= {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}}
RANDOM_MODELS |= {
    "granite-head64": llama("granite", 8, 2, 64, **GRANITE),
    "granitemoe-all": llama("granitemoe", 8, 2, 64, **GRANITE, intermediate_size=136, num_local_experts=2),
    "phi3-head96": llama("phi3", 4, 4, 96, hidden_size=384, sliding_window=300, pad_token_id=0),
    "phi3-longrope": llama("phi3", 3, 1, 128, hidden_size=384, **PHI4),
    "qwen3_5": hybrid("qwen3_5_text"),
    "qwen3_5_moe-all": hybrid("qwen3_5_moe_text", **experts(5, 5, 136), **SHARED_EXPERT),
    "gpt_oss-all": gpt_oss(9),
    "gemma3": llama("gemma3_text", 4, 1, 256, hidden_size=340, sliding_window=100, sliding_window_pattern=2),
    "gemma4": gemma4("sliding", "sliding", "full", **GEMMA4_LARGE),
    "gemma4-small": gemma4("sliding", "full", "sliding", "full", **GEMMA4_SMALL),
    "glm4_moe_lite-all": latent("glm4_moe_lite", 5, **experts(4, 4, 136, "n_routed_experts")),
}
WITH_ROUTERS = {
    "granitemoe": llama("granitemoe", 8, 2, 64, **GRANITE, intermediate_size=136, num_local_experts=7),
    "mixtral": llama("mixtral", 4, 1, 128, hidden_size=340, intermediate_size=301),
    "qwen3_moe": llama("qwen3_moe", 8, 1, 128, hidden_size=408, **experts(33, 8, 72), norm_topk_prob=True),
    "qwen3_5_moe": hybrid("qwen3_5_moe_text", **experts(33, 8, 72), shared_expert_intermediate_size=72),
    "qwen3_next": hybrid("qwen3_next", **experts(21, 10, 72), **SHARED_EXPERT),
    "gpt_oss-mxfp4": gpt_oss(4),
    "gemma4-experts": gemma4("sliding", "sliding", "full", **GEMMA4_LARGE, **GEMMA4_EXPERTS),
    "deepseek_v3": latent("deepseek_v3", 4, **experts(32, 8, 72, "n_routed_experts"), **DEEPSEEK),
}
RANDOM_MODELS |= WITH_ROUTERS
MODELS = [*RANDOM_MODELS, *(f"{family}-trained" for family in DONORS)]


def make_model(name):
    """The model and its prompts, or None where there are no trained weights."""
    if name in RANDOM_MODELS:
        prompts = [random.Random(length).choices(range(SHARED["vocab_size"]), k=length) for length in PROMPT_LENGTHS]
        return reference_models.random_model(SHARED | RANDOM_MODELS[name], seed=0), prompts
    folder = os.environ.get("UNSPOOL_TRAINED")
    return trained_model(Path(folder), name.removesuffix("-trained")) if folder else None


def save(model, name, folder):
    model.save_pretrained(folder)
    if name.endswith("-mxfp4"):
        save_file(in_mxfp4(model.state_dict()), folder / "model.safetensors")
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"quantization_config": {"quant_method": "mxfp4"}}))


@pytest.fixture(scope="module")
def runs(request, unspool_bin, tmp_path_factory):
    """Starts unspool on every selected case, a few at a time, since most of each run is the driver starting."""
    selected = [item.callspec.params for item in request.session.items if "runs" in getattr(item, "fixturenames", ())]
    fields = {"max_tokens": NEW_TOKENS, "ignore_eos": True, "logprobs": ALTERNATIVES}
    runs = {}
    with ThreadPoolExecutor(1 if DEVICE == "cpu" else 4) as pool:
        for name in dict.fromkeys(case["name"] for case in selected):
            if (made := make_model(name)) is None:
                continue
            model, prompts = made
            fields["echo"] = not model.config.is_encoder_decoder
            # Sampled, because greedy text soon repeats itself with log-probabilities too near 0 to show an error.
            requests = [{"prompt": prompt, "temperature": 1.0, "seed": 1, **fields} for prompt in prompts]
            folders = {}
            for dtype, tier in ((case["dtype"], case["tier"]) for case in selected if case["name"] == name):
                if dtype not in folders:
                    folders[dtype] = tmp_path_factory.mktemp(f"{name}-{dtype}-")
                    save(copy.deepcopy(model).to(reference_models.DTYPES[dtype]), name, folders[dtype])
                flags = ["--device", DEVICE, "--tier", tier, "--dtype", dtype, "--max-batch", str(len(prompts))]
                run = pool.submit(generate, unspool_bin, folders[dtype], requests, *flags)
                runs[name, dtype, tier] = folders[dtype], prompts, run
        yield runs


def reported(prompt, choice):
    """For each phase, every (row of logits, token, log-probability) that unspool reported."""
    echoed = zip(prompt[1:], choice.get("prompt_logprobs", [None])[1:], strict=True)
    generated = []
    positions = zip(choice["token_ids"], choice["logprobs"], choice["top_logprobs"], strict=True)
    for row, (token, logprob, alternatives) in enumerate(positions, start=len(prompt) - 1):
        scores = {token: logprob} | {other["id"]: other["logprob"] for other in alternatives}
        generated += [(row, *score) for score in scores.items()]
    return {"prompt": [(row, *score) for row, score in enumerate(echoed)], "generated": generated}


def rms(errors, share):
    squares = torch.cat(errors).square().sort().values
    assert squares.isfinite().all()
    return float(squares[: round(share * len(squares))].mean().sqrt())


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("name", MODELS)
def test_error_is_near_that_of_transformers(name, dtype, tier, runs, capsys):
    if (name, dtype, tier) not in runs:
        pytest.skip("needs UNSPOOL_TRAINED, a folder from cut_trained_checkpoints.py")
    folder, prompts, run = runs[name, dtype, tier]
    exact_model, narrow_model = (reference_models.load(folder, each, DEVICE) for each in ("f32", dtype))

    ours, theirs = defaultdict(list), defaultdict(list)
    config = exact_model.config
    for given, choice in zip(prompts, run.result(), strict=True):
        assert len(choice["token_ids"]) == NEW_TOKENS
        prompt, source = ([config.decoder_start_token_id], given) if config.is_encoder_decoder else (given, None)
        tokens = prompt + choice["token_ids"]
        exact, narrow = (reference_models.log_softmax(model, tokens, source) for model in (exact_model, narrow_model))
        for phase, scores in reported(prompt, choice).items():
            if not scores:
                continue
            rows, ids, logprobs = map(list, zip(*scores, strict=True))
            ours[phase].append(torch.tensor(logprobs, dtype=torch.float64) - exact[rows, ids])
            theirs[phase].append(narrow[rows, ids] - exact[rows, ids])

    share = SHARE_WITH_ROUTERS if name in WITH_ROUTERS else 1
    errors = {phase: (rms(ours[phase], share), rms(theirs[phase], share)) for phase in ours}
    ratios = {phase: own / other for phase, (own, other) in errors.items()}
    figures = (f"{phase} {own:.1e} / {other:.1e} = {ratios[phase]:.3f}" for phase, (own, other) in errors.items())
    with capsys.disabled():
        print(f"\n{name:18} {dtype:4} {tier:5}  RMS error, unspool / transformers:  {'  '.join(figures)} ", end="")
    for phase, ratio in ratios.items():
        assert ratio <= LARGEST_RATIO, phase
