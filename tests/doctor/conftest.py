import json
import os
import subprocess
from pathlib import Path

import pytest


class Doctor:
    """Runs `unspool doctor` in a folder of its own, and always against the fake driver."""

    def __init__(self, programs: Path, folder: Path):
        self.programs = programs
        self.folder = folder

    def file(self, name: str, content: bytes) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    def run(self, *arguments, driver="100 13000", search=(), **variables) -> subprocess.CompletedProcess:
        folders = ":".join(map(str, [self.programs / "fake_driver", *search]))
        environment = os.environ | {"FAKE_DRIVER": driver, "LD_LIBRARY_PATH": folders}
        environment.pop("CUDA_VISIBLE_DEVICES", None)
        command = [self.programs / "unspool", "doctor", *arguments]
        return subprocess.run(command, cwd=self.folder, env=environment | variables, capture_output=True, timeout=300)

    def text(self, *arguments, status=0, **options) -> str:
        result = self.run(*arguments, **options)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout.decode()

    def report(self, *arguments, status=0, problems=None, **options) -> dict:
        report = json.loads(self.text(*arguments, "--json", status=status, **options))
        assert report["status"] == status
        assert problems is None or [problem["kind"] for problem in report["problems"]] == problems
        return report


@pytest.fixture
def doctor(unspool_bin, tmp_path) -> Doctor:
    return Doctor(unspool_bin, tmp_path)
