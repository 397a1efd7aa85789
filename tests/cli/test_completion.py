"""Completion in the real shells, each on a terminal of its own where Tab is pressed."""

import os
import pty
import re
import select
import shlex
import shutil
import subprocess
from contextlib import suppress

import pytest
from command_line import TIMEOUT

SHELLS = {
    "bash": ["bash", "--norc", "--noprofile", "-i"],
    "zsh": ["zsh", "--no-rcs", "-i"],
    "fish": ["fish", "--no-config", "-i"],
}
# As docs/install.md has it, and for zsh also as an installed file is loaded.
SET_UPS = [
    ("bash", 'eval "$(unspool completion bash)"'),
    ("zsh", 'autoload compinit; compinit -uD; eval "$(unspool completion zsh)"'),
    ("zsh", "unspool completion zsh >_unspool; fpath=($PWD $fpath); autoload compinit; compinit -uD"),
    ("fish", "unspool completion fish | source"),
]
# What is typed, and the words that the program then gets.
LINES = {
    "gen\t": "generate",
    "--vers\t": "--version",
    "completion z\t": "completion zsh",
    "generate --tempe\t": "generate --temperature",
    "generate m --json --dtype b\t": "generate m --json --dtype bf16",
    "generate m --dtype=b\t": "generate m --dtype=bf16",
    "generate m --input pro\t": "generate m --input prompts.txt",
    "generate m --seed pro\t": "generate m --seed pro",
    "generate m --drain-t\t": "generate m --drain-t",
    "serve m --drain-t\t": "serve m --drain-timeout",
    "serve some-org/t\t": "serve some-org/tiny-model",
    "bench --threads 1 weig\t": "bench --threads 1 weights",
    "chat sma\t": "chat small-Q8_0.gguf",
    "doctor prompts.txt not\t": "doctor prompts.txt notes.md",
}


def words_after_typing(shell: str, keys: str, folder, program) -> list[str]:
    environment = {
        "PATH": f"{program.parent}:{os.defpath}",
        "HOME": folder,
        "HF_HOME": folder / "cache",
        "TERM": "xterm",
    }
    screen, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    command = ["setsid", "--ctty", "--wait", shutil.which(shell), *SHELLS[shell][1:]]
    with subprocess.Popen(command, cwd=folder, env=environment, **streams) as process:
        os.close(terminal)
        os.write(screen, f"{keys}\n".encode())
        with suppress(OSError):  # The terminal closes with the shell.
            while select.select([screen], [], [], TIMEOUT)[0] and os.read(screen, 65536):
                pass
        process.kill()
    os.close(screen)
    return (folder / "typed").read_text().splitlines()


@pytest.mark.parametrize(("shell", "set_up"), SET_UPS)
def test_tab_completes(unspool, tmp_path, shell, set_up):
    for folder in ("cache/hub/models--some-org--tiny-model", "weights", "bin"):
        (tmp_path / folder).mkdir(parents=True)
    for file in ("prompts.txt", "notes.md", "small-Q8_0.gguf"):
        (tmp_path / file).touch()
    recorder = tmp_path / "bin/unspool"
    real = shlex.quote(str(unspool.program))
    recorder.write_text(f'#!/bin/sh\n[ -e typed ] || exec {real} "$@"\necho "$@" >>typed\n')
    recorder.chmod(0o755)

    keys = "\n".join([set_up, "touch typed", *(f"unspool {line}" for line in LINES), "exit"])
    typed = words_after_typing(shell, keys, tmp_path, recorder)
    assert [line.rstrip("/") for line in typed] == list(LINES.values())


@pytest.mark.parametrize("command", ["generate", "translate", "tokenize", "serve", "bench", "doctor"])
def test_the_flags_are_those_of_the_help(unspool, command):
    script = unspool.file("unspool.fish", unspool.run("completion", "fish")[0].encode())
    ask = f"source {shlex.quote(str(script))}; complete --do-complete 'unspool {command} --'"
    offered = subprocess.check_output(["fish", "--no-config", "-c", ask], text=True)
    listed = re.findall(r"^  (?:-h,)?(--[\w-]+)", unspool.run(command, "--help")[0], re.MULTILINE)
    assert len(listed) >= 3
    assert sorted(line.partition("\t")[0] for line in offered.splitlines()) == sorted(listed)


def test_another_shell_is_refused(unspool):
    assert 'bash, zsh and fish, but not for "csh"' in unspool.error("completion", "csh")
