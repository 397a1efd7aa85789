"""Time text in and vectors out, from Python, beside sentence-transformers and ONNX Runtime.

    python benchmarks/embed_speed.py sentence-transformers/all-MiniLM-L6-v2 --device cpu --threads 1 --onnx model.onnx
    python benchmarks/embed_speed.py benchmarks/shapes/bert-base.json --vocabulary vocab.txt --device cuda --texts 20000

The texts are runs of this manual's words, from a few words to a long paragraph. Each peer sorts them by length and
tries several batch sizes. The engines then take turns, and each one's best round counts. A bare config gets random
weights.
"""

import argparse
import functools
import json
import math
import os
import random
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer

import unspool

ROOT = Path(__file__).resolve().parents[1]
QUERY = "How do I resume a batch job that was interrupted?"
Embed = Callable[[list[str]], Any]


def make_texts(count: int) -> list[str]:
    """From 4 to 160 words, evenly spread on a logarithmic scale."""
    pages = sorted(ROOT.glob("docs/*.md"))
    words = [word for page in pages for word in page.read_text("utf-8").split() if word.rstrip(".,").isalpha()]
    draw = random.Random(0)
    lengths = [round(math.exp(draw.uniform(math.log(4), math.log(160)))) for _ in range(count)]
    return [" ".join(words[(start := draw.randrange(len(words) - length)) : start + length]) for length in lengths]


def write_random_model(config: Path, vocabulary: Path, folder: Path) -> None:
    transformers.BertModel(transformers.BertConfig.from_json_file(config)).save_pretrained(folder / "bare")
    shutil.copy(vocabulary, folder / "bare/vocab.txt")
    body = Transformer(str(folder / "bare"), max_seq_length=256)
    modules = [body, Pooling(json.loads(config.read_text())["hidden_size"]), Normalize()]
    SentenceTransformer(modules=modules, device="cpu").save(str(folder), create_model_card=False)


class Onnx:
    """The tokenizer's own Rust library, the session, and mean pooling in NumPy."""

    def __init__(self, path: str, peer: SentenceTransformer, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        own = peer.tokenizer.backend_tokenizer
        self.tokenizer = own.from_str(own.to_str())
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(peer.max_seq_length)

    def __call__(self, texts: list[str], batch_size: int) -> Any:
        ids = [each.ids for each in self.tokenizer.encode_batch_fast(texts)]
        order = np.argsort([len(each) for each in ids])
        pooled = []
        for first in range(0, len(ids), batch_size):
            rows = [ids[index] for index in order[first : first + batch_size]]
            tokens, mask = np.zeros((2, len(rows), len(rows[-1])), np.int64)
            for index, row in enumerate(rows):
                tokens[index, : len(row)], mask[index, : len(row)] = row, 1
            (hidden,) = self.session.run(
                None, {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask}
            )
            pooled.append((mask[:, None].astype(np.float32) @ hidden)[:, 0])
        vectors = np.concatenate(pooled)[np.argsort(order)]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def seconds_of(embed: Embed, texts: list[str], clock: Callable[[], float]) -> float:
    start = clock()
    embed(texts)
    return clock() - start


def compare(model: str, arguments: argparse.Namespace) -> None:
    on_gpu = arguments.device == "cuda"
    # On one thread, processor time leaves out whatever else the machine does.
    clock = time.process_time if arguments.threads == 1 and not on_gpu else time.perf_counter
    texts = make_texts(arguments.texts)
    dtype = torch.float16 if on_gpu else torch.float32
    peer = SentenceTransformer(model, device=arguments.device, model_kwargs={"dtype": dtype})
    own = unspool.Model(model, device=arguments.device, threads=arguments.threads, quantize=arguments.quantize)
    peers = {"sentence-transformers": peer.encode} if arguments.quantize == "none" else {}
    if arguments.onnx:
        peers["ONNX Runtime"] = Onnx(arguments.onnx, peer, arguments.threads or 0)

    engines: dict[str, Embed] = {"unspool": functools.partial(own.embed, truncate=True)}
    for name, encode in peers.items():
        sizes = (128, 256, 512, 1024, 2048) if on_gpu else (1, 2, 4, 8, 16, 32)
        candidates = {size: functools.partial(encode, batch_size=size) for size in sizes}
        candidates[sizes[0]](texts[: 4 * sizes[0]])
        best = min(sizes, key=lambda size: seconds_of(candidates[size], texts, clock))
        engines[f"{name}, batches of {best}"] = candidates[best]
    exact = peer.encode(texts[:256]).astype(np.float64)
    rounds = [
        {name: seconds_of(embed, texts, clock) for name, embed in engines.items()} for _ in range(arguments.rounds)
    ]

    print(f"{len(texts)} texts of {own.stats().prompt_tokens / len(texts) / arguments.rounds:.1f} tokens on average")
    for name, embed in engines.items():
        vectors = embed(texts[:256]).astype(np.float64)
        cosines = (vectors * exact).sum(axis=1) / np.linalg.norm(vectors, axis=1) / np.linalg.norm(exact, axis=1)
        query_ms = 1000 * statistics.median(seconds_of(embed, [QUERY], time.perf_counter) for _ in range(200))
        rate = len(texts) / min(each[name] for each in rounds)
        print(f"{name}: {rate:.1f} texts/s, one query in {query_ms:.3f} ms, least cosine {cosines.min():.5f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a hub name, a folder, or a bare config of BERT")
    parser.add_argument("--vocabulary", type=Path, help="the vocab.txt for a bare config")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--quantize", choices=["none", "int8"], default="none")
    parser.add_argument("--onnx", help="the same model for ONNX Runtime, in the same precision")
    parser.add_argument("--texts", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
        os.environ["RAYON_NUM_THREADS"] = str(arguments.threads)
    if not arguments.model.endswith(".json"):
        return compare(arguments.model, arguments)
    with tempfile.TemporaryDirectory() as folder:
        write_random_model(Path(arguments.model), arguments.vocabulary, Path(folder))
        compare(folder, arguments)


if __name__ == "__main__":
    main()
