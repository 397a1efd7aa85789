"""Times transformers' generate() on random weights: fp32 on the CPU, and the config's format on a GPU."""

import importlib.util
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from workload import NotRunError, RunFailedError, Speed, Workload


class Clock:
    """A streamer. generate() hands it the prompt, and then each step's tokens once they are on the host."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def generate(work: Workload) -> Speed:
    import torch
    import transformers

    if work.device == "cuda" and not torch.cuda.is_available():
        raise NotRunError("torch finds no GPU")
    if work.threads:
        torch.set_num_threads(work.threads)
    config = transformers.AutoConfig.from_pretrained(work.shape)
    auto_model: Any = transformers.AutoModelForCausalLM
    with torch.device(work.device):
        model = auto_model.from_config(config, dtype=torch.float32 if work.device == "cpu" else config.dtype).eval()
        prompts = torch.randint(config.vocab_size, (work.batch, work.prompt_tokens))
    model.generation_config.eos_token_id = None

    for new_tokens in (2, work.max_tokens):  # The first run warms up.
        clock = Clock()
        model.generate(
            prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=new_tokens, do_sample=False, streamer=clock
        )
    start, first, *later = clock.times
    return Speed(work.batch * work.prompt_tokens / (first - start), work.batch * len(later) / (later[-1] - first))


def measure(work: Workload) -> Speed:
    """Runs in a process of its own, whose threads and memory are gone before the next engine starts."""
    if work.quantize or work.gguf:
        raise NotRunError("it is timed without quantisation only")
    for package in ("torch", "transformers"):
        if importlib.util.find_spec(package) is None:
            raise NotRunError(f"the {package} package is not installed")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(generate, work).result()
        except (RuntimeError, ValueError, OSError, ImportError) as error:
            raise RunFailedError(str(error).partition("\n")[0]) from error
