"""Times generating from Python against `unspool bench`, and `import unspool`. Run it where the package is installed.

Each round runs both in fresh processes, which load the model, warm up and time the same requests. MODEL may be a bare
config file.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import unspool

REPEATS = 5


def command_ms(arguments: argparse.Namespace, batch: int) -> float:
    flags = {"device": arguments.device, "threads": arguments.threads, "batch": batch, "max-batch": batch}
    flags |= {"prompt-tokens": arguments.prompt_tokens, "max-tokens": arguments.max_tokens, "repeats": REPEATS}
    words = [f"--{name}={value}" for name, value in flags.items() if value]
    command = [sys.executable, "-m", "unspool", "bench", arguments.model, "--json", *words]
    return float(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["total_ms"])


def python_ms(arguments: argparse.Namespace, batch: int, streams: bool) -> tuple[float, float]:
    """The medians of the call's time, and of the part of it that the engine's own clock does not see."""
    model = unspool.Model(
        arguments.model,
        device=arguments.device,
        threads=arguments.threads,
        max_batch=batch,
        allow_random_weights=True,
        speculate=False,
        prefix_cache=False,
    )
    fields: unspool.Fields = {"max_tokens": arguments.max_tokens, "ignore_eos": True}
    ids = random.Random(0)
    totals, extras = [], []
    for _ in range(1 + REPEATS):
        prompts = [ids.choices(range(model.info.vocabulary), k=arguments.prompt_tokens) for _ in range(batch)]
        start = time.perf_counter()
        if streams:
            stream = model.stream(prompts[0], **fields)
            for _chunk in stream:
                pass
            results = [stream.result()]
        else:
            results = model.generate(prompts, **fields)
        totals.append((time.perf_counter() - start) * 1000)
        extras.append(totals[-1] - max(result.total_ms for result in results))
        assert all(len(result.token_ids) == arguments.max_tokens for result in results)
    return statistics.median(totals[1:]), statistics.median(extras[1:])


def import_ms() -> float:
    code = "import time; start = time.perf_counter(); import unspool; print(time.perf_counter() - start)"
    return 1000 * statistics.median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(9))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--prompt-tokens", type=int, default=128)
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    print(f"import unspool: {import_ms():.0f} ms\n")
    print("| Call | Batch | Command, ms | Python, ms | Difference | Outside the engine, ms |\n" + "|---" * 6 + "|")
    for call, batch in (("generate", 1), ("stream", 1), ("generate", arguments.batch)):
        rounds = []
        for _ in range(arguments.rounds):
            command = command_ms(arguments, batch)
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                rounds.append((command, *process.submit(python_ms, arguments, batch, call == "stream").result()))
        command, python, extra = map(statistics.median, zip(*rounds, strict=True))
        print(f"| `{call}` | {batch} | {command:.1f} | {python:.1f} | {python / command - 1:+.1%} | {extra:.2f} |")


if __name__ == "__main__":
    main()
