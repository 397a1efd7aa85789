#!/usr/bin/env python3
"""Times unspool, llama.cpp and transformers on the same model shapes, with random weights.

The engines take turns, so that a change in the machine's load falls on all of them. Rates are medians over the rounds.
With --quantize, llama.cpp runs Q8_0 against int8 and Q4_0 against int4. With --gguf, both run the same file.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import transformers_peer
from llama_cpp_peer import LlamaBench, gguf_file
from random_gguf import FILE_TYPES
from workload import QUANTISATIONS, NotRunError, RunFailedError, Speed, Workload, json_from, markdown_table

PEERS = ("llama.cpp", "transformers")


@dataclass
class Result:
    shape: str
    engine: str
    median: Speed | None = None
    rounds: list[Speed] = field(default_factory=list)
    not_run: str | None = None
    failed: str | None = None


def measure_unspool(program: str, folder: Path, work: Workload) -> Speed:
    model = gguf_file(work, folder) if work.gguf else work.shape
    command = [program, "bench", str(model), "--json", "--device", work.device, "--batch", str(work.batch)]
    command += ["--prompt-tokens", str(work.prompt_tokens), "--max-tokens", str(work.max_tokens)]
    command += ["--repeats", str(work.repeats)]
    if work.quantize:
        command += ["--quantize", work.quantize]
    if work.threads:
        command += ["--threads", str(work.threads)]
    report = json_from(command)
    return Speed(report["prompt_tokens_per_s"], report["decode_tokens_per_s"])


def compare(engines: dict[str, Callable[[Workload], Speed]], work: Workload, rounds: int) -> list[Result]:
    results = [Result(work.shape.stem, engine) for engine in engines]
    for round_number in range(1, rounds + 1):
        for result in results:
            if result.not_run or result.failed:
                continue
            print(f"{result.shape}: {result.engine}, round {round_number} of {rounds}", file=sys.stderr)
            try:
                result.rounds.append(engines[result.engine](work))
            except NotRunError as reason:
                result.not_run = str(reason)
            except RunFailedError as reason:
                result.failed = str(reason)
    for result in results:
        if result.rounds and not result.failed:
            result.median = Speed(
                statistics.median(speed.prompt_tokens_per_s for speed in result.rounds),
                statistics.median(speed.decode_tokens_per_s for speed in result.rounds),
            )
    return results


def table(results: list[Result]) -> str:
    ours = {result.shape: result.median for result in results if result.engine == "unspool"}
    rows = [("Shape", "Engine", "Prompt tokens/s", "Decode tokens/s", "unspool's speed-up")]
    for result in results:
        speed, our_speed = result.median, ours[result.shape]
        if speed is None:
            note = f"failed: {result.failed}" if result.failed else f"not run: {result.not_run}"
            rows.append((result.shape, result.engine, "", "", note))
            continue
        prompt, decode = speed.prompt_tokens_per_s, speed.decode_tokens_per_s
        note = ""
        if our_speed and result.engine != "unspool":
            note = f"{our_speed.prompt_tokens_per_s / prompt:.2f}x, {our_speed.decode_tokens_per_s / decode:.2f}x"
        rows.append((result.shape, result.engine, f"{prompt:,.0f}", f"{decode:,.1f}", note))
    return markdown_table(rows)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("shapes", nargs="+", type=Path, help="config files, such as those in benchmarks/shapes")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="where all engines run")
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument("--quantize", choices=QUANTISATIONS, help="unset, the weights stay floats")
    weights.add_argument("--gguf", choices=FILE_TYPES, help="the type of a random file for unspool and llama.cpp")
    parser.add_argument("--prompt-tokens", type=int, default=32, help="for each sequence")
    parser.add_argument("--max-tokens", type=int, default=128, help="generated for each sequence")
    parser.add_argument("--batch", type=int, default=1, help="sequences at once")
    parser.add_argument("--threads", type=int, help="unset, each engine chooses")
    parser.add_argument("--rounds", type=int, default=3, help="how often each engine runs")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of unspool and llama.cpp in each round")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="the engines to compare with")
    parser.add_argument("--unspool", default="unspool", help="the unspool program")
    parser.add_argument("--llama-bench", type=Path, help="llama.cpp's llama-bench program")
    parser.add_argument("--json", action="store_true", help="print JSON, and send the table to standard error")
    arguments = parser.parse_args()
    for name in ("prompt_tokens", "max_tokens", "batch", "threads", "rounds", "repeats"):
        least = 2 if name == "max_tokens" else 1
        if (value := getattr(arguments, name)) is not None and value < least:
            parser.error(f"--{name.replace('_', '-')} must be at least {least}, not {value}")
    for shape in arguments.shapes:
        try:
            json.loads(shape.read_text())["model_type"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"{shape} is not a model's config file: {error!r}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    names = ("device", "prompt_tokens", "max_tokens", "batch", "threads", "quantize", "repeats", "gguf")
    settings = {name: getattr(arguments, name) for name in names}
    results: list[Result] = []
    for shape in arguments.shapes:
        with tempfile.TemporaryDirectory() as folder:
            engines: dict[str, Callable[[Workload], Speed]] = {
                "unspool": partial(measure_unspool, arguments.unspool, Path(folder)),
                "llama.cpp": LlamaBench(arguments.llama_bench, Path(folder)).measure,
                "transformers": transformers_peer.measure,
            }
            chosen = {name: engines[name] for name in ("unspool", *arguments.peers)}
            results += compare(chosen, Workload(shape, **settings), arguments.rounds)
    print(table(results), file=sys.stderr if arguments.json else sys.stdout)
    if arguments.json:
        print(json.dumps({**settings, "results": [asdict(result) for result in results]}))
    return 1 if any(result.failed for result in results) else 0


if __name__ == "__main__":
    sys.exit(main())
