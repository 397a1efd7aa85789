"""Long jobs over a file: prefixes, truncation, and going on after a kill."""

import json
import signal
import time

import pytest
from command_line import GPT2, LLAMA, TIMEOUT, TINY, json_lines

PROMPTS = ["Hello", "", "x" * 300, "na\u00efve \u4e2d", " ", *(f"line {i}" for i in range(9)), "", "\0", "last", ""]
RELEASED = json.loads((TINY.parent / "released_jobs.json").read_text())
FORMATS = pytest.mark.parametrize("form", [[], ["--json"]], ids=["plain", "json"])


class Job:
    def __init__(self, unspool, prompts=PROMPTS, name="prompts.txt"):
        self.unspool = unspool
        self.input = unspool.file(name, "".join(f"{prompt}\n" for prompt in prompts).encode())
        self.output = unspool.folder / "out"
        self.log = ""

    def words(self, *flags) -> list:
        return [
            "generate",
            LLAMA,
            "--input",
            self.input,
            "--output",
            self.output,
            "--max-tokens",
            6,
            "--threads",
            1,
            *flags,
        ]

    def run(self, *flags, status=0, **options) -> bytes:
        self.log = self.unspool.run(*self.words(*flags), status=status, **options)[1]
        return self.output.read_bytes()

    def resume(self, earlier: bytes, *flags, **options) -> bytes:
        self.output.write_bytes(earlier)
        return self.run("--resume", *flags, **options)

    def refusal(self, earlier: bytes, *flags) -> str:
        assert self.resume(earlier, *flags, status=2) == earlier
        message = self.log.splitlines()[-1]
        assert message.startswith(f"unspool: cannot resume {self.output}")
        return message


def line_ends(content: bytes) -> list[int]:
    return [at + 1 for at, byte in enumerate(content) if byte == ord("\n")]


def test_the_prefix_goes_before_each_prompt_that_is_text(unspool):
    flags = ["--json", "--max-tokens", 3, "--echo"]
    prefixed = ["--prompt-prefix", "say: "]
    whole = unspool.run("generate", LLAMA, "--input", "-", *flags, feed=b"say: a\n\nsay: b\n")[0]
    assert unspool.run("generate", LLAMA, "--input", "-", *flags, *prefixed, feed=b"a\n\nb\n")[0] == whole
    assert unspool.run("generate", LLAMA, "a", *flags, *prefixed)[0] == whole.splitlines(keepends=True)[0]
    assert unspool.run("tokenize", LLAMA, "a", *prefixed)[0] == unspool.run("tokenize", LLAMA, "say: a")[0]
    text, ids = unspool.results(LLAMA, [{"prompt": "a"}, {"prompt": [5]}], *flags, *prefixed, status=2)
    assert text == json_lines(whole)[0]
    assert "--prompt-prefix" in ids["error"]["message"]
    assert "--prompt-prefix" in unspool.error("generate", GPT2, "--prompt-ids", 5, *prefixed)


def test_truncate_cuts_an_overlong_line_and_says_so(unspool):
    job = Job(unspool, ["a", "x" * 300])
    first, refused = json_lines(job.run("--json", status=2).decode())
    same, cut = json_lines(job.run("--json", "--truncate").decode())
    assert same == first and "error" in refused
    assert cut["prompt_tokens"] <= 256 and cut["choices"][0]["token_ids"]
    assert "line 2: " in job.log and "prompt tokens cut" in job.log


@FORMATS
@pytest.mark.parametrize("sampling", [[], ["--temperature", 2, "--seed", 1, "--n", 2]], ids=["greedy", "seeded"])
@pytest.mark.sanitized_cases(2)
def test_a_job_that_stopped_at_any_byte_ends_the_same(unspool, form, sampling):
    job = Job(unspool)
    whole = job.run(*form, *sampling, status=2)
    inside_character = next(at for at, byte in enumerate(whole) if byte & 0xC0 == 0x80)
    ends = line_ends(whole)
    for size in {0, 1, inside_character, ends[0] - 1, *ends[:3], ends[8] + 1, ends[-2], len(whole) - 1, len(whole)}:
        assert job.resume(whole[:size], *form, *sampling, status=2) == whole, size
    assert job.resume(whole[: ends[4] + 1] + bytes(99), *form, *sampling, status=2) == whole


