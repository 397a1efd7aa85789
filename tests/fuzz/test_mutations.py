"""A short seeded run of each reader that scripts/fuzz fuzzes."""

import struct
import subprocess

import pytest
from cuda_files import NEEDED, elf, fatbin, library
from seeds import SEEDS, write_seeds

MUTATIONS = 4000


def mutate(unspool_bin, reader, count, files) -> list[int]:
    """How many of the files, and of their mutations, are accepted."""
    command = [unspool_bin / "fuzz_mutate", reader, str(count), *files]
    return list(map(int, subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300).stdout.split()))


@pytest.mark.parametrize("reader", SEEDS)
def test_a_mutated_file_is_read_or_refused(unspool_bin, tmp_path, reader):
    seeds = write_seeds(reader, tmp_path)
    sound, accepted = mutate(unspool_bin, reader, MUTATIONS, seeds)
    assert sound == len(seeds)
    assert 0.02 < accepted / MUTATIONS < 0.9


def needing_one_name_many_times() -> bytes:
    content = bytearray(library(needed=["x" * 100_000] + ["y"] * 5000))
    first_entry = 64 + 2 * 56
    content[first_entry : first_entry + 16 * 5001] = struct.pack("<qQ", NEEDED, 1) * 5001
    return bytes(content)


# Small files that would take time or memory in the square of their size.
@pytest.mark.parametrize(
    "content",
    [needing_one_name_many_times(), elf({".rodata": fatbin("sm_61")[:8] * 1000})],
    ids=["one name many times", "false starts"],
)
def test_an_elf_file_that_multiplies_the_work_is_refused(unspool_bin, tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert mutate(unspool_bin, "elf", 0, [tmp_path / "file"]) == [0, 0]
