"""Writes tests/data/generate: what transformers' generate gives on a tiny checkpoint of each family, in fp32.

Usage: python tests/transformers/make_generate_results.py [NAME...]

Each line of NAME.jsonl holds a generation_config.json ("config"), a request, and its choices' tokens and scores.
"""

import itertools
import json
import random
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import reference_models
import torch
import transformers
from tokenizers import Tokenizer

DATA = Path(__file__).resolve().parents[1] / "data"
DECODERS = ["gpt2", "codegen", "gptj", "gpt_neox", "gpt_bigcode", "starcoder2", "llama", "mistral", "qwen2", "qwen3"]
DECODERS += ["granite", "granitemoe", "mixtral", "qwen3_moe", "qwen3_5", "qwen3_5_moe", "qwen3_next"]
DECODERS += ["gpt_oss-16-bit", "gemma3", "gemma4", "gemma4-small", "phi3", "phi3-long", "glm4_moe_lite", "deepseek_v3"]
TRANSLATORS = ["t5", "t5-flan", "bart", "marian", "marian-two-vocabularies"]
WITH_STOP_STRINGS = ["llama", "t5"]
THEIR_NAMES = {
    "max_tokens": "max_new_tokens",
    "min_tokens": "min_new_tokens",
    "bad_words": "bad_words_ids",
    "n": "num_return_sequences",
}
# A result counts only if this much noise on each log-probability leaves its tokens alone, so that rounding will too.
NOISE = 1e-4

Fields = dict[str, Any]


class Noise(transformers.LogitsProcessor):
    def __call__(self, input_ids: Any, scores: Any) -> Any:
        return scores + NOISE * torch.randn_like(scores)


class StopInNewText(transformers.StoppingCriteria):
    """transformers' own stop strings may begin in the prompt."""

    def __init__(self, folder: Path, stops: list[str], start: int) -> None:
        self.tokenizer, self.stops, self.start = Tokenizer.from_file(str(folder / "tokenizer.json")), stops, start

    def __call__(self, input_ids: Any, scores: Any, **_: Any) -> Any:
        texts = [self.tokenizer.decode(ids[self.start :].tolist()) for ids in input_ids]
        return torch.tensor([any(stop in text for stop in self.stops) for text in texts])


def generate(model: Any, config: Fields, request: Fields, noisy: bool = False) -> list[Fields]:
    fields = {THEIR_NAMES.get(name, name): value for name, value in request.items()}
    prompt, stops = fields.pop("prompt"), fields.pop("stop", None)
    start = 1 if model.config.is_encoder_decoder else len(prompt)
    model.generation_config = transformers.GenerationConfig(**config)
    output = model.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
        logits_processor=[Noise()] if noisy else [],
        stopping_criteria=[StopInNewText(Path(model.name_or_path), stops, start)] if stops else [],
        return_dict_in_generate=True,
        output_scores=True,
        output_logits=True,
        **fields,
    )
    if "sequences_scores" not in output:
        tokens = output.sequences[0, start:].tolist()
        score = sum(row[0].log_softmax(-1)[token] for row, token in zip(output.logits, tokens, strict=True))
        return [{"token_ids": tokens, "score": round(float(score), 5)}]
    return [
        {"token_ids": ids[start : start + int((beams >= 0).sum())].tolist(), "score": round(float(score), 5)}
        for ids, beams, score in zip(output.sequences, output.beam_indices, output.sequences_scores, strict=True)
    ]


def some_prompt(chance: random.Random) -> list[int]:
    """Lengths on both sides of a page's end."""
    return chance.choices(range(2, 45), k=chance.choice([1, 3, 7, 14, 16, 27, 32]))


