"""What `cmake --install` leaves, used from outside the checkout after the prefix has moved."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MODEL = ROOT / "tests/data/tiny/llama"
NO_TOOLKIT = "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"
C_API_WITHOUT_CUDA = ("libunspool_c_api", "gpu/libunspool_c_api_gpu_absent")


def output_of(*command) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=600, check=True).stdout


@pytest.fixture(scope="module")
def prefix(unspool_bin, tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", unspool_bin.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def configure(folder: Path, prefix: Path, *options: str) -> subprocess.CompletedProcess:
    shutil.copy(ROOT / "tests/install/consumer/CMakeLists.txt", folder)
    shutil.copy(ROOT / "examples/stream.cpp", folder)
    command = ["cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", *options]
    return subprocess.run(command, capture_output=True, text=True)


def functions_in(*arguments) -> set[str]:
    listing = output_of("nm", "--defined-only", "--demangle", *arguments)
    return set(re.findall(r"^\w+ T (.+)", listing, re.MULTILINE))


def test_a_program_needs_only_the_package_to_generate_text(prefix, tmp_path):
    configured = configure(tmp_path, prefix, NO_TOOLKIT)
    assert configured.returncode == 0, configured.stderr
    commands = output_of("cmake", "--build", tmp_path / "build", "--verbose")
    assert set(re.findall(r"(?:/lib| -l)(\w+)(?:\.so|\.a|\s)", commands)) == {"unspool"}
    assert f"{ROOT}/" not in commands

    text = output_of(prefix / "bin/unspool", "generate", MODEL, "def fibonacci(n):", "--max-tokens", "32")
    assert text.strip()
    assert output_of(tmp_path / "build/stream", MODEL).startswith(text)

    # The program catches the library's exception by its type.
    failed = subprocess.run([tmp_path / "build/stream", tmp_path], capture_output=True, text=True)
    assert failed.returncode == 1
    assert "config.json" in failed.stderr


def test_the_c_example_needs_only_pkg_config(prefix, tmp_path):
    [package] = prefix.glob("lib*/**/pkgconfig/unspool.pc")
    folder = package.parent
    flags = shlex.split(output_of("env", f"PKG_CONFIG_PATH={folder}", "pkg-config", "--cflags", "--libs", "unspool"))
    program = tmp_path / "generate"
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    output_of("cc", *strict, prefix / "share/doc/unspool/examples/generate.c", *flags, "-o", program)

    options = {"env": os.environ | {"LD_LIBRARY_PATH": str(folder.parent)}, "capture_output": True, "text": True}
    result = json.loads(subprocess.run([program, MODEL], check=True, **options).stdout)
    request = ["The capital of France is", "--max-tokens", "2", "--json"]
    assert result == json.loads(output_of(prefix / "bin/unspool", "generate", MODEL, *request))

    failed = subprocess.run([program, tmp_path], **options)
    assert failed.returncode == 1
    assert "config.json" in failed.stderr


def test_a_cmake_project_without_cpp_links_the_c_api(prefix, tmp_path):
    shutil.copy(ROOT / "tests/install/c_consumer/CMakeLists.txt", tmp_path)
    shutil.copy(ROOT / "examples/c/generate.c", tmp_path)
    output_of("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path / "build")
    assert len(json.loads(output_of(tmp_path / "build/generate", MODEL))["choices"][0]["token_ids"]) == 2


def test_the_package_is_found_through_a_link_as_lib_is_on_debian(prefix, tmp_path):
    [folder] = prefix.glob("lib*")
    (tmp_path / folder.name).symlink_to(folder)
    configured = configure(tmp_path, tmp_path, NO_TOOLKIT)
    assert configured.returncode == 0, configured.stderr


def test_the_library_exports_what_the_headers_declare_and_no_more(prefix, unspool_bin):
    headers = re.sub(r"//.*", "", "".join(path.read_text() for path in prefix.glob("include/unspool/*.h")))
    free = "|".join(re.findall(r"^\w.* (\w+)\(", headers, re.MULTILINE))
    types = "|".join(re.findall(r"^(?:class|struct) (\w+) .*{", headers, re.MULTILINE))
    is_declared = re.compile(rf"unspool::({free}|({types})::[^:(\[]+)[(\[]").match
    declared = set(filter(is_declared, functions_in(*unspool_bin.parent.glob("src/**/libunspool_*.a"))))
    assert "unspool::version()" in declared

    in_c = set(re.findall(r"\b(unspool_\w+)\(", headers))
    assert "unspool_generate" in in_c
    without_cuda = [unspool_bin.parent / f"src/c_api/{name}.a" for name in C_API_WITHOUT_CUDA]
    assert in_c <= functions_in(*without_cuda)

    [library] = prefix.glob("lib*/**/libunspool.so")
    assert functions_in("--dynamic", library) == declared | in_c
    assert re.findall(r"^\w+ [^T] (?!typeinfo .*unspool::).*", output_of("nm", "-DC", library), re.MULTILINE) == []


@pytest.mark.parametrize(("component", "cause"), [("gpu", "CUDA"), ("ray", "the components are engine and gpu")])
def test_a_component_that_cannot_be_used_is_explained(prefix, tmp_path, component, cause):
    configured = configure(tmp_path, prefix, NO_TOOLKIT, f"-DCOMPONENTS={component}")
    assert configured.returncode != 0
    assert re.search(f"The component {component} cannot be used: .*{cause}", " ".join(configured.stderr.split()))


@pytest.mark.parametrize(
    ("shell", "path"),
    [
        ("bash", "bash-completion/completions/unspool"),
        ("zsh", "zsh/vendor-completions/_unspool"),
        ("fish", "fish/vendor_completions.d/unspool.fish"),
    ],
)
def test_the_completion_scripts_are_the_programs_own(prefix, shell, path):
    assert (prefix / "share" / path).read_text() == output_of(prefix / "bin/unspool", "completion", shell)
