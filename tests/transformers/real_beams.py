"""Stores transformers' beams on published encoder-decoder checkpoints: real_beams.py [MODEL...].

It goes on from what tests/transformers/real_beams holds, so delete a model's file to make it anew.
"""

import json
import random
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import english

INPUTS = 100
BEAMS = 4
BATCH = 10


@dataclass(frozen=True)
class Checkpoint:
    name: str
    seed: int
    summarises: bool = False
    # None leaves the limit to the model's generation config.
    max_tokens: int | None = 48

    @property
    def results_file(self) -> Path:
        return Path(__file__).with_suffix("") / f"{self.name.partition('/')[2]}.jsonl"

    def inputs(self) -> list[str]:
        """Shortest first, so that a batch has little padding."""
        rng = random.Random(self.seed)
        texts: dict[str, None] = {}
        while len(texts) < INPUTS:
            texts[english.article(rng, rng.randint(48, 100)) if self.summarises else english.task(rng)] = None
        return sorted(texts, key=len)

    def results(self) -> list[dict[str, Any]]:
        """The fields of a choice for each input, and the length of its source."""
        lines = self.results_file.read_text().splitlines() if self.results_file.exists() else []
        return [json.loads(line) for line in lines]


CHECKPOINTS = {
    "t5-small": Checkpoint("google-t5/t5-small", seed=1),
    "flan-t5-small": Checkpoint("google/flan-t5-small", seed=2),
    "bart-large-cnn": Checkpoint("facebook/bart-large-cnn", seed=3, summarises=True, max_tokens=None),
}


class Judge:
    """transformers in fp32, with the model's own generation config."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        import huggingface_hub
        import tokenizers
        import torch
        import transformers

        torch.set_num_threads(1)
        transformers.logging.disable_progress_bar()
        self.limit = {"max_new_tokens": checkpoint.max_tokens} if checkpoint.max_tokens else {}
        self.tokenizer = tokenizers.Tokenizer.from_file(
            huggingface_hub.hf_hub_download(checkpoint.name, "tokenizer.json")
        )
        self.model: Any = transformers.AutoModelForSeq2SeqLM.from_pretrained(checkpoint.name, dtype=torch.float32)
        self.tokenizer.enable_padding(pad_id=self.model.config.pad_token_id)

    def search(self, texts: list[str], jitter: float = 0) -> list[dict[str, Any]]:
        """Each log-probability of each step is moved at random by up to `jitter`."""
        import torch

        def shake(_history: Any, scores: Any) -> Any:
            return scores + torch.empty_like(scores).uniform_(-jitter, jitter)

        sources = self.tokenizer.encode_batch(texts)
        output = self.model.generate(
            torch.tensor([source.ids for source in sources]),
            attention_mask=torch.tensor([source.attention_mask for source in sources]),
            num_beams=BEAMS,
            logits_processor=[shake] if jitter else None,
            return_dict_in_generate=True,
            output_scores=True,
            **self.limit,
        )
        lengths = (output.beam_indices >= 0).sum(1).tolist()
        return [
            {"prompt_tokens": sum(source.attention_mask), "score": round(score, 7), "token_ids": tokens[1 : 1 + length]}
            for source, score, tokens, length in zip(
                sources, output.sequences_scores.tolist(), output.sequences.tolist(), lengths, strict=True
            )
        ]


def store(checkpoint: Checkpoint) -> None:
    texts = checkpoint.inputs()
    judge = Judge(checkpoint)
    checkpoint.results_file.parent.mkdir(exist_ok=True)
    for first in range(len(checkpoint.results()), len(texts), BATCH):
        results = judge.search(texts[first : first + BATCH])
        with checkpoint.results_file.open("a") as file:
            file.writelines(json.dumps(result, separators=(",", ":")) + "\n" for result in results)


if __name__ == "__main__":
    for model in sys.argv[1:] or CHECKPOINTS:
        store(CHECKPOINTS[model])
