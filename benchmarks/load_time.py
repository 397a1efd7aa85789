"""Times loading a full-size checkpoint from the file cache, and reports the memory that it takes on the GPU.

The checkpoint has random bf16 weights, or with --gguf is a random file of that type. It is written to FOLDER first,
unless it is there already.
"""

import argparse
import json
import shutil
import subprocess
import time
from pathlib import Path

import torch
from random_gguf import FILE_TYPES, write_gguf
from transformers import AutoConfig, AutoModelForCausalLM


def write_checkpoint(shape: Path, folder: Path) -> None:
    shutil.copy(shape, folder / "config.json")
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    tensors = {}
    size = 0
    for name, tensor in model.named_parameters():
        tensors[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": [size, size + 2 * tensor.numel()]}
        size += 2 * tensor.numel()
    header = json.dumps(tensors).encode()
    header += b" " * (-len(header) % 8)
    block = (torch.randn(2**24) * 0.02).bfloat16().view(torch.uint8).numpy().tobytes()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for start in range(0, size, len(block)):
            file.write(block[: size - start])


def used_bytes() -> int:
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query)) * 2**20


def measure(unspool: str, model: Path, quantize: str, context: int) -> str:
    command = [unspool, "bench", str(model), "--device", "cuda", "--quantize", quantize, "--json", "--max-tokens", "1"]
    start = time.perf_counter()
    subprocess.run([*command, "--prompt-tokens", "1"], check=True, capture_output=True)
    seconds = time.perf_counter() - start

    idle = most = used_bytes()
    with subprocess.Popen([*command, "--prompt-tokens", str(context - 1)], stdout=subprocess.PIPE) as run:
        while run.poll() is None:
            most = max(most, used_bytes())
        report = json.loads(run.communicate()[0])
    allocated = report["weight_bytes"] + report["workspace_bytes"] + report["cache_bytes"]
    return f"| {report['quantize']} | {seconds:.1f} s | {allocated / 1e9:.2f} GB | {(most - idle) / 1e9:.2f} GB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", type=Path, help="a config file")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--quantize", nargs="*", default=["int8", "int4"])
    parser.add_argument("--gguf", choices=FILE_TYPES)
    parser.add_argument("--context", type=int, default=8192)
    parser.add_argument("--unspool", default="unspool")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if arguments.gguf:
        file = arguments.folder / f"{arguments.shape.stem}-{arguments.gguf}.gguf"
        if not file.exists():
            write_gguf(json.loads(arguments.shape.read_text()), arguments.gguf, file)
        print(measure(arguments.unspool, file, "none", arguments.context))
        return
    if not (arguments.folder / "model.safetensors").exists():
        write_checkpoint(arguments.shape, arguments.folder)
    for quantize in arguments.quantize:
        print(measure(arguments.unspool, arguments.folder, quantize, arguments.context), flush=True)


if __name__ == "__main__":
    main()
