"""Runs CTest, except for the tests on the host harness that passed before with the same input.

Emulating a GPU is slow, and most changes leave the kernels alone. Every other test always runs.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

SETTINGS = re.compile(r"GTEST_(?!OUTPUT)|RC_|UNSPOOL_(TEST|CARD)_|\w+SAN_OPTIONS")


def fingerprint(test: dict[str, Any], data: Path) -> str:
    """Equal in every clone. The processor counts because the C library chooses its code by it."""
    program, *arguments = test["command"]
    libraries = re.findall(r"=> (/\S+)", subprocess.run(["ldd", program], capture_output=True, text=True).stdout)
    data_files = sorted(path for path in data.rglob("*") if path.is_file())
    facts = [
        arguments,
        [each["value"] for each in test["properties"] if each["name"] == "ENVIRONMENT"],
        sorted(item for item in os.environ.items() if SETTINGS.match(item[0])),
        re.findall(r"^(?:flags|Features)\s.*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:1],
        [str(path.relative_to(data)) for path in data_files],
        [hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in [program, *libraries, *data_files]],
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="where the reports of passes are kept")
    parser.add_argument("--data", type=Path, required=True, help="the folder of the files that tests read")
    parser.add_argument("--reports", type=Path, required=True, help="an empty folder for GoogleTest's reports")
    parser.add_argument("ctest", nargs="+", help="CTest's command, after --")
    arguments = parser.parse_args()
    for folder in (arguments.cache, arguments.reports):
        folder.mkdir(parents=True, exist_ok=True)

    unchanged, to_record = [], {}
    for test in json.loads(subprocess.check_output([*arguments.ctest, "--show-only=json-v1"]))["tests"]:
        # A test whose program is missing has no command, and CTest reports it.
        if not test["name"].endswith("_on_harness") or "command" not in test:
            continue
        record = arguments.cache / fingerprint(test, arguments.data)
        report = arguments.reports / f"{Path(test['command'][0]).name}.xml"
        if record.exists():
            # The report stands in for the run, so that its skips are still listed and judged.
            shutil.copy(record, report)
            unchanged.append(test["name"])
        else:
            to_record[report] = record

    print("Passed before with the same input:", ", ".join(unchanged) or "none", flush=True)
    command = [*arguments.ctest, "--exclude-regex", "|".join(f"^{name}$" for name in unchanged) or "^$"]
    if status := subprocess.call(command, env=os.environ | {"GTEST_OUTPUT": f"xml:{arguments.reports}/"}):
        sys.exit(status)
    for report, record in to_record.items():
        Path(shutil.copy(report, record.with_suffix(f".{os.getpid()}"))).replace(record)


if __name__ == "__main__":
    main()
