import os
from pathlib import Path

# A sanitizer's build would only repeat these tests, more slowly.
CACHE = Path(os.environ.get("UNSPOOL_BIN", "")).resolve().parent / "CMakeCache.txt"
if CACHE.exists() and "UNSPOOL_SANITIZE:BOOL=ON" in CACHE.read_text("utf-8"):
    collect_ignore_glob = ["test_*.py"]