@FORMATS
def test_the_exit_status_tells_failed_lines_from_empty_results(unspool, form):
    lines = [json.dumps({"prompt": "a", "max_tokens": i % 2}) for i in range(20)]
    for bad, status in [(lines[0], 0), ('{"prompt":"a","top_p":2}', 2), (json.dumps({"prompt": "x" * 300}), 2)]:
        job = Job(unspool, [*lines[:10], bad, *lines], "requests.jsonl")
        whole = job.run(*form, status=status)
        assert job.resume(whole[: line_ends(whole)[-3]], *form, status=status) == whole
        assert ("requests.jsonl: line 11" in job.log) == (status == 2)


@FORMATS
@pytest.mark.sanitized_cases(1)
def test_a_killed_job_is_resumed_from_standard_input(unspool, form):
    job = Job(unspool, [f"line {i}" if i % 100 else "" for i in range(1500)])
    whole = job.run(*form)
    job.output.unlink()
    feed = job.input.read_bytes()
    with unspool.start(*job.words(*form, "--resume", "--input", "-")) as process:
        process.stdin.write(feed[: len(feed) // 2])
        process.stdin.flush()
        deadline = time.monotonic() + TIMEOUT
        while not (job.output.exists() and job.output.stat().st_size > 1000) and time.monotonic() < deadline:
            time.sleep(0.01)
        if form:
            assert "another run is writing" in unspool.error(*job.words(*form, "--resume"))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    kept = job.output.read_bytes().count(b"\n")
    assert job.run(*form, "--resume", "--input", "-", feed=feed) == whole
    assert 0 < kept < 1000 and f"{kept} earlier lines kept" in job.log


@FORMATS
def test_unseeded_samples_are_kept_and_the_rest_are_drawn(unspool, form):
    job = Job(unspool, ["a"] * 20)
    flags = [*form, "--temperature", 5, "--ignore-eos"]
    whole = job.run(*flags)
    end = line_ends(whole)[9]
    unchecked = [] if form else ["--resume-unchecked"]
    for size in (end, end + 1, line_ends(whole)[10] - 1):
        resumed = job.resume(whole[:size], *flags, *unchecked)
        assert resumed.startswith(whole[:end]) and resumed != whole
        assert len(line_ends(resumed)) == 20
    if form:
        assert "now gives another result" in job.refusal(whole[:end], *flags, "--temperature", 0.5)
        assert "now gives another result" in job.refusal(whole[:end], *form)


@FORMATS
def test_the_output_of_another_job_is_refused_and_left_alone(unspool, form):
    prompts = [f"{letter} is a letter" for letter in "abcdefghijklmnopqrst"]
    flags = [*form, "--temperature", 1, "--seed", 1]
    whole = Job(unspool, prompts).run(*flags)
    part = whole[: line_ends(whole)[14] + 2]

    job = Job(unspool, prompts)
    for other in (["--max-tokens", 2], ["--seed", 2], ["--prompt-prefix", "Once upon a time"]):
        assert "now gives another result" in job.refusal(part, *flags, *other)
    assert "carriage returns" in job.refusal(part.replace(b"\n", b"\r\n"), *flags)
    assert ("with --json" if form else '{"index":0,') in job.refusal(part, *([] if form else ["--json"]))
    for notes in (b"my notes", b"my notes\n"):
        job.refusal(notes, *flags)
    assert "more results than the input" in Job(unspool, prompts[:10]).refusal(part, *flags)
    Job(unspool, [*prompts[:5], "", *prompts[5:]]).refusal(part, *flags)
    Job(unspool, [*prompts[:14], "something else", *prompts[15:]]).refusal(part, *flags)

    job = Job(unspool, prompts)
    flags.append("--ignore-eos")  # An empty result would pass for a failed line, and be filled in.
    whole = job.run(*flags)
    part = whole[: line_ends(whole)[14] + 2]
    other = job.run(*flags, "--seed", 2)
    mixed = whole[: line_ends(whole)[14]] + other[line_ends(other)[14] :]
    assert job.resume(part, *flags, "--seed", 2, "--resume-unchecked") == mixed


@pytest.mark.parametrize("notes", [b"milk\neggs", b"milk\neggs\n", b"milk", b"milk\neggs\nbread\n"])
def test_samples_without_a_seed_cannot_claim_a_file(unspool, notes):
    assert "--seed or --json" in Job(unspool, ["a", "b", "c"]).refusal(notes, "--top-p", 0.9)


def test_a_line_that_can_be_checked_vouches_for_the_samples_around_it(unspool):
    lines = ['{"prompt":"a","top_p":0.9}', '{"prompt":"b"}', '{"prompt":"c","top_p":0.9}']
    job = Job(unspool, lines, "requests.jsonl")
    whole = job.run("--ignore-eos")
    part = whole[: line_ends(whole)[1]]
    resumed = job.resume(part, "--ignore-eos")
    assert resumed.startswith(part) and len(line_ends(resumed)) == 3


@FORMATS
@pytest.mark.parametrize("resume", ["--resume", "--resume-unchecked"])
def test_a_line_that_failed_is_filled_in(unspool, form, resume):
    job = Job(unspool, ["a", "0123456789", "b", "9876543210", "c"])
    flags = [*form, "--ignore-eos"]
    whole = job.run(*flags)
    failed = job.run(*flags, "--context", 8, status=2)
    assert failed != whole
    assert job.resume(failed, *flags, "--context", 8, resume, status=2) == failed
    job.output.chmod(0o640)
    for size in (line_ends(failed)[2] + 1, len(failed)):
        assert job.resume(failed[:size], *flags, resume) == whole
    assert "2 lines that had no result are filled in" in job.log
    assert job.output.stat().st_mode & 0o777 == 0o640
    assert sorted(path.name for path in unspool.folder.iterdir()) == ["out", "prompts.txt"]


@pytest.mark.parametrize("case", RELEASED["jobs"], ids=lambda case: case["name"])
def test_a_file_of_the_first_release_resumes(unspool, case):
    """`output` is what release 0.1.0 wrote for `flags` and the first three of the prompts."""
    prompts = unspool.file("prompts.txt", "".join(f"{prompt}\n" for prompt in RELEASED["prompts"]).encode())
    earlier = case["output"].encode()
    output = unspool.file("out", earlier)
    words = ["generate", TINY / case["model"], "--input", prompts, "--device", "reference", *case["flags"]]
    unspool.run(*words, "--output", output, "--resume")
    assert output.read_bytes() == earlier + unspool.run(*words)[0].encode().split(b"\n", 3)[3]


@pytest.mark.parametrize("case", RELEASED["jobs_that_need_a_flag"], ids=lambda case: case["name"])
def test_a_file_of_the_first_release_that_needs_a_flag_is_kept_and_names_it(unspool, case):
    """`output` is what release 0.1.0 wrote for `flags` and all but the last of the lines."""
    prompts = unspool.file(case["file"], "".join(f"{line}\n" for line in case["lines"]).encode())
    earlier = case["output"].encode()
    output = unspool.file("out", earlier)
    words = ["generate", LLAMA, "--input", prompts, "--device", "reference", "--max-tokens", 4, *case["flags"]]
    words += ["--output", output, "--resume"]
    for step in case["steps"]:
        assert step in unspool.error(*words)
        assert output.read_bytes() == earlier
        words += step.split()
    unspool.run(*words)
    assert output.read_bytes().startswith(earlier)
    assert output.read_bytes().count(b"\n") == len(case["lines"])


def test_an_input_that_has_grown_is_finished(unspool):
    earlier = Job(unspool, ["a", "b"]).run()
    job = Job(unspool, ["a", "b", "c"])
    assert job.resume(earlier) == job.run()


@pytest.mark.parametrize(
    "words", [["a", "--output", "out"], ["--input", "-"], ["--input", "-", "--output", "/dev/null"]]
)
def test_resume_needs_a_file_to_read_back(unspool, words):
    assert "--resume" in unspool.error("generate", LLAMA, *words, "--resume")


def test_results_behind_a_slow_request_wait_their_turn(unspool):
    requests = [{"prompt": [1], "max_tokens": 250 if i % 1500 == 0 else i % 2} for i in range(4000)]
    results = unspool.results(LLAMA, requests, "--ignore-eos")
    assert [(result["index"], len(result["choices"][0]["token_ids"])) for result in results] == [
        (index, request["max_tokens"]) for index, request in enumerate(requests)
    ]
