"""`unspool doctor FILE`: which code a file holds, and where that runs."""

import os
import random

import pytest
from cuda_files import CUDA, OBJECT, PROGRAM, archive, elf, fatbin, library

CARDS = [50, 52, 60, 61, 70, 75, 80, 86, 89, 90, 100, 103, 110, 120, 121]
TWO = fatbin("sm_61", "compute_75")


def targets(file: dict) -> dict:
    return {code["target"]: code["count"] for code in file["code"]}


@pytest.mark.parametrize(
    ("target", "cards"),
    [
        ("sm_50", [50, 52]),
        ("sm_61", [61]),
        ("sm_80", [80, 86, 89]),
        ("sm_86", [86, 89]),
        ("sm_90a", [90]),
        ("sm_100a", [100]),
        ("sm_100f", [100, 103]),
        ("compute_89", [89, 90, 100, 103, 110, 120, 121]),
        ("compute_90a", [90]),
        ("compute_100f", [100, 103]),
        ("compute_103f", [103]),
    ],
)
def test_where_each_kind_of_target_runs(doctor, target, cards):
    driver = " ".join(map(str, [0, 13000, *CARDS]))
    report = doctor.report(doctor.file("a.so", library(fatbin(target))), driver=driver, status=1)
    [file] = report["files"]
    assert targets(file) == {target: 1}
    form = "as_ptx" if target.startswith("compute") else "as_machine_code"
    assert [card for card, fit in zip(CARDS, file["gpus"], strict=True) if fit[form]] == cards
    assert len(report["problems"]) == len(CARDS) - len(cards)


