"""`unspool chat`, and messages in `generate`, with models whose weights spell their replies."""

import json
import os
import pty
import select
import signal
import termios
import time

import pytest
from command_line import LLAMA, TIMEOUT, json_lines
from scripted import call, scripted

HELLO = [{"role": "user", "content": "Hi"}]
TOOLS = [{"name": "f", "parameters": {"type": "object"}}]


@pytest.fixture
def model(tmp_path):
    return scripted(tmp_path, "Good day.")


def test_every_way_to_ask_gives_the_reply(unspool, model):
    for words, feed in [
        (("chat", model, "Hi"), b""),
        (("chat", model), b"\xef\xbb\xbfHi\r\n"),
        (("chat", model, "--messages", json.dumps(HELLO)), b""),
        (("generate", model, "Hi", "--chat"), b""),
        (("generate", model, "--messages", json.dumps(HELLO)), b""),
        (("generate", model, "--input", "-", "--chat"), b"Hi\n"),
    ]:
        assert unspool.run(*words, feed=feed)[0] == "Good day.\n"
        (line,) = json_lines(unspool.run(*words, "--json", feed=feed)[0])
        assert line["prompt_tokens"] == len("_user\nHi_\n_assistant\n")


def test_the_system_text_comes_first(unspool, model):
    (line,) = json_lines(unspool.run("chat", model, "Hi", "--system", "Be brief.", "--echo", "--json")[0])
    messages = json.dumps([{"role": "system", "content": "Be brief."}, *HELLO])
    assert [line["prompt_token_ids"]] == json_lines(unspool.run("tokenize", model, "--messages", messages)[0])


def test_a_reply_ends_at_the_templates_marker_or_the_context(unspool, tmp_path):
    model = scripted(tmp_path, "Good day.", context=256)
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"eos_token_id": 0}))
    (model / "tokenizer_config.json").unlink()
    ended, endless = unspool.results(model, [{"messages": HELLO}, {"messages": HELLO, "ignore_eos": True}])
    assert (ended["choices"][0]["text"], ended["choices"][0]["finish_reason"]) == ("Good day.", "stop")
    assert endless["prompt_tokens"] + len(endless["choices"][0]["token_ids"]) == 256


def test_reasoning_and_calls_are_in_results_that_resume(unspool, tmp_path):
    model = scripted(tmp_path, "<think>Hm.</think>Wait." + call("f", {"z": 1, "seed": 2}))
    request = {"messages": HELLO, "tools": TOOLS, "max_tokens": 200}
    choice = unspool.choice(model, **request)
    assert (choice["reasoning"], choice["text"], choice["finish_reason"]) == ("Hm.", "Wait.", "tool_calls")
    assert [(each["name"], each["arguments"]) for each in choice["tool_calls"]] == [("f", {"z": 1, "seed": 2})]
    out, err = unspool.run("chat", model, "Hi", "--tools", json.dumps(TOOLS))
    assert out == 'Wait.\n{"name":"f","arguments":{"z": 1, "seed": 2}}\n'
    assert "Hm.\n" in err

    source = unspool.file("in.jsonl", (json.dumps(request) + "\n").encode() * 2)
    job = ("generate", model, "--input", source, "--json", "--output", "out.jsonl")
    unspool.run(*job)
    whole = (tmp_path / "out.jsonl").read_bytes()
    unspool.file("out.jsonl", whole[:-30])
    unspool.run(*job, "--resume")
    assert (tmp_path / "out.jsonl").read_bytes() == whole


class Terminal:
    def __init__(self, unspool, *arguments):
        self.screen, self.side = pty.openpty()
        self.settings = termios.tcgetattr(self.side)
        self.unread = b""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.side)
        environment = os.environ | {"TERM": "xterm", "LC_ALL": "C"}
        # A session's leader gains the first terminal that it opens, and so gets its Ctrl-C.
        name = os.ttyname(self.side)
        session = {"start_new_session": True, "preexec_fn": lambda: os.close(os.open(name, os.O_RDWR))}
        self.process = unspool.start("chat", *arguments, env=environment, **streams, **session)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.screen)
        os.close(self.side)

    def read_until(self, text: str) -> str:
        deadline = time.monotonic() + TIMEOUT
        while text.encode() not in self.unread:
            assert time.monotonic() < deadline, self.unread[-2000:]
            if select.select([self.screen], [], [], 0.1)[0]:
                self.unread += os.read(self.screen, 4096)
            else:
                assert self.process.poll() is None, self.unread[-2000:]
        shown, _, self.unread = self.unread.partition(text.encode())
        return shown.decode()

    def type(self, keys: str):
        self.read_until("\x1b[?2004h")
        os.write(self.screen, keys.encode())

    def prompt_after(self, keys: str) -> bytes:
        """What the model read, with _ for a marker."""
        self.type(keys)
        self.read_until('"prompt_token_ids":')
        return bytes(id if id < 256 else ord("_") for id in json.loads(self.read_until(',"choices"')))


def test_a_conversation_with_editing_history_and_pasting(unspool, model):
    def turn(text):
        return f"_user\n{text}_\n_assistant\n".encode()

    with Terminal(unspool, model, "--json", "--echo") as terminal:
        first = terminal.prompt_after("wrong\x03cd\x01é b\x7f\r")
        assert first == turn("é cd")
        assert terminal.prompt_after("\x1b[A!\r") == first + b"Good day._\n" + turn("é cd!")
        terminal.type("/new\r")
        assert terminal.prompt_after("\x1b[200~a\r\tb\x1b[201~\x1b\rc\r") == turn("a\n\tb\nc")
        terminal.type("\x04")
        assert terminal.process.wait(TIMEOUT) == 0
        assert termios.tcgetattr(terminal.side) == terminal.settings


def test_ctrl_c_stops_only_the_reply_and_sigterm_restores_the_terminal(unspool, tmp_path):
    with Terminal(unspool, scripted(tmp_path, "On and on. ", context=200_000), "--ignore-eos") as terminal:
        for _ in range(2):
            terminal.type("Hi\r")
            terminal.read_until("On and on.")
            os.write(terminal.screen, b"\x03")
        terminal.type("")
        terminal.process.terminate()
        assert terminal.process.wait(TIMEOUT) == -signal.SIGTERM
        assert termios.tcgetattr(terminal.side) == terminal.settings


def test_a_reply_cannot_command_the_terminal(unspool, tmp_path):
    reply = "a\x1b]0;b\x07\rc\x9b2J."
    model = scripted(tmp_path, reply)
    assert unspool.run("chat", model, "Hi")[0] == reply + "\n"
    with Terminal(unspool, model, "Hi") as terminal:
        terminal.read_until("a␛]0;b␇␍c\ufffd2J.")


def test_a_conversation_without_a_template_does_not_start(unspool):
    with Terminal(unspool, LLAMA) as terminal:
        terminal.read_until("no chat template")
        assert terminal.process.wait(TIMEOUT) == 2
