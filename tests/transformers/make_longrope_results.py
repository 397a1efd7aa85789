"""Writes tests/data/generate/phi3-short.jsonl: what transformers' generate gives where longrope changes its factors.

Usage: python tests/transformers/make_longrope_results.py
"""

import json
import random

import reference_models
import torch
from make_generate_results import DATA, stable_result

NAME = "phi3-short"
CONFIG = {"eos_token_id": 0, "max_new_tokens": 12, "min_new_tokens": 12}


def main() -> None:
    torch.manual_seed(0)
    model, chance = reference_models.load(DATA / "tiny" / NAME), random.Random(NAME)
    short = model.config.original_max_position_embeddings
    # The text becomes long never, for its last token, midway, for its second token, and from the start.
    greedy = [(length, 1) for length in (short - 11, short - 10, short - 5, short, short + 1)]
    lines = []
    for length, beams in [*greedy, (short - 11, 3), (short + 1, 3)]:
        fields = {"prompt": chance.choices(range(2, 45), k=length), "num_beams": beams}
        lines.append(json.dumps(stable_result(model, CONFIG, fields, chance), separators=(",", ":")) + "\n")
    (DATA / "generate" / f"{NAME}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
