#!/usr/bin/env python3
"""Works out the "Speed-up" columns of docs/performance.md, and draws its table of GPU decoding as a chart.

A speed-up compares the two cells before it, unspool's and the peer's. Each is a rate, or a time with its unit.
"""

import argparse
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

PAGE = Path(__file__).resolve().parents[1] / "docs/performance.md"
TABLE = re.compile(r"(?:^\|.*\|\n)+", re.MULTILINE)
FIGURE = re.compile(r"(\d[\d,]*(?:\.\d+)?)( m?s)?")
SECONDS = {" s": 1.0, " ms": 1e-3}
NO_FIGURE = ("", "not measured")
CHART_COLUMNS = ["Shape", "Weights", "unspool", "llama.cpp", "Speed-up", "Memory's limit"]

WIDTH, LEFT, TRACK, TOP, ROW, BAR = 760, 215, 480, 88, 44, 15
# The chart paints its own ground, because a site's theme need not be the browser's.
STYLE = """
text{font:13px system-ui,sans-serif;fill:#1f2328}.title{font-size:16px;font-weight:600}.end{text-anchor:end}
.ground{fill:#fff}.note{fill:#59636e}.limit{fill:#eaeef2}.ours{fill:#0969da}.peer{fill:#d4a72c}
@media(prefers-color-scheme:dark){
text{fill:#f0f6fc}.ground{fill:#0d1117}.note{fill:#9198a1}.limit{fill:#212830}.ours{fill:#4493f8}.peer{fill:#9e6a03}}
"""


@dataclass(frozen=True)
class Row:
    shape: str
    weights: str
    ours: float
    peer: float
    limit: float


def cells_of(table: str) -> list[list[str]]:
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in table.splitlines()]


def rate(cell: str) -> float:
    figure = FIGURE.fullmatch(cell)
    if figure is None or not (value := float(figure[1].replace(",", ""))):
        raise ValueError(f'"{cell}" is no rate, time in s or ms, or "not measured"')
    return 1 / (value * SECONDS[figure[2]]) if figure[2] else value


def speed_up(ours: str, peer: str) -> str:
    if ours in NO_FIGURE or peer in NO_FIGURE:
        return ""
    ratio = rate(ours) / rate(peer)
    if ours.endswith("s") != peer.endswith("s"):
        raise ValueError(f'of "{ours}" and "{peer}", only one is a time')
    return f"{ratio:.2f}×" if ratio < 10 else f"{ratio:.0f}×"


def with_speed_ups(table: str) -> str:
    heading, _, *rows = cells_of(table)
    columns = [column for column, name in enumerate(heading) if name == "Speed-up"]
    if not columns:
        return table
    lines = table.splitlines()[:2]
    for row in rows:
        if len(row) != len(heading):
            raise ValueError(f"the row {row} has {len(row)} cells, and its heading {len(heading)}")
        for column in columns:
            row[column] = speed_up(row[column - 2], row[column - 1])
        lines.append("|" + "".join(f" {cell} |" if cell else " |" for cell in row))
    return "\n".join(lines) + "\n"


def chart_rows(page: str) -> list[Row]:
    for heading, _, *rows in map(cells_of, TABLE.findall(page)):
        if heading == CHART_COLUMNS:
            return [
                Row(shape, weights, rate(ours), rate(peer), rate(limit))
                for shape, weights, ours, peer, compared, limit in rows
                if compared
            ]
    raise ValueError(f"no table has the columns {CHART_COLUMNS}")


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" rx="2" class="{style}"/>'


def draw_row(row: Row, y: int) -> list[str]:
    name, _, case = row.shape.partition(", ")
    parts = [
        text(LEFT - 12, y + 12, name, "end"),
        text(LEFT - 12, y + 28, f"{row.weights}, {case}" if case else row.weights, "end note"),
        box(LEFT, y, TRACK, 2 * BAR + 2, "limit"),
        text(WIDTH - 16, y + BAR + 6, f"{row.limit:,.0f}", "end note"),
    ]
    for value, top, style in ((row.ours, y, "ours"), (row.peer, y + BAR + 2, "peer")):
        if value > row.limit:
            raise ValueError(f"{row.shape}, {row.weights}: {value:,.0f} is above memory's limit of {row.limit:,.0f}")
        length = TRACK * value / row.limit
        parts += [box(LEFT, top, length, BAR, style), text(LEFT + length + 4, top + 12, f"{value:,.0f}")]
    return parts


def draw(rows: list[Row]) -> str:
    title, height = "Decoding on an H100 at batch 1, in tokens a second", TOP + ROW * len(rows) + 4
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}" role="img">',
        f"<title>{title}</title><style>{STYLE}</style>",
        box(0, 0, WIDTH, height, "ground"),
        text(16, 28, title, "title"),
        text(16, 48, "Each row is scaled to its own limit: the rate at which the card can read that model.", "note"),
    ]
    for x, name, style in ((0, "unspool", "ours"), (95, "llama.cpp", "peer"), (200, "Memory's limit", "limit")):
        parts += [box(LEFT + x, 63, 12, 12, style), text(LEFT + x + 18, 74, name)]
    for index, row in enumerate(rows):
        parts += draw_row(row, TOP + ROW * index)
    return "\n".join([*parts, "</svg>\n"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", nargs="?", type=Path, default=PAGE, help="the chart goes beside it, as an .svg file")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is out of date")
    arguments = parser.parse_args()
    try:
        page = TABLE.sub(lambda table: with_speed_ups(table[0]), arguments.page.read_text("utf-8"))
        files = {arguments.page: page, arguments.page.with_suffix(".svg"): draw(chart_rows(page))}
        stale = [path for path, content in files.items() if not path.exists() or path.read_text("utf-8") != content]
        for path in stale:
            if arguments.check:
                print(f"{path} is out of date: run benchmarks/draw_chart.py", file=sys.stderr)
            else:
                path.write_text(files[path], "utf-8")
    except (OSError, ValueError) as error:
        print(f"{arguments.page}: {error}", file=sys.stderr)
        return 1
    return 1 if arguments.check and stale else 0


if __name__ == "__main__":
    sys.exit(main())
