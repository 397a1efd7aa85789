"""The interpreter gives the text that transformers' Jinja2 gives, and fails where it fails."""

import json
import os
import random
import re
from pathlib import Path

import jinja_conversations
import jinja_programs
import pytest
from jinja_renderers import by_transformers, by_unspool, split_by_trust
from llama_cpp_source import TEMPLATES

SEED = int(os.environ.get("JINJA_SEED", "1"))


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_the_unit_tests_expect_what_jinja_gives():
    file = json.loads((Path(__file__).parents[2] / "jinja/cases.json").read_text(encoding="utf-8"))
    for source, expected in file["cases"]:
        [result] = by_transformers(source, [{"trusted": file["variables"], "untrusted": {}}])
        assert (result if isinstance(result, str) else None) == expected, source


def test_real_templates(unspool_bin, subtests):
    files = sorted(TEMPLATES.glob("*.jinja"))
    assert len(files) == 82, f"scripts/test-transformers fills {TEMPLATES}"
    cases = jinja_conversations.CASES
    rendered = 0
    for file in files:
        source = file.read_bytes().decode()
        pairs = zip(by_transformers(source, cases), by_unspool(unspool_bin, [source], cases), strict=True)
        with subtests.test(file.stem):
            for number, (expected, reply) in enumerate(pairs):
                if isinstance(expected, Exception):
                    assert "error" in reply, (number, expected)
                    # What raise_exception() says reaches the user.
                    assert type(expected).__name__ != "TemplateError" or str(expected)[:200] in reply["error"], number
                    continue
                assert reply.get("text", reply) == expected, number
                trusted, untrusted = split_by_trust(reply)
                assert not any(jinja_conversations.MARK in piece for piece in trusted), number
                assert not any(re.search(r"<[|｜]|\[/?INST\]|_of_turn>", piece) for piece in untrusted), number
                rendered += 1
    assert rendered > 0.75 * len(files) * len(cases)


@pytest.mark.parametrize(
    ("generate", "count"),
    [(jinja_programs.printed_expression, 4000), (jinja_programs.operators, 500), (jinja_programs.statements, 600)],
)
def test_random_templates(unspool_bin, generate, count):
    rng = random.Random(SEED)
    sources = [generate(rng) for _ in range(count)]
    cases = [{"trusted": {}, "untrusted": jinja_programs.VARIABLES}]
    faults, rendered, unsupported = [], 0, 0
    for source, reply in zip(sources, by_unspool(unspool_bin, sources, cases), strict=True):
        [expected] = by_transformers(source, cases)
        if reply.get("error", "").endswith("is not supported"):
            unsupported += isinstance(expected, str)
        elif reply.get("text") != (expected if isinstance(expected, str) else None):
            faults.append((source, expected, reply))
        elif "text" in reply:
            rendered += 1
            trusted, untrusted = map("".join, split_by_trust(reply))
            # The separators of an untrusted list or dict count as part of it.
            if jinja_programs.MARK in trusted or (jinja_programs.OWN in untrusted and "tojson(" not in source):
                faults.append((source, "other marks", reply))
    assert not faults, "\n".join(map(repr, sorted(faults, key=lambda fault: len(fault[0]))[:20]))
    assert rendered > 0.4 * count
    assert unsupported < 0.03 * count
