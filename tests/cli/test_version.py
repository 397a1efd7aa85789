"""The commit that `unspool --version` names, for each way in which sources arrive."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SCRIPT = "cmake/Commit.cmake"


def git(folder: Path, *arguments) -> str:
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", "-C", folder, *settings, *arguments], text=True).strip()


def commit_of(sources: Path, output: Path | None = None) -> str:
    output = output or sources.parent / "commit.txt"
    subprocess.check_call(["cmake", f"-DROOT={sources}", f"-DOUTPUT={output}", "-P", sources / SCRIPT])
    return output.read_text().strip()


@pytest.fixture
def clone(tmp_path) -> Path:
    folder = tmp_path / "a clone"
    (folder / "cmake").mkdir(parents=True)
    shutil.copy(ROOT / ".gitattributes", folder)
    # Where these sources are an archive themselves, git has filled the placeholder in.
    (folder / SCRIPT).write_text(re.sub(r'"[0-9a-f]{40}"', '"$' + 'Format:%H$"', (ROOT / SCRIPT).read_text()))
    git(folder, "init", "--quiet")
    git(folder, "add", ".")
    for message in ("First", "Second"):
        git(folder, "commit", "--quiet", "--allow-empty", "--message", message)
    return folder


def test_the_version_names_the_commit_and_the_doctors_targets(unspool):
    lines = r"unspool \d+\.\d+\.\d+\ncommit: (?:[0-9a-f]{40}(?: \(dirty\))?|unknown)\nGPU targets: (.+)\n"
    targets = re.fullmatch(lines, unspool.run("--version")[0])[1]
    with unspool.start("doctor") as doctor:
        assert re.search(r"GPU targets +(.+)", doctor.communicate()[0].decode())[1] == targets


def test_only_a_change_to_a_tracked_file_is_dirty(clone):
    (clone / "notes.txt").write_text("a")
    assert commit_of(clone) == git(clone, "rev-parse", "HEAD")
    (clone / ".gitattributes").write_text("")
    assert commit_of(clone) == git(clone, "rev-parse", "HEAD") + " (dirty)"


def test_a_shallow_clone(clone, tmp_path):
    git(tmp_path, "clone", "--quiet", "--depth=1", f"file://{clone}", "shallow")
    assert commit_of(tmp_path / "shallow") == git(clone, "rev-parse", "HEAD")


def test_an_archive(clone, tmp_path):
    git(clone, "archive", "--prefix=archive/", f"--output={tmp_path}/a.tar", "HEAD")
    shutil.unpack_archive(tmp_path / "a.tar", tmp_path)
    assert commit_of(tmp_path / "archive") == git(clone, "rev-parse", "HEAD")


def test_an_sdist(clone, tmp_path):
    commit_of(clone, clone / ".commit")
    sdist = shutil.copytree(clone, tmp_path / "sdist", ignore=shutil.ignore_patterns(".git"))
    assert commit_of(sdist) == git(clone, "rev-parse", "HEAD")


def test_a_copy_inside_another_repository_does_not_take_its_commit(clone):
    shutil.copytree(clone / "cmake", clone / "vendored/cmake")
    assert commit_of(clone / "vendored") == "unknown"


def test_nothing_is_compiled_again_for_the_same_commit(clone, tmp_path):
    source = tmp_path / "commit.cpp"
    assert git(clone, "rev-parse", "HEAD") in commit_of(clone, source)
    written = source.stat().st_mtime_ns
    commit_of(clone, source)
    assert source.stat().st_mtime_ns == written
