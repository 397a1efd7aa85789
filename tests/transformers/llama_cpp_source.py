"""The parts of llama.cpp's source that scripts/test-transformers fetches."""

import os
from pathlib import Path

ROOT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "unspool/llama.cpp"
TEMPLATES = ROOT / "models/templates"
VOCABULARIES = ROOT / "models"
CONVERTER = ROOT / "conversion/base.py"
GGUF_PACKAGE = ROOT / "gguf-py"
