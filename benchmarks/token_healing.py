"""Measure token healing: cut modules of Python's standard library at random places, complete each line greedily with
and without healing, and report the share of lines that come out exactly as they were written.
"""

import argparse
import json
import math
import random
import statistics
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

Z_95 = statistics.NormalDist().inv_cdf(0.975)


@dataclass
class Cut:
    before: str
    rest_of_line: str


def random_cuts(count: int, context_characters: int, seed: int) -> list[Cut]:
    """The cursor stands before any character of a line that is not blank, so it may be inside the indent."""
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    texts = [module.read_text(encoding="utf-8") for module in modules]
    generator = random.Random(seed)
    cuts: list[Cut] = []
    while len(cuts) < count:
        text = generator.choices(texts, weights=[len(text) for text in texts])[0]
        cursor = generator.randrange(len(text))
        rest = text[cursor:].partition("\n")[0]
        if cursor >= context_characters and rest.strip():
            start = text.find("\n", cursor - context_characters, cursor) + 1 or cursor - context_characters
            cuts.append(Cut(text[start:cursor], rest))
    return cuts


def completions(arguments: argparse.Namespace, cuts: list[Cut], *, healing: bool) -> list[str]:
    fields = {"token_healing": healing, "stop": "\n", "temperature": 0, "max_tokens": arguments.max_tokens}
    lines = "".join(json.dumps({"prompt": cut.before} | fields) + "\n" for cut in cuts)
    command = [arguments.unspool, "generate", arguments.model, "--input", "-", "--input-format", "jsonl", "--json"]
    output = subprocess.check_output([*command, "--device", arguments.device], input=lines.encode())
    return [json.loads(line)["choices"][0]["text"] for line in output.splitlines()]


def wilson_interval(hits: int, count: int) -> tuple[float, float]:
    centre = hits + Z_95**2 / 2
    spread = Z_95 * math.sqrt(hits * (count - hits) / count + Z_95**2 / 4)
    return (centre - spread) / (count + Z_95**2), (centre + spread) / (count + Z_95**2)


def describe(exact: list[bool]) -> str:
    low, high = wilson_interval(sum(exact), len(exact))
    return f"{sum(exact)} of {len(exact)} lines, {sum(exact) / len(exact):.1%} (95% interval {low:.1%} to {high:.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unspool", default="unspool", help="the unspool program")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--cuts", type=int, default=250)
    parser.add_argument("--context-characters", type=int, default=400, help="about four to a token")
    parser.add_argument("--max-tokens", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.cuts < 2:
        parser.error("--cuts must be 2 or more")

    cuts = random_cuts(arguments.cuts, arguments.context_characters, arguments.seed)
    plain, healed = (
        [text == cut.rest_of_line for text, cut in zip(completions(arguments, cuts, healing=on), cuts, strict=True)]
        for on in (False, True)
    )
    gains = [int(after) - int(before) for before, after in zip(plain, healed, strict=True)]
    gain, spread = statistics.mean(gains), Z_95 * statistics.stdev(gains) / math.sqrt(len(gains))
    print(f"without healing: {describe(plain)}")
    print(f"with healing:    {describe(healed)}")
    print(
        f"paired: {gains.count(1)} lines won and {gains.count(-1)} lost, {100 * gain:+.1f} points "
        f"(95% interval {100 * (gain - spread):+.1f} to {100 * (gain + spread):+.1f})"
    )


if __name__ == "__main__":
    main()
