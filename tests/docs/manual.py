"""Reads the manual's pages, and the marks that follow a fence's language.

A block without a mark is run: `sh` by bash, `python` by Python. One in `cpp` is compiled. The marks are:

    output          what a command prints
    from=PATH       an excerpt of that file, which is built or run elsewhere
    needs=MODULE    Python that runs only where that module is installed
    not-run=REASON  one of REASONS
"""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FENCE = re.compile(r"^( *)```([^\n`]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)

# Each reason, with the number of blocks that give it. Their commands' flags and paths are still checked.
REASONS = {
    "benchmark": 20,  # Takes minutes, or needs a peer.
    "builds": 7,  # Compiles the project, or against its installed package.
    "clients": 4,  # Needs a large client. scripts/check-clients runs these.
    "cluster": 4,  # Needs Ray. tests/ray runs the Python of docs/scale-out.md, which therefore has no mark.
    "gpu": 5,  # Needs a GPU or its libraries.
    "installs": 8,  # Changes the machine, or downloads packages.
    "settings": 5,  # Belongs in another program's settings.
    "tests": 3,  # Runs the tests, and so these too.
}


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    marks: dict[str, str]
    code: str

    def __str__(self) -> str:
        return f"{self.page}:{self.line}"

    @property
    def runs(self) -> bool:
        return self.language in ("sh", "python") and self.marks.keys() <= {"needs"}

    @property
    def compiles(self) -> bool:
        return self.language == "cpp" and not self.marks


def blocks_of(page: str, text: str) -> list[Block]:
    blocks = []
    for fence in FENCE.finditer(text):
        language, *words = fence[2].split() or [""]
        marks = dict(word.partition("=")[::2] for word in words)
        if (page, language) == ("docs/scale-out.md", "python"):
            marks = {"not-run": "cluster"}
        blocks.append(Block(page, text.count("\n", 0, fence.start()) + 1, language, marks, textwrap.dedent(fence[3])))
    return blocks


def prose_of(text: str) -> str:
    return FENCE.sub("```", text)


PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
BLOCKS = [block for page, text in PAGES.items() for block in blocks_of(page, text)]