def cases(model: Any, name: str) -> list[tuple[Fields, Fields]]:
    """A random model seldom ends, so tokens that it likes serve as end tokens and bad words."""
    base = {"decoder_start_token_id": model.config.decoder_start_token_id} if model.config.is_encoder_decoder else {}
    if name == "phi3-long":
        # Each of these grows past the point where the rotation changes, which unspool refuses for beams.
        return [({}, {"max_tokens": 38})] * 4
    chance = random.Random(0)
    texts = [generate(model, base, {"prompt": some_prompt(chance), "max_tokens": 10})[0]["token_ids"] for _ in range(8)]
    liked = [token for token, _ in Counter(itertools.chain(*texts)).most_common(6)]
    pairs = [list(pair) for pair, _ in Counter(p for text in texts for p in itertools.pairwise(text)).most_common(4)]

    plain = base | {"eos_token_id": liked[1:4], "max_new_tokens": 12}
    requests: list[Fields] = [
        {"num_beams": beams, "n": 2, "length_penalty": penalty, "early_stopping": mode}
        for beams, penalty in [(2, 1.0), (3, 2.0), (4, -0.5)]
        for mode in (False, True, "never")
    ]
    requests += [
        {"num_beams": 5, "n": 5, "length_penalty": 0.0, "min_tokens": 3},
        {"num_beams": 4, "repetition_penalty": 1.6, "max_tokens": 22, "min_tokens": 20},
        {"num_beams": 3, "no_repeat_ngram_size": 2, "bad_words": [liked[:1], *pairs], "min_tokens": 8},
        {"num_beams": 4, "n": 3, "max_tokens": 1},
        {"num_beams": 64, "n": 3, "max_tokens": 5},
        {"repetition_penalty": 1.5, "min_tokens": 9},
        {"repetition_penalty": 0.7, "no_repeat_ngram_size": 3, "min_tokens": 12},
        {"no_repeat_ngram_size": 1, "bad_words": pairs},
    ]
    if name in WITH_STOP_STRINGS:
        requests += [{"num_beams": 3, "n": 3, "stop": stops} for stops in (["e", "t"], ["r", " "], list("aiou"))]

    forced = {"eos_token_id": liked[2], "forced_bos_token_id": 5, "forced_eos_token_id": liked[2]}
    lengths = {"min_length": 8, "max_length": 13} if base else {"min_length": 30, "max_length": 36}
    summariser = base | forced | lengths | {"num_beams": 4, "no_repeat_ngram_size": 3}
    summariser |= {"length_penalty": 2.0, "early_stopping": True}
    translator = base | {"eos_token_id": liked[2], "num_beams": 3, "renormalize_logits": True, "max_new_tokens": 9}
    translator |= {"bad_words_ids": [liked[:1], liked[2:3], *pairs], "suppress_tokens": liked[3:5], "min_new_tokens": 3}
    translator |= {"repetition_penalty": 1.2}
    overrides: list[Fields] = [{}, {"n": 3}, {"num_beams": 1}, {"max_tokens": 4, "min_tokens": 1, "n": 2}]
    return [(plain, request) for request in requests] + list(itertools.product([summariser, translator], overrides))


def stable_result(model: Any, config: Fields, fields: Fields, chance: random.Random) -> Fields:
    while True:
        request = {"prompt": some_prompt(chance)} | fields
        choices, shaken = (generate(model, config, request, noisy) for noisy in (False, True))
        if [choice["token_ids"] for choice in choices] == [choice["token_ids"] for choice in shaken]:
            return {"config": config, "request": request, "choices": choices}


def main() -> None:
    for name in sys.argv[1:] or DECODERS + TRANSLATORS:
        torch.manual_seed(0)
        model, chance = reference_models.load(DATA / "tiny" / name), random.Random(name)
        results = [stable_result(model, config, fields, chance) for config, fields in cases(model, name)]
        lines = (json.dumps(result, separators=(",", ":")) + "\n" for result in results)
        (DATA / "generate" / f"{name}.jsonl").write_text("".join(lines))
        print(f"{name}: {len(results)} requests")


if __name__ == "__main__":
    main()
