"""The performance page, its chart and the README's table give the same figures."""

import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGE = """\
| Shape | Weights | unspool | llama.cpp | Speed-up | Memory's limit |
|---|---|---|---|---|---|
| a & b | int4 | 1,500 | 500 | | 2,000 |
| c | int8 | not measured | 7 | 9.00× | 10 |

| Work | unspool | Peer | Speed-up |
|---|---|---|---|
| d | 250 ms | 1 s | |
"""


def draw_chart(*arguments):
    command = [sys.executable, ROOT / "benchmarks/draw_chart.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture
def page(tmp_path):
    path = tmp_path / "page.md"
    path.write_text(PAGE, "utf-8")
    assert draw_chart(path).returncode == 0
    return path


def figures_by_row(path):
    rows = [line.split("|") for line in path.read_text("utf-8").splitlines() if line.startswith("|")]
    return [{cell.strip() for cell in row if re.fullmatch(r" [\d,.]+(×| m?s)? ", cell)} for row in rows]


def test_the_chart_and_the_speed_ups_follow_from_the_figures():
    done = draw_chart("--check")
    assert done.returncode == 0, done.stderr


def test_each_row_of_figures_in_the_readme_comes_from_a_row_of_the_page():
    page = figures_by_row(ROOT / "docs/performance.md")
    headlines = list(filter(None, figures_by_row(ROOT / "README.md")))
    assert headlines
    assert [row for row in headlines if not any(row <= source for source in page)] == []


def test_rates_and_times_give_speed_ups(page):
    assert re.findall(r"[\d.]+×", page.read_text("utf-8")) == ["3.00×", "4.00×"]


def test_bars_are_as_long_as_their_share_of_the_limit(page):
    chart = ElementTree.parse(page.with_suffix(".svg")).getroot()
    widths = {shape.get("class"): float(shape.get("width")) for shape in chart.findall("{*}rect")}
    assert (widths["ours"] / widths["limit"], widths["peer"] / widths["limit"]) == (0.75, 0.25)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("2,000", "2,100", "page.svg is out of date"),
        ("250 ms", "200 ms", "page.md is out of date"),
        ("1,500", "2,500", "above memory's limit"),
        ("1,500", "fast", '"fast" is no rate'),
        ("250 ms", "250", "only one is a time"),
        ("| d ", "", "has 3 cells"),
    ],
)
def test_the_check_names_what_disagrees_and_writes_nothing(page, old, new, complaint):
    changed = page.read_text("utf-8").replace(old, new)
    page.write_text(changed, "utf-8")
    done = draw_chart(page, "--check")
    assert (done.returncode, page.read_text("utf-8")) == (1, changed)
    assert complaint in done.stderr
