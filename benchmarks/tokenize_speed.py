"""Time unspool's tokenizer and the `tokenizers` package on the same pieces of source code, on one thread.

Each round loads both afresh and encodes each piece once, so neither has seen the text. Times are thread CPU time: the
median over the pieces, from the best round.
"""

import argparse
import json
import os
import statistics
import subprocess
import sysconfig
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

PIECE_TOKENS = 2048


@dataclass
class Round:
    load_ms: float
    encode_ms: list[float]
    tokens: list[int]


def code_pieces(tokenizer_file: Path, count: int) -> list[str]:
    """The first PIECE_TOKENS tokens of modules of Python's standard library."""
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    pieces: list[str] = []
    for module in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        text = module.read_text(encoding="utf-8")[: 10 * PIECE_TOKENS]
        offsets = tokenizer.encode(text).offsets
        if len(offsets) > PIECE_TOKENS:
            pieces.append(text[: offsets[PIECE_TOKENS][0]])
        if len(pieces) == count:
            break
    return pieces


def time_unspool(program: Path, tokenizer_file: Path, pieces: list[str]) -> Round:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{index}.txt") for index in range(len(pieces))]
        for file, piece in zip(files, pieces, strict=True):
            file.write_bytes(piece.encode())
        output = subprocess.check_output([program, tokenizer_file, *files])
    load, *rows = map(json.loads, output.splitlines())
    return Round(load["load_ms"], [row["encode_ms"] for row in rows], [row["tokens"] for row in rows])


def time_reference(tokenizer_file: Path, pieces: list[str]) -> Round:
    start = time.thread_time()
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    result = Round((time.thread_time() - start) * 1e3, [], [])
    for piece in pieces:
        start = time.thread_time()
        [encoding] = tokenizer.encode_batch_fast([piece])  # Its fastest call, which tracks no offsets.
        result.encode_ms.append((time.thread_time() - start) * 1e3)
        result.tokens.append(len(encoding))
    return result


def report(name: str, rounds: list[Round]) -> None:
    load = min(each.load_ms for each in rounds)
    encode = min(statistics.median(each.encode_ms) for each in rounds)
    first = min(each.encode_ms[0] for each in rounds)
    print(f"{name:10}  load {load:6.1f} ms  {PIECE_TOKENS} tokens {encode:6.3f} ms  first call {first:6.3f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the built tokenize_benchmark")
    parser.add_argument("tokenizer", type=Path, help="a tokenizer.json")
    parser.add_argument("--pieces", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"

    pieces = code_pieces(arguments.tokenizer, arguments.pieces)
    ours, theirs = [], []
    for _ in range(arguments.rounds):
        ours.append(time_unspool(arguments.program.resolve(), arguments.tokenizer, pieces))
        theirs.append(time_reference(arguments.tokenizer, pieces))
    if ours[0].tokens != theirs[0].tokens:
        raise SystemExit("the two give different numbers of tokens")
    report("unspool", ours)
    report("tokenizers", theirs)


if __name__ == "__main__":
    main()
