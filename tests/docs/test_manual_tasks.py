"""Each page that the README lists as a task opens with an example and its output."""

import re

import pytest
from manual import FENCE, PAGES, Block, blocks_of

TASK_TABLE = re.search(r"^\| Task \|.*?\n\n", PAGES["README.md"], re.MULTILINE | re.DOTALL)
TASKS = re.findall(r"^\| \[.*?\]\((.*?)\)", TASK_TABLE[0] if TASK_TABLE else "", re.MULTILINE)
MOST_WORDS_BEFORE_THE_EXAMPLE = 50  # A title and about two sentences.


def is_example(block: Block) -> bool:
    """Ray's examples count, since tests/ray runs them, and so do excerpts of programs that are built elsewhere."""
    return block.runs or block.compiles or "from" in block.marks or block.marks.get("not-run") == "cluster"


def faults_of(page: str, text: str) -> list[str]:
    opening = re.split(r"^(?:## |\|)", text, maxsplit=1, flags=re.MULTILINE)[0]
    blocks = blocks_of(page, opening)
    examples = [block.line for block in blocks if is_example(block)]
    if not examples:
        return ["no example"]
    faults = []
    if not any("output" in block.marks and block.line > examples[0] for block in blocks):
        faults.append("no output")
    if len(FENCE.split(opening)[0].split()) > MOST_WORDS_BEFORE_THE_EXAMPLE:
        faults.append("a long introduction")
    return faults


def test_the_readme_lists_tasks():
    assert "docs/generate.md" in TASKS


@pytest.mark.parametrize("page", TASKS)
def test_an_example_and_its_output_come_before_any_table_or_section(page):
    assert faults_of(page, PAGES[page]) == []


EXAMPLE, OUTPUT = "```sh\nunspool --version\n```\n\n", "```text output\nunspool\n```\n\n"


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("## Rules\n\n" + EXAMPLE + OUTPUT, "no example"),
        ("```sh not-run=benchmark\ntrue\n```\n\n" + OUTPUT, "no example"),
        (EXAMPLE + "| Flag |\n|---|\n\n" + OUTPUT, "no output"),
        (OUTPUT + EXAMPLE, "no output"),
        ("A rule. " * 30 + "\n\n" + EXAMPLE + OUTPUT, "a long introduction"),
    ],
)
def test_a_wrong_opening_fails(text, fault):
    assert faults_of("page.md", text) == [fault]
