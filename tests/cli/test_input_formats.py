"""JSON files, whole files as prompts, and ids."""

import json

import pytest
from command_line import LLAMA, json_lines

FLAGS = ["--json", "--max-tokens", 3, "--echo"]
PROMPTS = ["Hi", 'a "b", [c]\n\u4e2d']
REQUESTS = [{"prompt": prompt} for prompt in PROMPTS]
LINES = "".join(json.dumps(request) + "\n" for request in REQUESTS)


def results(unspool, name, content, *flags, status=0):
    path = unspool.file(name, content if isinstance(content, bytes) else content.encode())
    return unspool.run("generate", LLAMA, "--input", path, *FLAGS, *flags, status=status)[0]


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("q.ndjson", LINES, []),
        ("q.NDJSON", LINES, []),
        ("q.txt", LINES, ["--input-format", "Jsonl"]),
        ("q.json", json.dumps(PROMPTS), []),
        ("q.Json", json.dumps(REQUESTS, indent=2).replace("\n", "\r\n").encode("utf-16"), []),
        ("q.json", json.dumps([PROMPTS[0], REQUESTS[1]], ensure_ascii=False).encode("utf-8-sig"), []),
        ("q.json", LINES, []),
        ("q.jsonl", json.dumps(PROMPTS), ["--input-format", "JSON"]),
    ],
    ids=range(8),
)
def test_each_form_gives_the_results_of_jsonl(unspool, name, content, flags):
    assert json_lines(results(unspool, name, content, *flags)) == unspool.results(LLAMA, REQUESTS, *FLAGS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('["a",\n"b",]', "line 2: not valid JSON: The last item has a comma"),
        ('["a"\n\n"b"]', "line 3: not valid JSON: A comma"),
        ('["a",', "An item is missing"),
        ('["a', "closing quotation mark"),
        ('"a"', "must hold an array"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=range(6),
)
def test_a_malformed_array_runs_nothing(unspool, content, cause):
    out, log = unspool.run("generate", LLAMA, "--input", unspool.file("q.json", content.encode()), status=2)
    assert out == "" and cause in log


def test_a_bad_item_fails_alone(unspool):
    bad, good = json_lines(results(unspool, "q.json", '[7,"a"]', status=2))
    assert bad["error"]["message"].startswith("item 1: prompt") and good["choices"]


@pytest.mark.parametrize("line", ['{"prompt":"Hi"}', '\n {"id":1,"messages":[]}'])
def test_piped_requests_need_a_format(unspool, line):
    out, log = unspool.run("generate", LLAMA, "--input", "-", *FLAGS, feed=f"{line}\nHi\n".encode(), status=2)
    assert out == "" and "--input-format" in log


@pytest.mark.parametrize(
    ("line", "flags"),
    [('{"prompt":"Hi"}', ["--input-format", "text"]), ('{"prompt": is a key', []), ('{"a":{"prompt":1}}', [])],
)
def test_text_may_start_with_a_brace(unspool, line, flags):
    piped = unspool.run("generate", LLAMA, "--input", "-", *FLAGS, *flags, feed=line.encode())[0]
    assert piped == unspool.run("generate", LLAMA, line, *FLAGS)[0]


def test_a_wrong_format_is_named(unspool):
    assert "jsonl|json|csv" in unspool.error("generate", LLAMA, "--input", "-", "--input-format", "xml")
    assert "not plain text" in unspool.error("generate", LLAMA, "--input", unspool.file("q.XLSX", b"PK"))
    assert "needs a table" in unspool.error("generate", LLAMA, "--input", "-", "--column", "text")


@pytest.mark.parametrize("command", [["generate", *FLAGS], ["tokenize"]], ids=["generate", "tokenize"])
def test_a_whole_file_or_pipe_is_one_prompt(unspool, command):
    expected = unspool.run(*command, LLAMA, "<a\n\nb\n>")[0]
    words = [*command, LLAMA, "--prompt-prefix", "<", "--prompt-suffix", ">"]
    assert unspool.run(*words, "-", feed=b"a\n\nb\n")[0] == expected
    assert unspool.run(*words, "--prompt-file", "-", feed=b"a\n\nb\n")[0] == expected
    for content in (b"a\n\nb\n", "a\r\n\r\nb\r\n".encode("utf-16"), "a\r\rb\r".encode("utf-8-sig")):
        assert unspool.run(*words, "--prompt-file", unspool.file("p", content))[0] == expected


def test_a_bad_prompt_file_is_refused(unspool):
    path = unspool.file("p", b"a\ncaf\xe9")
    assert "line 2 is not valid UTF-8" in unspool.error("generate", LLAMA, "--prompt-file", path)
    assert "same file" in unspool.error("generate", LLAMA, "--prompt-file", path, "--output", path)
    assert "only one of" in unspool.error("generate", LLAMA, "a", "--prompt-file", path)
    assert "NUL" in unspool.error("generate", LLAMA, "--prompt-file", "/dev/zero")
    assert "longer than 16 MiB" in unspool.error("generate", LLAMA, "-", feed=b"a" * (17 << 20))


def test_the_suffix_follows_each_prompt(unspool):
    expected = results(unspool, "q.txt", "a Answer:\n\nb Answer:\n")
    assert results(unspool, "q.txt", "a\n\nb\n", "--prompt-suffix", " Answer:") == expected


IDS = ["41", "null", "1.10", "-0", "1E5", "123456789012345678901234567890", r'"a\u00e9\\ \" b"', '{"z":[],"seed":1}']


@pytest.mark.parametrize(("rest", "status"), [('"prompt":"a"', 0), ('"prompt":"a","top_p":2', 2), ('"prompt":', 2)])
def test_an_id_comes_back_as_it_was_written(unspool, rest, status):
    lines = results(unspool, "q.jsonl", "".join(f'{{"id": {id},{rest}}}\n' for id in IDS), status=status)
    assert len(json_lines(lines)) == len(IDS)
    for index, (line, id) in enumerate(zip(lines.split("\n"), IDS, strict=False)):
        assert line.startswith(f'{{"index":{index},"id":{id},"{"error" if status else "prompt_tokens"}"')


def test_an_indented_id_stays_on_its_line(unspool):
    request = {"prompt": "id", "id": {"b": [1, "x y"], "a": None}}
    assert json_lines(results(unspool, "q.json", json.dumps([request], indent=1)))[0]["id"] == request["id"]


def test_a_seed_in_an_id_does_not_mislead_a_resumed_job(unspool):
    line = '{"id":{"a":0,"seed":5},"prompt":"a","temperature":5}\n'
    results(unspool, "q.jsonl", line, "--output", "out")
    first = (unspool.folder / "out").read_bytes()
    results(unspool, "q.jsonl", line * 2, "--output", "out", "--resume")
    assert (unspool.folder / "out").read_bytes().startswith(first + b'{"index":1,"id":')
