"""The page that follows a request names functions that exist, in the files where it says they are."""

import re

from manual import PAGES, ROOT


def test_each_function_is_in_its_file():
    rows = re.findall(r"^\| `([\w/.]+)` \| `([\w:]+)` \|", PAGES["docs/request-path.md"], re.MULTILINE)
    assert len(rows) > 20
    assert [(file, name) for file, name in rows if f" {name}(" not in (ROOT / "src" / file).read_text("utf-8")] == []
