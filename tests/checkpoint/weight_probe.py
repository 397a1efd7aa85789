"""Reads tensors from a folder as the engine does."""

import json
import subprocess
from pathlib import Path

SAMPLES = Path(__file__).resolve().parents[1] / "data/torch"


class WeightProbe:
    def __init__(self, unspool_bin: Path, folder: Path):
        self.program = unspool_bin / "weight_probe"
        self.folder = folder
        self.file = folder / "pytorch_model.bin"

    def run(self, shapes: dict[str, list[int]], status: int) -> subprocess.CompletedProcess:
        words = [word for name, shape in shapes.items() for word in (name, "x".join(map(str, shape)))]
        result = subprocess.run([self.program, self.folder, *words], capture_output=True, text=True, timeout=120)
        assert result.returncode == status, result.stderr
        return result

    def read(self, shapes: dict[str, list[int]]) -> dict[str, dict]:
        lines = zip(shapes, map(str.split, self.run(shapes, 0).stdout.splitlines()), strict=True)
        return {
            name: {"shape": shapes[name], "type": kind, "place": place, "values": list(map(float, values))}
            for name, (kind, place, *values) in lines
        }

    def read_like(self, expected: dict[str, dict]) -> dict[str, dict]:
        return self.read({name: tensor["shape"] for name, tensor in expected.items()})

    def error(self, content: bytes, name: str = "w", shape: tuple[int, ...] = (2,)) -> str:
        """The one line that a bad pytorch_model.bin gives."""
        self.file.write_bytes(content)
        (message,) = self.run({name: list(shape)}, 2).stderr.splitlines()
        assert message.startswith(str(self.file))
        return message


def expected_in(folder: Path) -> dict[str, dict]:
    return json.loads((folder / "expected.json").read_text())
