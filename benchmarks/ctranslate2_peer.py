"""Translates with CTranslate2, which sorts the sentences by length and batches them."""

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
    # On the CPU, MKL (with packed weights) or oneDNN.
    library: str

    def __str__(self) -> str:
        return f"batch {self.batch}, {self.workers} at once, {self.library}"


def tunings(job: TranslationJob, batches: list[int]) -> list[Tuning]:
    libraries, workers = (("oneDNN", "MKL"), {1, job.threads}) if job.device == "cpu" else (("cuBLAS",), {1})
    return [Tuning(batch, count, library) for library in libraries for count in workers for batch in batches]


def compute_type(job: TranslationJob) -> str:
    floats = "float32" if job.device == "cpu" else "bfloat16"
    return f"int8_{floats}" if job.quantize else floats


def convert(job: TranslationJob, folder: Path) -> None:
    import ctranslate2
    import transformers

    converter = ctranslate2.converters.TransformersConverter(job.model)
    converter.convert(str(folder), quantization=compute_type(job), force=True)
    transformers.AutoTokenizer.from_pretrained(job.model).backend_tokenizer.save(str(folder / "tokenizer.json"))


def translate(job: TranslationJob, folder: Path, tuning: Tuning) -> Translation:
    os.environ["CT2_USE_MKL"] = os.environ["CT2_USE_EXPERIMENTAL_PACKED_GEMM"] = str(int(tuning.library == "MKL"))
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    import ctranslate2
    import tokenizers

    start, cpu_start = time.perf_counter(), time.process_time()
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    translator = ctranslate2.Translator(
        str(folder),
        device=job.device,
        compute_type=compute_type(job),
        inter_threads=tuning.workers,
        intra_threads=job.threads // tuning.workers,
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
