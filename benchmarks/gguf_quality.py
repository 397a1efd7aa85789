"""Compare unspool and llama.cpp on the same GGUF files, by KL divergence from the published weights.

The baseline, the texts and the divergence are those of quality.py. llama-perplexity cuts the text into passages and
scores the second half of each, and unspool is scored on the same tokens.
"""

import argparse
import math
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from quality import (
    ALTERNATIVES,
    Passage,
    Prediction,
    actual_of,
    baseline_of,
    divergence,
    download,
    passages_of,
    unspool_predictions,
)
from workload import markdown_table


def read_llama_logits(path: Path) -> tuple[list[Passage], list[Prediction]]:
    """A row of the file is a scale, a minimum and a 16-bit code for each log-probability."""
    length, vocabulary, count = map(int, np.fromfile(path, np.int32, 3, offset=8))
    passages = np.fromfile(path, np.int32, count * length, offset=20).reshape(count, length).tolist()
    row = np.dtype([("scale", "f4"), ("minimum", "f4"), ("codes", "u2", vocabulary + vocabulary % 2)])
    stored = np.fromfile(path, row, offset=20 + 4 * count * length).reshape(count, -1)
    predictions = []
    for passage, rows in zip(passages, stored, strict=True):
        logprobs = torch.from_numpy(rows["codes"] * rows["scale"][:, None] + rows["minimum"][:, None])
        top = logprobs[:, :vocabulary].topk(ALTERNATIVES)
        predictions.append(Prediction(actual_of(logprobs, passage[length // 2 :]), top.indices, top.values))
    return passages, predictions


def second_half(prediction: Prediction, length: int) -> Prediction:
    return Prediction(*(each[length // 2 :] for each in (prediction.actual, prediction.top_ids, prediction.top)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the original: a folder or a hub name")
    parser.add_argument("files", type=Path, nargs="+", help="GGUF files of it")
    parser.add_argument("--unspool", type=Path, default=Path("unspool"), help="the program")
    parser.add_argument("--llama-perplexity", default="llama-perplexity", help="llama.cpp's program")
    parser.add_argument("--device", default="cpu", help="for unspool; the others run on the CPU")
    parser.add_argument("--tier", default="auto")
    parser.add_argument("--passages", type=int, default=6, help="of prose, and again of code")
    parser.add_argument("--tokens", type=int, default=256, help="in each passage")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.passages < 2 or arguments.tokens < 4:
        parser.error("--passages must be at least 2, and --tokens at least 4")
    torch.set_num_threads(arguments.threads)
    transformers.logging.disable_progress_bar()

    folder, length = download(arguments.model), arguments.tokens
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = passages_of(folder, arguments.passages, length)
    text = "".join(tokenizer.decode(each, skip_special_tokens=True) for each in texts["prose"] + texts["code"])
    flags = ["--device", arguments.device, "--tier", arguments.tier, "--threads", str(arguments.threads)]
    baseline: list[torch.Tensor] = []
    rows = [["File", "MB", "unspool: KL", "llama.cpp: KL", "Difference"]]
    for file in arguments.files:
        with tempfile.TemporaryDirectory() as scratch:
            text_file, logits_file = Path(scratch, "text"), Path(scratch, "logits")
            text_file.write_text(text)
            command = [arguments.llama_perplexity, "-m", file, "-f", text_file, "--kl-divergence-base", logits_file]
            command += ["-c", str(length), "-b", str(length), "-t", str(arguments.threads), "-ngl", "0", "--no-escape"]
            # Its own kernels: a build with BLAS gives that library the batches of 32 tokens or more.
            done = subprocess.run([*command, "-ub", "16"], capture_output=True, text=True)
            if done.returncode != 0:
                raise SystemExit(done.stderr)
            passages, theirs = read_llama_logits(logits_file)
        # llama-perplexity writes any begin token over the first of each passage.
        begin = tokenizer("").input_ids[:1]
        passages = [begin + passage[len(begin) :] for passage in passages]
        baseline = baseline or [each[length // 2 :].clone() for each in baseline_of(folder, passages)]
        ours = [second_half(each, length) for each in unspool_predictions(arguments.unspool, file, passages, flags)]
        mine, other = (
            torch.tensor([divergence(*pair) for pair in zip(baseline, predictions, strict=True)])
            for predictions in (ours, theirs)
        )
        error = float((mine - other).std()) / math.sqrt(len(passages))
        cells = [f"{mine.mean():.4f}", f"{other.mean():.4f}", f"{(mine - other).mean():+.4f} ± {error:.4f}"]
        rows.append([file.stem, f"{file.stat().st_size / 1e6:.0f}", *cells])
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
