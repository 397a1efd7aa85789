"""Checks built files through cuobjdump, nvdisasm and readelf, which must be on PATH."""

import argparse
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

# What a release promises. It is stated apart from the list in cmake/CudaTargets.cmake so that each checks the other.
RELEASE_MACHINE_CODE = {50, 60, 61, 70, 75, 80, 86, 90, 100, 120}
RELEASE_PTX = {90}
RELEASE_BYTES = 100_000_000
# The C and C++ runtimes, and the libraries of cmake/Dependencies.cmake. None is NVIDIA's.
RELEASE_LIBRARIES = re.compile(
    r"ld-linux|lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+"
    r"|crypto|csv|curl|edit|fmt|hwy|icudata|icuuc|pcre2-8|sentencepiece|utf8proc|zip)\.so"
)

# Half precision runs at 1/64 of the fp32 rate on 6.1.
HALF_MULTIPLY = re.compile(r"\b(HMUL2|HFMA2)")
# sincosf reduces large angles in an array of seven words. A spill would make the frame larger.
SINCOS_KERNEL = "embed_kernel"
SINCOS_STACK_BYTES = 32


def output_of(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed: {result.stderr.strip()}")
    return result.stdout


def targets_in(listing: str) -> Counter[int]:
    """Counts the files of each target in the output of cuobjdump --list-elf or --list-ptx."""
    return Counter(int(number) for number in re.findall(r"\.sm_(\d+)\.(?:cubin|ptx)$", listing, re.MULTILINE))


def memory_faults(usage: str) -> dict[str, str | None]:
    """Maps each function in the output of cuobjdump --dump-resource-usage to its fault, if it has one."""
    faults: dict[str, str | None] = {}
    for name, stack, local in re.findall(r"Function (\S+):\s+REG:\d+ STACK:(\w+) SHARED:\d+ LOCAL:(\d+)", usage):
        allowed = SINCOS_STACK_BYTES if SINCOS_KERNEL in name else 0
        spills = not stack.isdigit() or int(stack) > allowed or int(local) > 0
        faults[name] = f"spills or uses local memory (stack {stack}, local {local} bytes)" if spills else None
    return faults


def half_multipliers(disassembly: str) -> list[str]:
    _, *parts = re.split(r"Function : (\S+)", disassembly)
    return [name for name, code in zip(parts[::2], parts[1::2], strict=True) if HALF_MULTIPLY.search(code)]


def old_card_faults(files: list[Path]) -> list[str]:
    faults = []
    kernels: Counter[int] = Counter()
    for file in files:
        for target in sorted(targets_in(output_of("cuobjdump", "--list-elf", file))):
            if target >= 70:
                continue
            dump = ("cuobjdump", f"--gpu-architecture=sm_{target}", file)
            memory = memory_faults(output_of(*dump, "--dump-resource-usage"))
            kernels[target] += len(memory)
            faults += [f"sm_{target}: {name} {fault}" for name, fault in memory.items() if fault]
            multipliers = half_multipliers(output_of(*dump, "--dump-sass"))
            faults += [f"sm_{target}: {name} multiplies in half precision" for name in multipliers]
    if kernels.total() == 0:
        return ["There is no machine code for capability 5.x or 6.x to check"]
    print("Checked", ", ".join(f"{count} kernels for sm_{target}" for target, count in kernels.items()))
    return faults


def release_faults(size: int, dynamic_section: str, elf_listing: str, ptx_listing: str) -> list[str]:
    faults = []
    if size >= RELEASE_BYTES:
        faults.append(f"The binary has {size} bytes, and must have fewer than {RELEASE_BYTES}")
    # The static runtime opens the driver on first use. Linking to it would stop the binary on a machine without one.
    needed = re.findall(r"\(NEEDED\).*\[(.+)\]", dynamic_section)
    faults += [f"The binary needs {name}" for name in needed if not RELEASE_LIBRARIES.match(name)]
    for kind, listing, promised in (
        ("machine code", elf_listing, RELEASE_MACHINE_CODE),
        ("PTX", ptx_listing, RELEASE_PTX),
    ):
        counts = targets_in(listing)
        sources = max([1, *counts.values()])
        faults += [
            f"The binary has {kind} for sm_{target} from {counts[target]} of {sources} source files"
            for target in sorted(promised)
            if counts[target] < sources
        ]
    return faults


def inspect_release(file: Path) -> list[str]:
    size = file.stat().st_size
    print(f"{file} has {size / 1e6:.1f} MB")
    listings = [output_of("cuobjdump", option, file) for option in ("--list-elf", "--list-ptx")]
    return release_faults(size, output_of("readelf", "--dynamic", file), *listings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["old-cards", "release"])
    parser.add_argument("files", nargs="+", type=Path)
    arguments = parser.parse_args()
    if arguments.check == "old-cards":
        faults = old_card_faults(arguments.files)
    else:
        faults = [fault for file in arguments.files for fault in inspect_release(file)]
    if faults:
        sys.exit(re.sub(r"\b_Z\w+", lambda symbol: output_of("c++filt", symbol[0]).strip(), "\n".join(faults)))


if __name__ == "__main__":
    main()
