"""The package's libunspool.so, as C programs and the package itself use it."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

from python_api import LLAMA, TIMEOUT, finish, start_python, unspool

PREFIX = Path(unspool.install_prefix())
LIBRARY, COMMAND = PREFIX / "lib/libunspool.so", PREFIX / "bin/unspool"


def output_of(*command, **variables) -> str:
    options = {"env": os.environ | variables, "stdout": subprocess.PIPE, "text": True, "timeout": TIMEOUT}
    return subprocess.run(command, check=True, **options).stdout


def symbols_of(file: Path, kind: str) -> list[str]:
    return output_of("nm", "--dynamic", "--demangle", f"--{kind}-only", "--format=just-symbols", file).splitlines()


def test_the_example_builds_through_pkg_config_and_runs_without_python(tmp_path):
    flags = output_of("pkg-config", "--cflags", "--libs", "unspool", PKG_CONFIG_LIBDIR=str(PREFIX / "lib/pkgconfig"))
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    source, program = PREFIX / "share/doc/unspool/examples/generate.c", tmp_path / "generate"
    output_of("cc", *strict, source, *shlex.split(flags), f"-Wl,-rpath,{LIBRARY.parent}", "-o", program)

    loaded = dict(re.findall(r"(\S+) => (.+) \(", output_of("ldd", program)))
    assert loaded["libunspool.so"] == str(LIBRARY)
    assert [name for name in loaded if "python" in name] == []
    result = json.loads(output_of(program, LLAMA))
    assert len(result["choices"][0]["token_ids"]) == 2
    request = ["The capital of France is", "--max-tokens", "2", "--json"]
    assert result == json.loads(output_of(COMMAND, "generate", LLAMA, *request))

    failed = subprocess.run([program, tmp_path], capture_output=True, text=True)
    assert (failed.returncode, "config.json" in failed.stderr) == (1, True)


def test_it_exports_the_header_and_nothing_of_other_libraries():
    header = re.sub(r"//.*", "", (PREFIX / "include/unspool/c_api.h").read_text())
    declared = set(re.findall(r"\b(unspool_\w+)\(", header))
    assert {"unspool_generate", "unspool_sort"} <= declared
    in_cpp = re.compile(r"(typeinfo (name )?for )?unspool::").match
    assert {name for name in symbols_of(LIBRARY, "defined") if not in_cpp(name)} == declared


def test_the_package_has_one_engine_and_one_copy_of_the_kernels():
    [engine] = PREFIX.glob("_engine.*so")
    for file in engine, COMMAND:
        assert any(name.startswith("unspool::Engine::submit") for name in symbols_of(file, "undefined"))
    for file in *PREFIX.glob("*.so"), COMMAND:
        assert ".nv_fatbin" not in output_of("readelf", "--sections", "--wide", file)


def test_another_libunspool_on_the_library_path_is_left_alone(tmp_path):
    (tmp_path / "libunspool.so").write_text("Not this one")
    assert finish(start_python("import unspool.gpu", LD_LIBRARY_PATH=str(tmp_path))) == (0, "", "")
    assert output_of(COMMAND, "--version", LD_LIBRARY_PATH=str(tmp_path)).startswith("unspool ")


def test_the_doctor_finds_the_device_code_in_the_library():
    report = subprocess.run([COMMAND, "doctor", "--json"], stdout=subprocess.PIPE, timeout=10 * TIMEOUT).stdout
    build = json.loads(report)["build"]
    assert bool(build["code"]) == bool(build["targets"])
