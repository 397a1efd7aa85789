"""In 16 bits on a GPU, unspool is about as close to transformers in fp32 as transformers' own 16-bit run is.

All three runs read one 16-bit checkpoint and score the same tokens, so only their arithmetic differs.

    UNSPOOL_TRAINED      a folder from cut_trained_checkpoints.py; without it the cases with trained weights skip
    UNSPOOL_TEST_DEVICE  `cpu` runs the same comparison without a GPU
    UNSPOOL_TEST_TIER    the GPU kernels, as for --tier
"""

import copy
import os
import random
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from generate_command import generate

torch = pytest.importorskip("torch", reason="needs torch and transformers")

DEVICE = os.environ.get("UNSPOOL_TEST_DEVICE", "cuda")
TIER = os.environ.get("UNSPOOL_TEST_TIER", "auto")
if DEVICE != "cpu" and not torch.cuda.is_available():
    pytest.skip("needs a GPU", allow_module_level=True)

import reference_models  # noqa: E402
from trained_models import DONORS, trained_model  # noqa: E402

# cuDNN would compile a kernel for each length of sequence.
torch.backends.cuda.enable_cudnn_sdp(False)

LARGEST_RATIO = 1.5
CONTEXT = 512
PROMPT_LENGTHS = [401, 257, 130, 19]
NEW_TOKENS = 48
ALTERNATIVES = 4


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
MODELS = [*RANDOM_MODELS, *(f"{family}-trained" for family in DONORS)]


def make_model(name):
    """The model and its prompts, or None where there are no trained weights."""
    if name in RANDOM_MODELS:
        prompts = [random.Random(length).choices(range(SHARED["vocab_size"]), k=length) for length in PROMPT_LENGTHS]
        return reference_models.random_model(SHARED | RANDOM_MODELS[name], seed=0), prompts
    folder = os.environ.get("UNSPOOL_TRAINED")
    return trained_model(Path(folder), name.removesuffix("-trained")) if folder else None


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
            for dtype in (case["dtype"] for case in selected if case["name"] == name):
                folder = tmp_path_factory.mktemp(f"{name}-{dtype}-")
                copy.deepcopy(model).to(reference_models.DTYPES[dtype]).save_pretrained(folder)
                flags = ["--device", DEVICE, "--tier", TIER, "--dtype", dtype, "--max-batch", str(len(prompts))]
                runs[name, dtype] = folder, prompts, pool.submit(generate, unspool_bin, folder, requests, *flags)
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


def rms(errors):
    return float(torch.cat(errors).square().mean().sqrt())


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("name", MODELS)
def test_error_is_near_that_of_transformers(name, dtype, runs, capsys):
    if (name, dtype) not in runs:
        pytest.skip("needs UNSPOOL_TRAINED, a folder from cut_trained_checkpoints.py")
    folder, prompts, run = runs[name, dtype]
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

    ratios = {phase: rms(ours[phase]) / rms(theirs[phase]) for phase in ours}
    figures = (f"{phase} {rms(ours[phase]):.1e} / {rms(theirs[phase]):.1e} = {ratios[phase]:.3f}" for phase in ours)
    with capsys.disabled():
        print(f"\n{name:16} {dtype:4}  RMS error, unspool / transformers:  {'  '.join(figures)} ", end="")
    for phase, ratio in ratios.items():
        # A ratio of 0 would mean that transformers overflowed, which proves nothing.
        assert 0 < ratio <= LARGEST_RATIO, phase
