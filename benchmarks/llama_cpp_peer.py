"""Times llama.cpp through llama-bench, on a random GGUF file of the shape, at the best of its settings."""

import importlib.util
import json
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path

from random_gguf import ARCHITECTURES, write_gguf
from workload import NotRunError, Speed, Workload, json_from

DEFAULT_MICRO_BATCH = 512
NEAREST_FILE_TYPES = {None: "F16", "int8": "Q8_0", "int4": "Q4_0"}


@dataclass(frozen=True)
class Settings:
    """llama-bench tries every value of a list with commas."""

    flash_attention: str
    micro_batch: str
    # On a GPU, whether independent kernels of a step run side by side.
    graph_optimisation: bool = False


def candidates(work: Workload, is_prompt: bool) -> list[Settings]:
    if is_prompt:
        return [
            Settings("0,1", ",".join(map(str, {DEFAULT_MICRO_BATCH, max(DEFAULT_MICRO_BATCH, work.prompt_tokens)})))
        ]
    plain = Settings("0,1", str(DEFAULT_MICRO_BATCH))
    return [plain, Settings("1", plain.micro_batch, graph_optimisation=True)] if work.device == "cuda" else [plain]


@dataclass
class LlamaBench:
    program: Path | None
    # Keeps the GGUF files.
    folder: Path
    # The first measurement of a workload tries every candidate, for the prompt and for decoding. Later ones use these.
    best: dict[tuple[Workload, bool], Settings] = field(default_factory=dict)

    def measure(self, work: Workload) -> Speed:
        return Speed(self.rate(work, is_prompt=True), self.rate(work, is_prompt=False))

    def rate(self, work: Workload, is_prompt: bool) -> float:
        known = self.best.get((work, is_prompt))
        rates: dict[Settings, float] = {}
        for settings in [known] if known else candidates(work, is_prompt):
            rates |= self.run(work, is_prompt, settings)
        best = self.best[work, is_prompt] = max(rates, key=lambda settings: rates[settings])
        if not known:
            print(f"llama.cpp's best for {'the prompt' if is_prompt else 'decoding'}: {best}", file=sys.stderr)
        return rates[best]

    def run(self, work: Workload, is_prompt: bool, settings: Settings) -> dict[Settings, float]:
        # unspool's first token comes from the prompt's pass, so its decoding rate covers one step fewer.
        prompt, steps, depth = (work.prompt_tokens, 0, 0) if is_prompt else (0, work.max_tokens - 1, work.prompt_tokens)
        command = [str(self.program), "-m", str(self.model(work)), "-o", "json", "-r", str(work.repeats)]
        command += ["-p", str(prompt), "-n", str(steps), "-d", str(depth), "-b", str(max(2048, prompt))]
        command += ["-fa", settings.flash_attention, "-ub", settings.micro_batch]
        command += ["-ngl", "999"] if work.device == "cuda" else ["-ngl", "0", "-dev", "none"]
        if work.threads:
            command += ["-t", str(work.threads)]
        tests = json_from(command, {"GGML_CUDA_GRAPH_OPT": str(int(settings.graph_optimisation))})
        if work.device == "cuda" and not tests[0]["gpu_info"]:
            raise NotRunError("this llama-bench finds no GPU")
        return {
            Settings(str(int(test["flash_attn"])), str(test["n_ubatch"]), settings.graph_optimisation): float(
                statistics.median(test["samples_ts"])
            )
            for test in tests
        }

    def model(self, work: Workload) -> Path:
        if self.program is None:
            raise NotRunError("no --llama-bench was given")
        if work.batch > 1:
            raise NotRunError("llama-bench runs one sequence at a time")
        return gguf_file(work, self.folder)


def gguf_file(work: Workload, folder: Path) -> Path:
    """Writes it on first use."""
    config = json.loads(work.shape.read_text())
    if config["model_type"] not in ARCHITECTURES:
        raise NotRunError(f"no GGUF layout for {config['model_type']}")
    if importlib.util.find_spec("gguf") is None:
        raise NotRunError("the gguf package is not installed")
    file_type = work.gguf or NEAREST_FILE_TYPES[work.quantize]
    path = folder / f"{work.shape.stem}-{file_type}.gguf"
    if not path.exists():
        write_gguf(config, file_type, path)
    return path
