"""What configuring chooses, and what it says, for each pairing of toolkit, card and host compiler."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

# From each toolkit's `nvcc --list-gpu-code`, but for 11.2, which is 11.8's without those that came later.
KNOWN = {
    "11.2": "35 37 50 52 53 60 61 62 70 72 75 80 86",
    "11.8": "35 37 50 52 53 60 61 62 70 72 75 80 86 87 89 90",
    "12.0": "50 52 53 60 61 62 70 72 75 80 86 87 89 90",
    "12.9": "50 52 53 60 61 62 70 72 75 80 86 87 89 90 100 101 103 120 121",
    "13.0": "75 80 86 87 88 89 90 100 110 103 120 121",
}
KEPLER, PASCAL, ADA = "3.5, Tesla K40c", "6.1, NVIDIA GeForce GTX 1070", "8.9, NVIDIA GeForce RTX 4090"
BLACKWELL = "12.0, NVIDIA GeForce RTX 5090"


@dataclass
class Outcome:
    failed: bool
    text: str
    targets: str | None
    host: str | None


class Machine:
    """A folder of stand-in programs, which is the whole PATH."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.install("g++", "")

    def install(self, name: str, script: str) -> None:
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def configure(self, version, cards=(), targets=None, *, cuda="ON", accepts="*", options=()) -> Outcome:
        self.install(
            "nvcc",
            f"""case "$1 $2" in
            --version*) echo "Cuda compilation tools, release {version}, V{version}.1" ;;
            --list-gpu-code*) printf 'sm_%s\\n' {KNOWN.get(version, "")} ;;
            -ccbin\\ {accepts}) ;;
            *) echo "#error -- unsupported GNU version! gcc versions later than 11 are not supported!" >&2; exit 1 ;;
            esac""",
        )
        if cards:
            self.install("nvidia-smi", "\n".join(f"echo '{card}'" for card in cards))
        command = [shutil.which("cmake"), f"-DUNSPOOL_CUDA={cuda}", f"-DCMAKE_CUDA_COMPILER={self.folder}/nvcc"]
        command += [*options, *([f"-DCMAKE_CUDA_ARCHITECTURES={targets}"] if targets else [])]
        command += ["-P", Path(__file__).with_name("choose.cmake")]
        result = subprocess.run(command, cwd=self.folder, env={"PATH": self.folder}, capture_output=True, text=True)
        text = " ".join(result.stderr.split())
        chosen = re.search(r"targets=\[(.*)\] host=\[(.*)\]", text)
        return Outcome(result.returncode != 0, text, chosen and chosen[1], chosen and Path(chosen[2]).name)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    ("version", "cards", "asked", "targets"),
    [
        ("11.2", [], None, "50;60-real;61-real;75-real;80"),
        ("11.8", [], None, "50;60-real;61-real;75-real;80-real;90"),
        ("12.9", [PASCAL], None, "50;60-real;61-real;75-real;80-real;90"),
        ("13.0", [ADA], None, "75-real;80-real;90"),
        ("11.8", [], "ends", "50-real;90"),
        ("13.0", [], "ends", "75-real;121"),
        ("13.0", [], "all-major", "75-real;80-real;90-real;100-real;110-real;120"),
        ("11.2", [], "all", "50-real;52-real;53-real;60-real;61-real;62-real;70-real;72-real;75-real;80-real;86"),
        ("12.0", [], "52-virtual;90a", "52-virtual;90a"),
        ("12.9", [ADA, PASCAL, ADA], "native", "89-real;61-real"),
        ("12.9", [BLACKWELL], "native", "120-real"),
        ("11.2", [ADA], "native", "86-real"),
    ],
)
def test_a_toolkit_that_serves_is_used_without_a_word(machine, version, cards, asked, targets):
    assert machine.configure(version, cards, asked).text == f"targets=[{targets}] host=[{machine.folder}/g++]"


def test_the_release_has_machine_code_for_every_card(machine):
    targets = machine.configure("12.9", targets="release").targets.split(";")
    built = [int(target.removesuffix("-real")) for target in targets]
    for card in (50, 52, 60, 61, 70, 75, 80, 86, 89, 90, 100, 103, 120, 121):
        assert any(target // 10 == card // 10 and target <= card for target in built), card
    assert any(target.isdigit() for target in targets)


@pytest.mark.parametrize(
    ("version", "cards", "asked", "words"),
    [
        ("13.0", [PASCAL], "native", ["CUDA 13.0 cannot", "GTX 1070", "6.1", "--targets 61-real 12.9"]),
        ("12.9", [KEPLER], "native", ["Tesla K40c", "5.0 or later"]),
        ("12.9", [], "native", ["no NVIDIA GPU answers"]),
        ("11.1", [], None, ["CUDA 11.1", "11.2 or later"]),
    ],
)
def test_a_toolkit_that_cannot_serve_is_an_error_or_with_auto_a_cpu_build(machine, version, cards, asked, words):
    insisting = machine.configure(version, cards, asked)
    assert insisting.failed
    automatic = machine.configure(version, cards, asked, cuda="AUTO")
    assert (automatic.failed, automatic.targets) == (False, "")
    assert "CPU only" in automatic.text
    for word in words:
        assert word in insisting.text and word in automatic.text


@pytest.mark.parametrize(
    ("version", "cards", "asked", "targets", "card"),
    [
        ("11.8", [BLACKWELL], "native", "90-virtual", "RTX 5090"),
        ("13.0", [PASCAL], None, "75-real;80-real;90", "GTX 1070"),
        ("13.0", [PASCAL, ADA], "native", "89-real", "GTX 1070"),
    ],
)
def test_a_card_without_machine_code_gets_a_warning(machine, version, cards, asked, targets, card):
    outcome = machine.configure(version, cards, asked)
    assert (outcome.failed, outcome.targets) == (False, targets)
    assert card in outcome.text and "CUDA 12.9 can" in outcome.text


@pytest.mark.parametrize(
    ("version", "asked", "words"),
    [
        ("13.0", "80;61-real", "target 61-real. CUDA 12.9 can"),
        ("12.0", "120", "target 120. CUDA 12.9 can"),
        ("12.9", "110", "CUDA 13.0 can"),
        ("13.0", "release", "target 50-real. CUDA 12.9 can"),
        ("11.8", "35", "5.0 or later"),
        ("12.9", "99", "No toolkit"),
        ("12.9", "sm_61", '"sm_61" in CMAKE_CUDA_ARCHITECTURES is not a target'),
        ("12.9", "6.1", "is not a target"),
    ],
)
def test_a_target_that_the_toolkit_lacks_is_refused(machine, version, asked, words):
    outcome = machine.configure(version, targets=asked, cuda="AUTO")
    assert outcome.failed and words in outcome.text


def test_the_toolkit_finds_the_cards_when_the_driver_is_too_old_to_tell(machine):
    machine.install("nvidia-smi", "echo 'Field \"compute_cap\" is not a valid field to query.'; exit 2")
    machine.install("__nvcc_device_query", "printf 52,86")
    assert machine.configure("11.8", targets="native").targets == "52-real;86-real"


def test_an_older_host_compiler_is_found_or_asked_for(machine):
    without = machine.configure("11.8", accepts="*/g++-11")
    assert without.failed and "Install g++-11" in without.text
    machine.install("g++-11", "")
    assert machine.configure("11.8", accepts="*/g++-11").host == "g++-11"
    assert machine.configure("11.8", accepts="*/g++-11", options=["-DCMAKE_CUDA_HOST_COMPILER=g++"]).failed
