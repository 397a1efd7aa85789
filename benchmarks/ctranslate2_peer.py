"""Translates with CTranslate2 in fp32, which sorts the sentences by length and batches them."""

import importlib.util
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from workload import NotRunError, RunFailedError, Translation, TranslationJob


@dataclass(frozen=True)
class Tuning:
    batch: int
    # How many batches run at once. They share the job's threads.
    workers: int
    # Intel's library with packed weights, or else oneDNN.
    mkl: bool

    def __str__(self) -> str:
        return f"batch {self.batch}, {self.workers} at once, {'MKL' if self.mkl else 'oneDNN'}"


def tunings(job: TranslationJob, batches: list[int]) -> list[Tuning]:
    return [Tuning(batch, workers, mkl) for mkl in (False, True) for workers in {1, job.threads} for batch in batches]


def convert(job: TranslationJob, folder: Path) -> None:
    import ctranslate2
    import transformers

    ctranslate2.converters.TransformersConverter(job.model).convert(str(folder), quantization="float32", force=True)
    transformers.AutoTokenizer.from_pretrained(job.model).backend_tokenizer.save(str(folder / "tokenizer.json"))


def translate(job: TranslationJob, folder: Path, tuning: Tuning) -> Translation:
    os.environ["CT2_USE_MKL"] = os.environ["CT2_USE_EXPERIMENTAL_PACKED_GEMM"] = str(int(tuning.mkl))
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    import ctranslate2
    import tokenizers

    start, cpu_start = time.perf_counter(), time.process_time()
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    translator = ctranslate2.Translator(
        str(folder), compute_type="float32", inter_threads=tuning.workers, intra_threads=job.threads // tuning.workers
    )
    results = translator.translate_batch(
        [tokenizer.encode(job.prefix + line).tokens for line in job.sentences.read_text().splitlines()],
        max_batch_size=tuning.batch,
        beam_size=job.beams,
        max_decoding_length=job.max_tokens,
        return_end_token=True,
    )
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    ids = tokenizer.get_vocab()
    return Translation(seconds, cpu_seconds, [[ids[token] for token in result.hypotheses[0]] for result in results])


def measure(folder: Path, tuning: Tuning, job: TranslationJob) -> Translation:
    """Runs in a process of its own. The clock leaves out the conversion and Python's imports, but not the loading."""
    for package in ("ctranslate2", "torch", "transformers"):
        if importlib.util.find_spec(package) is None:
            raise NotRunError(f"the {package} package is not installed")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as process:
        try:
            if not (folder / "tokenizer.json").exists():
                process.submit(convert, job, folder).result()
            return process.submit(translate, job, folder, tuning).result()
        except (RuntimeError, ValueError, OSError, ImportError) as error:
            raise RunFailedError(str(error).partition("\n")[0]) from error
