"""Prompt files as people save them, and outputs that go wrong."""

import codecs
import json
import os
import resource
import signal
import time

import pytest
from command_line import LLAMA, TIMEOUT, escaped, json_lines
from mock_hub import REPO, Hub, contents

LINES = ["Hello", "", "na\u00efve \u4e2d\u010a \U0001f600", "  indented\tline\u2028more"]
TEXT = "\n".join(LINES) + "\n"
SAVED = {
    "no final newline": TEXT[:-1].encode(),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "bom": codecs.BOM_UTF8 + TEXT.encode(),
    "joined files": "".join(f"\ufeff{line}\n" for line in LINES).encode(),
    "notepad": codecs.BOM_UTF16_LE + TEXT.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "utf-16-le without a mark": TEXT.encode("utf-16-le"),
    "utf-16-be without a mark": TEXT.encode("utf-16-be"),
    "utf-32-be without a mark": TEXT.encode("utf-32-be"),
    "utf-32": TEXT.encode("utf-32"),
}


def tokenize(unspool, content, name="prompts.txt", status=0):
    out, err = unspool.run("tokenize", LLAMA, "--input", unspool.file(name, content), status=status)
    return json_lines(out), err


KNOWN_IDS = {}


def ids_of(unspool, text):
    if text not in KNOWN_IDS:
        KNOWN_IDS[text] = json_lines(unspool.run("tokenize", LLAMA, text)[0])[0]
    return KNOWN_IDS[text]


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_a_file_gives_the_same_prompts(unspool, form):
    assert tokenize(unspool, SAVED[form])[0] == [ids_of(unspool, line) for line in LINES]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_file_of_only_a_mark_is_empty(unspool, encoding):
    assert tokenize(unspool, "".encode(encoding))[0] == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_characters_and_line_endings_may_straddle_reads(unspool, encoding):
    line = "\U0001f600a" if encoding == "utf-8" else "\U0001f600abc"  # 7 units with the ending: every alignment occurs.
    assert tokenize(unspool, (f"{line}\r\n" * 70_000).encode(encoding))[0] == [ids_of(unspool, line)] * 70_000


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a\ncaf\xe9\na\n", "UTF-8"),
        ("a\n\ud800\na\n".encode("utf-16", "surrogatepass"), "UTF-8"),
        ("a\n\udc00\na\n".encode("utf-32", "surrogatepass"), "UTF-8"),
        (b"a\nsome\0thing\na\n", "NUL"),
        (b"a\n" + b"x" * (17 << 20) + b"\na\n", "longer than 16 MiB"),
    ],
    ids=["latin-1", "lone surrogate", "surrogate in utf-32", "nul", "overlong"],
)
def test_a_line_that_cannot_be_read_fails_alone(unspool, content, cause):
    path = unspool.file("prompts.txt", content)
    out, err = unspool.run("generate", LLAMA, "--input", path, "--json", "--max-tokens", 2, status=2)
    first, bad, last = json_lines(out)
    assert first["choices"] == last["choices"]
    assert bad["index"] == 1
    assert cause in bad["error"]["message"]
    assert f"prompts.txt: {bad['error']['message']}" in err
    assert tokenize(unspool, content, status=2)[0] == [ids_of(unspool, "a"), [], ids_of(unspool, "a")]


def test_plain_output_has_one_line_for_each_input_line(unspool):
    prompts = ["a", "", "x" * 300, " \t", *(f"prompt {i}" for i in range(30))]
    out, _ = unspool.run("generate", LLAMA, "--input", "-", feed="\n".join(prompts).encode(), status=2)
    texts = [
        result["choices"][0]["text"] for result in unspool.results(LLAMA, [{"prompt": p} for p in ["a", *prompts[4:]]])
    ]
    assert any("\n" in text for text in texts)
    assert out.split("\n") == [escaped(texts[0]), "", "", "", *map(escaped, texts[1:]), ""]


def test_a_bad_request_fails_alone_and_indices_count_blank_lines(unspool):
    lines = ['{"prompt":"a"}', '{"prompt":"a","top_p":1.5}', "", '{"prompt":', "[1]", "{}", '{"prompt":"a","Seed":1}']
    lines += ['{"prompt":' + "[" * 100_000, '{"prompt":"a","seed":null}']
    path = unspool.file("requests.JSONL", "\n".join(lines).encode())
    results = json_lines(unspool.run("generate", LLAMA, "--input", path, "--json", "--max-tokens", 2, status=2)[0])
    assert [result["index"] for result in results] == [0, 1, 3, 4, 5, 6, 7, 8]
    assert results[0]["choices"] == results[-1]["choices"]
    errors = [result["error"] for result in results[1:-1]]
    assert errors[0] == {"param": "top_p", "message": "line 2: top_p must be between 0 and 1, not 1.5"}
    assert [error["param"] for error in errors[1:]] == [None, None, "prompt", "Seed", None]
    assert "must be one JSON object" in errors[2]["message"]
    assert "nested more than 64" in errors[-1]["message"]


