"""Lists the skipped tests in a folder of JUnit reports, from GoogleTest and pytest alike, by their reason."""

import argparse
import re
import sys
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

# Any other reason means a package, program or download that CI should have had.
EXCUSED = re.compile(r"\b(GPU|optional|codegen\.json)\b", re.IGNORECASE)


def skips_by_reason(reports: list[Path]) -> dict[str, list[str]]:
    tests = defaultdict(list)
    for report in reports:
        for case in ElementTree.parse(report).iter("testcase"):
            skipped = case.find("skipped")
            if skipped is None:
                continue
            reason = skipped.get("message", "")
            if reason == "collection skipped":  # pytest gives a whole module's reason as (file, line, reason).
                reason = (skipped.text or "").partition("Skipped: ")[2].rstrip("'\")")
            reason = re.sub(r"\A\S+:\d+\n", "", reason).strip()  # GoogleTest puts the file and line first.
            tests[reason].append(f"{case.get('classname')}.{case.get('name')}")
    return tests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--strict", action="store_true", help='fail unless each reason says "GPU" or "optional"')
    arguments = parser.parse_args()
    reports = sorted(arguments.folder.glob("*.xml"))
    if not reports:
        sys.exit(f"{arguments.folder} holds no test report")
    skips = skips_by_reason(reports)
    for reason, tests in skips.items():
        others = f" and {len(tests) - 1} more" if len(tests) > 1 else ""
        print(f"Skipped {tests[0]}{others}: {reason}")
    unexcused = [reason for reason in skips if not EXCUSED.search(reason)]
    if arguments.strict and unexcused:
        sys.exit(f'In CI a test may skip only for want of a "GPU" or an "optional" file, and not for: {unexcused}')


if __name__ == "__main__":
    main()