@pytest.mark.parametrize(
    ("content", "kind", "count"),
    [
        (library(TWO, TWO), "shared library", 2),
        (library(TWO, kind=PROGRAM), "program", 1),
        (elf({"__nv_relfatbin": TWO}, kind=OBJECT), "object", 1),
        (elf({"__nv_relfatbin": fatbin("sm_90"), ".nv_fatbin": TWO}), "shared library", 1),
        (elf({".rodata": b"odd" + TWO[:8] + b"\xff" * 9 + TWO}), "shared library", 1),
        (library(TWO)[:40] + bytes(8) + library(TWO)[48:], "shared library", 1),  # Without a section table.
        (archive(notes=b"odd", a=library(TWO, kind=OBJECT), b=library(TWO, kind=OBJECT)), "archive", 2),
        (TWO, "fatbin", 1),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_each_container(doctor, content, kind, count):
    [file] = doctor.report(doctor.file("a", content), "--gpu", "6.1", problems=[])["files"]
    assert (file["format"], targets(file)) == (kind, {"sm_61": count, "compute_75": count})


@pytest.mark.parametrize(
    ("header", "sections", "target", "needs"),
    [
        ({"abi": 7, "version": 118, "flags": 0x5A055A}, {}, "sm_90", "11.0"),
        ({"abi": 7, "version": 120, "flags": 0x5A0D5A}, {}, "sm_90a", "12.0"),
        ({"abi": 8, "flags": 0x6005A04}, {".nv.compat": bytes.fromhex("02090000")}, "sm_90", "13.0"),
        ({"abi": 8, "flags": 0x6005A04}, {".nv.compat": bytes.fromhex("040b0400 00090000 02090100")}, "sm_90a", "13.0"),
    ],
)
def test_a_bare_cubin(doctor, header, sections, target, needs):
    path = doctor.file("a.cubin", elf(sections, kind=PROGRAM, machine=CUDA, **header))
    [file] = doctor.report(path, "--gpu", "sm_90")["files"]
    assert (file["format"], targets(file), file["gpus"][0]["needs_cuda"]) == ("cubin", {target: 1}, needs)


def test_no_code_names_the_card_the_targets_and_the_fix(doctor):
    text = doctor.text(doctor.file("a.so", library(fatbin("sm_70", "compute_80"))), "--gpu", "sm_61", status=1)
    assert "no code for sm_61: it holds sm_70, compute_80" in text
    assert "arch=compute_61,code=sm_61" in text
    assert "CUDA 12.9 or earlier" in text


def test_a_library_may_cover_a_card_only_in_part(doctor):
    path = doctor.file("a.so", library(TWO, fatbin("sm_90a"), fatbin("compute_52"), fatbin("lto_61"), fatbin()))
    [fit] = doctor.report(path, "--gpu", "sm_61", problems=["partial_code"])["files"][0]["gpus"]
    assert (fit["as_machine_code"], fit["as_ptx"], fit["without_code"]) == (1, 1, 1)


@pytest.mark.parametrize(
    ("code", "driver", "problem", "fix"),
    [
        (fatbin("compute_75", ptx=(8, 8)), 12040, "ptx_too_new", "driver 575"),
        (fatbin("compute_75", ptx=(8, 8)), 12090, None, None),
        (fatbin("compute_75", ptx=(8, 5)), 12050, None, None),
        (fatbin("compute_75", "sm_80", ptx=(8, 8)), 12000, None, None),
        (fatbin("compute_75", "sm_80", ptx=(8, 8)), 11080, "driver_too_old", "driver 525"),
        (fatbin("sm_86", abi=8), 12090, "driver_too_old", "driver 580"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_whether_the_driver_is_new_enough(doctor, code, driver, problem, fix):
    path, machine = doctor.file("a.so", library(code)), f"0 {driver} 86"
    report = doctor.report(path, driver=machine, status=int(bool(problem)), problems=[problem] if problem else [])
    assert not problem or fix in report["problems"][0]["fix"]
    assert doctor.report(path, "--gpu", "sm_86", driver=machine, problems=[])["driver"] is None


def test_a_file_without_cuda_is_sound(doctor):
    assert "no CUDA code or library" in doctor.text("/bin/sh", driver="803 12040")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"hello", "not an ELF file"),
        (b"#!/bin/sh\n", "a script"),
        (b"!<thin>\n", "thin archive"),
        (b"\x7fELF\1\1\1" + bytes(60), "64-bit"),
        (library(TWO)[:30], "truncated"),
        (library(TWO)[:-1], "truncated"),
        (library(TWO[:-1]), "truncated"),
        (library(TWO + b"junk" * 4), "damaged"),
        (archive(a=library(TWO))[:-9], "truncated"),
        (archive(a=library(TWO)[:-9]), "member a"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_bad_file_is_named_and_the_others_are_still_read(doctor, content, words):
    arguments = [doctor.file("bad", content), doctor.file("good", TWO), "--gpu", "sm_61"]
    bad, good = doctor.report(*arguments, status=2, problems=["unreadable"])["files"]
    assert words in bad["error"]
    assert good["fatbins"] == 1
    assert doctor.run(*arguments).stderr.decode().endswith(bad["error"] + "\n")


def test_what_is_not_a_file(doctor):
    os.mkfifo(doctor.folder / "pipe")
    files = doctor.report("missing", ".", "pipe", status=2)["files"]
    assert [file["error"].endswith("not a regular file") for file in files] == [False, True, True]


@pytest.mark.parametrize("card", ["", "sm_", "sm_90a", "gtx1070", "6", "-61", "6.1.1"])
def test_a_wrong_card_is_refused(doctor, card):
    result = doctor.run(doctor.file("a", TWO), "--gpu", card)
    assert result.returncode == 2
    assert b"--gpu" in result.stderr


def test_names_cannot_break_the_report(doctor):
    path = doctor.file(os.fsdecode(b"\xff.so"), elf(needed=["libcublas\x1b[2J.so.1"]))
    assert b"\x1b" not in doctor.run(path).stdout
    doctor.report(path, status=1, problems=["library_missing", "no_device"])


def test_damaged_files_never_crash_the_readers(doctor):
    whole = [
        library(TWO, TWO, needed=["libcudart.so.12", "libc.so.6"], soname="a", runpath="$ORIGIN"),
        elf({".rodata": TWO, ".gnu_debuglink": b"libcublas.so.1.2"}, rpath="."),
        archive(a=library(TWO, kind=OBJECT), b=b"odd"),
        elf({".nv.compat": bytes.fromhex("040b0400 00090000"), ".note.nv.cuinfo": bytes(32)}, machine=CUDA, abi=8),
        TWO,
    ]
    rng = random.Random(1)
    names = []
    for index in range(3000):
        content = bytearray(rng.choice(whole))
        for _ in range(rng.randint(1, 4)):
            at, width = rng.randrange(len(content)), rng.choice([1, 2, 4, 8])
            at -= at % width
            content[at : at + width] = rng.choice([bytes(width), b"\xff" * width, rng.randbytes(width)])
        if rng.random() < 0.1:
            del content[rng.randrange(len(content)) :]
        names.append(doctor.file(f"libcublas{index}.so", content).name)
    files = doctor.report(*names, "--gpu", "sm_61", status=2)["files"]
    assert len(files) == len(names)
    assert 500 < sum("error" in file for file in files) < 2500