def test_a_file_longer_than_the_window_comes_out_in_order(unspool):
    requests = [{"prompt": [1 + i % 7] * (1 + i % 3), "max_tokens": i % 5} for i in range(3000)]
    results = unspool.results(LLAMA, requests)
    assert [result.pop("index") for result in results] == list(range(3000))
    assert results[105:] == results[:-105]
    assert results[:105] == [{key: r[key] for key in results[0]} for r in unspool.results(LLAMA, requests[:105])]


@pytest.mark.parametrize("command", ["generate", "tokenize"])
def test_the_input_is_never_overwritten(unspool, command):
    path = unspool.file("prompts.txt", b"a\n")
    os.link(path, unspool.folder / "link.txt")
    assert "same file" in unspool.error(command, LLAMA, "--input", path, "--output", "link.txt")
    with path.open("ab") as appended:
        assert "same file" in unspool.error(command, LLAMA, "--input", path, stdout=appended)
    assert path.read_bytes() == b"a\n"


def test_a_run_that_cannot_start_leaves_earlier_results(unspool):
    output = unspool.file("out.txt", b"old")
    unspool.error("generate", unspool.folder, "--input", "-", "--output", output)
    unspool.error("generate", LLAMA, "", "--output", output)
    assert output.read_bytes() == b"old"


@pytest.mark.parametrize("arguments", [("generate", "a"), ("generate", "--input", "-"), ("tokenize", "a"), ("bench",)])
def test_a_full_disk_is_a_failure(unspool, arguments):
    with open("/dev/full", "wb") as full:
        message = unspool.error(arguments[0], LLAMA, *arguments[1:], feed=b"a\n", stdout=full, status=1)
    assert message == "unspool: cannot write standard output: No space left on device"


def test_a_disk_that_fills_up_keeps_whole_lines(unspool):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    flags = ["--input", "-", "--json", "--max-tokens", 3, "--output", "out.jsonl"]
    assert "out.jsonl" in unspool.error("generate", LLAMA, *flags, feed=b"a\n" * 50, status=1, preexec_fn=limit_files)
    assert len(json_lines((unspool.folder / "out.jsonl").read_text())) > 3


def test_a_closed_pipe_ends_the_run_quietly(unspool):
    reader, writer = os.pipe()
    os.close(reader)
    _, err = unspool.run("generate", LLAMA, "a", stdout=writer, status=-signal.SIGPIPE)
    os.close(writer)
    assert "unspool:" not in err


def test_a_pipe_is_answered_line_by_line(unspool):
    with unspool.start("generate", LLAMA, "--input", "-", "--input-format", "jsonl", "--json") as process:
        for index in range(3):
            process.stdin.write(b'{"prompt":"a","max_tokens":2}\n')
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["index"] == index
    assert process.returncode == 0


def interrupt_when(process, condition):
    deadline = time.monotonic() + TIMEOUT
    with process:
        while not condition() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT) == -signal.SIGINT


def test_ctrl_c_keeps_the_results_so_far(unspool):
    output = unspool.file("out.jsonl", b"")
    path = unspool.file("prompts.txt", b"a\n" * 500_000)
    interrupt_when(
        unspool.start("generate", LLAMA, "--input", path, "--json", "--output", output), lambda: output.stat().st_size
    )
    indices = [result["index"] for result in json_lines(output.read_text())]
    assert 0 < len(indices) < 500_000
    assert indices == list(range(len(indices)))


def test_ctrl_c_ends_a_stalled_download_and_the_next_run_shows_its_progress(unspool):
    with Hub() as hub:
        hub.publish(contents(LLAMA))
        hub.storage.change("GET", times=1, cut_at=5000, stall=True)
        env = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
        env |= {"HOME": str(unspool.folder), "HF_ENDPOINT": hub.url}
        interrupt_when(unspool.start("generate", REPO, "a", env=env), hub.storage.downloads)
        assert "model.safetensors" in unspool.on_terminal("generate", REPO, "a", env=env)
        assert unspool.run("generate", REPO, "a", env=env)[0] == unspool.run("generate", LLAMA, "a")[0]


def test_the_progress_bar_shows_on_a_terminal_only(unspool):
    arguments = ["generate", LLAMA, "--input", unspool.file("prompts.txt", b"a\nb\n"), "--max-tokens", 2]
    assert "/2 lines" in unspool.on_terminal(*arguments)
    assert "\r" not in unspool.run(*arguments)[1]
