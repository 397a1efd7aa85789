"""Measure speculative decoding on one CPU thread: copying code, fresh prose, and completing standard-library code.

Requests run one at a time. Times are the process's CPU time, the best of the rounds. Decoding time is what remains
after that of a run which stops at the first token, and so includes a draft model's reading of the prompts. The script
fails if speculation changes any output.
"""

import argparse
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

from token_healing import random_cuts
from workload import markdown_table

TOPICS = ("Write a short story about a lighthouse keeper.", "Explain why the seasons change.")


@dataclass(frozen=True)
class Run:
    seconds: float
    outputs: str
    accepted: int
    drafted: int


def chat(question: str, answer: str = "") -> str:
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n{answer}"


def copying(source: str) -> str:
    name = source.removeprefix("def ").partition("(")[0]
    return chat(f"Rename {name} to run, and change nothing else.\n```python\n{source}```", "```python\ndef run(")


def spoilt(unspool: str, model: str, folder: Path) -> str:
    """A copy of a Llama in 16 bits whose last norm is negated, so that it guesses the least likely token."""
    source = subprocess.run([unspool, "pull", model], capture_output=True, text=True, check=True).stdout.strip()
    weights = shutil.copytree(source, folder / "spoilt") / "model.safetensors"
    data = bytearray(weights.read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    first, end = json.loads(data[8:start])["model.norm.weight"]["data_offsets"]
    for high_byte in range(start + first + 1, start + end, 2):
        data[high_byte] ^= 0x80
    weights.write_bytes(data)
    return str(weights.parent)


def run(arguments: argparse.Namespace, prompts: list[str], max_tokens: int, flags: list[str]) -> Run:
    command = [arguments.unspool, "generate", arguments.model, "--input", "-", "--input-format", "jsonl", "--json"]
    command += ["--device", "cpu", "--threads", "1", "--max-batch", "1", *flags]
    fields = {"max_tokens": max_tokens, "temperature": arguments.temperature, "seed": 0, "logprobs": 0}
    lines = "".join(json.dumps({"prompt": prompt} | fields) + "\n" for prompt in prompts)
    before = os.times()
    done = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    counts = re.search(r"(\d+) of (\d+) drafted tokens accepted", done.stderr)
    accepted, drafted = map(int, counts.groups()) if counts else (0, 0)
    return Run(seconds, done.stdout, accepted, drafted)


def measure(arguments: argparse.Namespace, prompts: list[str], max_tokens: int) -> list[str]:
    baseline = [] if arguments.spoil else ["--speculate", "off"]
    drafts = ["--draft", arguments.draft] if arguments.draft else []
    settings = ((1, baseline), (max_tokens, baseline), (1, drafts), (max_tokens, drafts))
    rounds = [[run(arguments, prompts, *each) for each in settings] for _ in range(arguments.rounds)]
    start_off, off, start_on, on = (min(runs, key=lambda each: each.seconds) for runs in zip(*rounds, strict=True))
    if on.outputs != off.outputs:
        raise SystemExit("speculation changed an output")
    tokens = sum(len(json.loads(line)["choices"][0]["token_ids"]) for line in on.outputs.splitlines())
    plain, speculating = off.seconds - start_off.seconds, on.seconds - start_on.seconds
    return [
        str(tokens),
        f"{on.accepted} of {on.drafted}" + (f", {on.accepted / on.drafted:.0%}" if on.drafted else ""),
        f"{plain:.2f}",
        f"{speculating:.2f}",
        f"{plain / speculating:.2f}",
        f"{off.seconds / on.seconds:.2f}",
    ]


def main() -> None:
    work = {
        "copy": ([copying(inspect.getsource(each)) for each in (shlex.quote, textwrap.indent)], 128),
        "prose": ([chat(topic) for topic in TOPICS], 128),
        "code": ([cut.before for cut in random_cuts(count=10, context_characters=600, seed=0)], 32),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unspool", default="unspool", help="the unspool program")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="one that takes ChatML")
    parser.add_argument("--draft", help="a draft model")
    parser.add_argument("--spoil", action="store_true", help="make its guesses fail, and compare with no draft model")
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--work", nargs="+", choices=list(work), default=list(work))
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if arguments.spoil and not arguments.draft:
        parser.error("--spoil needs --draft")
    heading = ["Work", "Tokens", "Drafts accepted", "Off, s", "On, s", "Speed-up", "With load and prompts"]
    with tempfile.TemporaryDirectory() as folder:
        if arguments.spoil:
            arguments.draft = spoilt(arguments.unspool, arguments.draft, Path(folder))
        print(markdown_table([heading, *([name, *measure(arguments, *work[name])] for name in arguments.work)]))


if __name__ == "__main__":
    main()
