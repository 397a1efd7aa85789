#!/usr/bin/env python3
"""Times unspool and CTranslate2 on a file of sentences, with beams, from loading to the last token.

Both compute in fp32 on the CPU and in bf16 on a GPU. Under either --quantize, CTranslate2 runs its int8.
CTranslate2 first tries each of its settings once, and keeps the fastest. Then the engines take turns, so that a change
in the machine's load falls on both. Times are medians over the rounds.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ctranslate2_peer
from workload import QUANTISATIONS, NotRunError, RunFailedError, Translation, TranslationJob, markdown_table

Engine = Callable[[TranslationJob], Translation]


def measure_unspool(program: str, job: TranslationJob) -> Translation:
    command = [program, "generate", job.model, "--input", str(job.sentences), "--prompt-prefix", job.prefix, "--json"]
    command += ["--num-beams", str(job.beams), "--max-tokens", str(job.max_tokens)]
    command += ["--device", job.device, "--dtype", "f32" if job.device == "cpu" else "bf16"]
    command += ["--threads", str(job.threads)]
    if job.quantize:
        command += ["--quantize", job.quantize]
    start, before = time.perf_counter(), os.times()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds, after = time.perf_counter() - start, os.times()
    if done.returncode != 0:
        raise RunFailedError(f"unspool's exit status is {done.returncode}: {done.stderr.strip()}")
    cpu_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    outputs = [json.loads(line)["choices"][0]["token_ids"] for line in done.stdout.splitlines()]
    return Translation(seconds, cpu_seconds, outputs)


def run(name: str, engine: Engine, job: TranslationJob) -> Translation:
    result = engine(job)
    print(f"{name}: {result.seconds:.2f} s, {result.cpu_seconds:.2f} s of CPU time", file=sys.stderr)
    return result


def table(rounds: dict[str, list[Translation]]) -> str:
    def median(name: str, clock: str) -> float:
        return float(statistics.median(getattr(result, clock) for result in rounds[name]))

    ours = rounds["unspool"][0].outputs
    rows = [("Engine", "Seconds", "CPU seconds", "Tokens", "Same outputs", "unspool's speed-up")]
    for name, results in rounds.items():
        outputs = results[0].outputs
        seconds, cpu_seconds = median(name, "seconds"), median(name, "cpu_seconds")
        same = f"{sum(a == b for a, b in zip(ours, outputs, strict=True))} of {len(ours)}"
        speed_up = f"{seconds / median('unspool', 'seconds'):.2f}x"
        if name == "unspool":
            same = speed_up = ""
        rows.append((name, f"{seconds:.2f}", f"{cpu_seconds:.2f}", f"{sum(map(len, outputs)):,}", same, speed_up))
    return markdown_table(rows)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("sentences", type=Path, help="a text file with one sentence a line")
    parser.add_argument("--model", default="google-t5/t5-small", help="a folder or a hub name")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="where both engines run")
    parser.add_argument("--quantize", choices=QUANTISATIONS, help="unset, the weights stay floats")
    parser.add_argument("--prompt-prefix", default="translate English to German: ", help="goes before each sentence")
    parser.add_argument("--num-beams", type=int, default=4, help="for each sentence")
    parser.add_argument("--max-tokens", type=int, default=128, help="the longest output")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for each engine")
    parser.add_argument("--rounds", type=int, default=3, help="how often each engine runs")
    parser.add_argument(
        "--peer-batches", type=int, nargs="+", default=[16, 32, 64], help="sizes for CTranslate2 to try"
    )
    parser.add_argument("--unspool", default="unspool", help="the unspool program")
    arguments = parser.parse_args()
    for name in ("num_beams", "max_tokens", "threads", "rounds"):
        if (value := getattr(arguments, name)) < 1:
            parser.error(f"--{name.replace('_', '-')} must be at least 1, not {value}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    job = TranslationJob(
        model=arguments.model,
        sentences=arguments.sentences,
        prefix=arguments.prompt_prefix,
        beams=arguments.num_beams,
        max_tokens=arguments.max_tokens,
        threads=arguments.threads,
        quantize=arguments.quantize,
        device=arguments.device,
    )
    peer = f"CTranslate2 {ctranslate2_peer.compute_type(job)}"
    try:
        with tempfile.TemporaryDirectory() as folder:
            peers: dict[str, Engine] = {
                f"{peer} ({tuning})": partial(ctranslate2_peer.measure, Path(folder), tuning)
                for tuning in ctranslate2_peer.tunings(job, arguments.peer_batches)
            }
            best = min(peers, key=lambda name: run(name, peers[name], job).seconds)
            engines: dict[str, Engine] = {"unspool": partial(measure_unspool, arguments.unspool), best: peers[best]}
            rounds: dict[str, list[Translation]] = {name: [] for name in engines}
            for _ in range(arguments.rounds):
                for name, engine in engines.items():
                    rounds[name].append(run(name, engine, job))
    except (NotRunError, RunFailedError, OSError) as reason:
        print(reason, file=sys.stderr)
        return 1
    print(table(rounds))
    return 0


if __name__ == "__main__":
    sys.exit(main())
