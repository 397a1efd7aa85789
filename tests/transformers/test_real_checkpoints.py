"""On the CPU, published checkpoints give transformers' fp32 greedy tokens and log-probabilities."""

from pathlib import Path

import pytest
from generate_command import generate

pytest.importorskip("torch", reason="needs torch and transformers")

import huggingface_hub  # noqa: E402
import reference_models  # noqa: E402
from tokenizers import Tokenizer  # noqa: E402

TOLERANCE = 1e-3
NEW_TOKENS = {
    "openai-community/gpt2": 24,
    "HuggingFaceTB/SmolLM2-135M-Instruct": 24,
    "ibm-granite/granite-3.1-1b-a400m-instruct": 8,
}
TEXTS = [
    "def fibonacci(n):",
    "The three largest cities of France, in order of size, are",
    " ".join((Path(__file__).resolve().parents[2] / "LICENSE").read_text().split()[:220]),
]


def download(name):
    try:
        files = ["config.json", "generation_config.json", "tokenizer.json", "model.safetensors"]
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=files))
    except OSError as error:
        pytest.skip(f"needs {name} from the hub: {error}")


@pytest.mark.parametrize(("name", "new_tokens"), NEW_TOKENS.items())
def test_greedy_tokens_and_logprobs_match(name, new_tokens, unspool_bin):
    folder = download(name)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompts = [tokenizer.encode(text).ids for text in TEXTS]
    fields = {"max_tokens": new_tokens, "temperature": 0, "ignore_eos": True, "logprobs": 0, "echo": True}
    choices = generate(unspool_bin, folder, [{"prompt": prompt, **fields} for prompt in prompts], "--device", "cpu")

    model = reference_models.load(folder)
    for prompt, choice in zip(prompts, choices, strict=True):
        expected = reference_models.greedy(model, prompt, new_tokens)
        assert choice["token_ids"] == expected["token_ids"]
        ours, theirs = (result["prompt_logprobs"][1:] + result["logprobs"] for result in (choice, expected))
        largest = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
        print(f"{name}, prompt of {len(prompt)} tokens: largest difference {largest:.1e}")
        assert ours == pytest.approx(theirs, abs=TOLERANCE)
