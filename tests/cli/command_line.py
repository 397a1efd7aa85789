"""Runs `unspool` as a user would. The device is UNSPOOL_TEST_DEVICE, or the CPU, and the tier UNSPOOL_TEST_TIER."""

import json
import os
import pty
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

TINY = Path(__file__).resolve().parents[1] / "data/tiny"
LLAMA = TINY / "llama"  # With a tokenizer, and a context of 256.
GPT2 = TINY / "gpt2"  # Without a tokenizer: 67 ids, and a context of 128.
T5 = TINY / "t5"  # An encoder-decoder model, with a tokenizer.
DEVICE = os.environ.get("UNSPOOL_TEST_DEVICE", "cpu")
TIER = os.environ.get("UNSPOOL_TEST_TIER", "auto")
TIMEOUT = 120


def json_lines(text: str) -> list:
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    assert text == "" or text.endswith("\n")
    return [json.loads(line, parse_constant=refuse) for line in text.split("\n")[:-1]]


def escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")


class Unspool:
    def __init__(self, program: Path, folder: Path):
        self.program = program
        self.folder = folder

    def start(self, command, *arguments, **options) -> subprocess.Popen:
        tier = "auto" if "--device" in arguments else TIER
        runs_model = command in ("chat", "generate", "translate", "embed", "rerank", "bench")
        device = ["--device", DEVICE, "--tier", tier] if runs_model else []
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        words = [word if isinstance(word, bytes) else str(word) for word in (command, *device, *arguments)]
        return subprocess.Popen([self.program, *words], cwd=self.folder, **streams | options)

    def run(self, *arguments, status=0, feed=b"", **options) -> tuple[str, str]:
        """Standard output, which must be valid UTF-8, and standard error."""
        with self.start(*arguments, **options) as process:
            out, err = process.communicate(feed, TIMEOUT)
        assert process.returncode == status, err
        return (out or b"").decode(), (err or b"").decode(errors="replace")

    def error(self, *arguments, status=2, **options) -> str:
        message = self.run(*arguments, status=status, **options)[1].splitlines()[-1]
        assert message.startswith("unspool: ")
        return message

    def on_terminal(self, *arguments, **options) -> str:
        """What a terminal on standard error is sent."""
        screen, terminal = pty.openpty()
        options["env"] = options.get("env", os.environ) | {"TERM": "xterm"}
        shown = b""
        with self.start(*arguments, stderr=terminal, stdout=subprocess.DEVNULL, **options) as process:
            os.close(terminal)
            with suppress(OSError):
                while piece := os.read(screen, 4096):
                    shown += piece
        os.close(screen)
        assert process.returncode == 0, shown
        return shown.decode()

    def file(self, name: str, content: bytes) -> Path:
        path = self.folder / name
        path.write_bytes(content)
        return path

    def results(self, model, requests, *flags, status=0) -> list[dict]:
        path = self.file("requests.jsonl", "".join(json.dumps(request) + "\n" for request in requests).encode())
        return json_lines(self.run("generate", model, "--input", path, "--json", *flags, status=status)[0])

    def choice(self, model, *flags, **request) -> dict:
        return self.results(model, [request], *flags)[0]["choices"][0]

    def model_with(self, **generation_config) -> Path:
        folder = shutil.copytree(LLAMA, self.folder / "model", dirs_exist_ok=True)
        (folder / "generation_config.json").write_text(json.dumps(generation_config))
        return folder
