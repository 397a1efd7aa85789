"""`unspool doctor FILE`: which CUDA libraries the loader would pick. Release 99 is on no machine."""

import os
import subprocess

import pytest
from cuda_files import AARCH64, PROGRAM, elf, fatbin, library

BLAS, LT = "libcublas.so.99", "libcublasLt.so.99"


def picks(doctor, program, **options) -> dict:
    [file] = doctor.report(program, "--gpu", "sm_61", **options)["files"]
    return {
        each["name"]: each["path"] and (os.path.relpath(os.path.dirname(each["path"]), doctor.folder), each["found_by"])
        for each in file["libraries"]
    }


def install(doctor, folder, name, version="", content=None):
    path = doctor.file(f"{folder}/{name}{version}", content or elf(needed=[LT] if name == BLAS else []))
    if version:
        path.with_name(name).symlink_to(path.name)


@pytest.mark.parametrize("tag", ["--enable-new-dtags", "--disable-new-dtags"])
@pytest.mark.parametrize("search", [[], ["other"]])
def test_the_real_loader_agrees(doctor, tag, search):
    """RPATH beats LD_LIBRARY_PATH and is inherited, and RUNPATH does neither."""

    def build(output, source, *flags):
        (doctor.folder / output).parent.mkdir(exist_ok=True)
        command = ["c++", "-xc++", "-", "-xnone", "-nodefaultlibs", "-Wl,--no-as-needed", "-o", output, *flags, "-lc"]
        subprocess.run(command, input=source.encode(), cwd=doctor.folder, check=True)

    for folder in ("own", "other"):
        build(f"{folder}/{LT}", "", "-shared", f"-Wl,-soname,{LT}")
    build(f"own/{BLAS}", "", "-shared", f"-Wl,-soname,{BLAS}", f"own/{LT}")
    build("bin/app", "int main() {}", f"own/{BLAS}", f"-Wl,{tag},-rpath,$ORIGIN/../own,-rpath-link,own")
    (doctor.folder / "link").symlink_to("bin/app")

    variables = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_LIBRARY_PATH": ":".join(search)}
    trace = subprocess.run(["./link"], cwd=doctor.folder, env=variables, capture_output=True, text=True).stdout
    found = {line.split()[0]: line.split(" (")[0].split("=> ")[-1].strip() for line in trace.splitlines()}
    folders = {os.path.basename(name): os.path.basename(os.path.dirname(path)) or None for name, path in found.items()}
    ours = {name: pick and pick[0] for name, pick in picks(doctor, "link", search=search).items()}
    assert ours == {name: folders[name] for name in (BLAS, LT)}


def test_libraries_behind_others_are_found_and_cycles_end(doctor):
    doctor.file("lib/libmiddle.so", elf(needed=["libapp.so", LT], runpath="${ORIGIN}/cuda"))
    install(doctor, "arm", LT, content=elf(machine=AARCH64))
    install(doctor, "lib/cuda", LT)
    app = doctor.file("lib/libapp.so", elf(needed=["libmiddle.so"], runpath="$ORIGIN"))
    assert picks(doctor, app, search=["arm"], problems=[]) == {LT: ("lib/cuda", "RUNPATH")}


def from_cuda(minor, **options):
    return library(fatbin("sm_61", "compute_61", ptx=(8, minor)), **options)


@pytest.mark.parametrize(
    ("blas", "lt", "severities"),
    [
        ((".1.0", None), (".4.2", None), ["error"]),
        ((".1.0", None), (".1.0", None), []),
        (("", None), ("", None), ["warning"]),
        ((".1.0", None), ("", elf({".gnu_debuglink": b"libcublasLt.so.99.4.2.sym\0"})), ["error"]),
        (("", from_cuda(1, needed=[LT])), ("", from_cuda(4)), ["error"]),
    ],
    ids=["names", "same", "unknown", "debug_link", "ptx"],
)
def test_cublas_with_a_cublaslt_from_elsewhere(doctor, blas, lt, severities):
    install(doctor, "own", BLAS, *blas)
    # Of the foreign one's size, so that only the sign under test tells them apart.
    install(doctor, "own", LT, blas[0], elf().ljust(len(lt[1] or b""), b"\0"))
    install(doctor, "foreign", LT, *lt)
    app = doctor.file("app", elf(kind=PROGRAM, needed=[BLAS]))
    doctor.report(app, "--gpu", "sm_61", search=["own", "foreign"], problems=[])
    for file in (app, f"own/{BLAS}"):
        report = doctor.report(file, "--gpu", "sm_61", search=["foreign", "own"], status=int("error" in severities))
        assert [problem["severity"] for problem in report["problems"]] == severities
        for problem in report["problems"]:
            assert problem["kind"] == "mixed_releases"
            assert f"{doctor.folder}/foreign" in problem["what"]
            assert f"put {doctor.folder}/own first" in problem["fix"]


def test_a_cublaslt_that_displaces_a_different_one_is_foreign(doctor):
    install(doctor, "own", BLAS)
    install(doctor, "own", LT)
    install(doctor, "foreign", LT, content=elf({".data": b"more"}))
    doctor.report(f"own/{BLAS}", "--gpu", "sm_61", search=["foreign"], status=1, problems=["mixed_releases"])


def test_two_whole_releases_side_by_side_are_only_a_warning(doctor):
    for major in (98, 99):
        install(doctor, major, f"libcublas.so.{major}", content=elf(needed=[f"libcublasLt.so.{major}"]))
        install(doctor, major, f"libcublasLt.so.{major}")
    app = doctor.file("app", elf(needed=["libcublas.so.98", BLAS]))
    doctor.report(app, "--gpu", "sm_61", search=[98, 99], status=0, problems=["mixed_releases"])


@pytest.mark.parametrize(
    ("folder", "content", "problem", "status"),
    [
        ("elsewhere", elf(), "library_missing", 1),
        ("stubs", elf(), "library_stub", 1),
        ("lib", elf()[:100], "library_damaged", 1),
        ("lib", library(fatbin("sm_75")), "library_without_code", 0),
        ("lib", elf({".nv_fatbin": fatbin("sm_75"), ".data": fatbin("sm_60")}), None, 0),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_library_that_will_not_do(doctor, folder, content, problem, status):
    install(doctor, folder, LT, content=content)
    app = doctor.file("app", elf(needed=[LT]))
    problems = [problem] if problem else []
    doctor.report(app, driver="0 12040 61", search=["lib", "stubs"], status=status, problems=problems)


def test_the_runtime_needs_a_driver_of_its_own_major_release(doctor):
    install(doctor, "lib", "libcudart.so.13")
    app = doctor.file("app", elf(needed=["libcudart.so.13"], rpath="$ORIGIN/lib"))
    doctor.report(app, driver="0 12090 86", status=1, problems=["driver_too_old"])
    doctor.report(app, driver="0 13000 86", problems=[])
