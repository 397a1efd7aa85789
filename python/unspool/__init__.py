"""Turns a Hugging Face checkpoint into text, on the CPU or an NVIDIA GPU.

    import unspool

    model = unspool.Model("openai-community/gpt2")
    print(model.generate("Once upon a time", max_tokens=20).text)

`unspool.gpu`, `unspool.ray` and `unspool.torch` are loaded when they are first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from unspool import _engine
from unspool._errors import Error, InputError
from unspool._model import Model
from unspool._prefix import install_prefix
from unspool._reply import Reply
from unspool._requests import ContextFile, Fields, Prompt, Request
from unspool._results import Choice, Chunk, Info, Result, Stats, TokenLogprob, ToolCall, ToolCallPiece
from unspool._service import Service
from unspool._stream import Stream
from unspool._texts import TextOptions

__all__ = [
    "Choice",
    "Chunk",
    "ContextFile",
    "Error",
    "Fields",
    "Info",
    "InputError",
    "Model",
    "Prompt",
    "Reply",
    "Request",
    "Result",
    "Service",
    "Stats",
    "Stream",
    "TextOptions",
    "TokenLogprob",
    "ToolCall",
    "ToolCallPiece",
    "install_prefix",
]
__version__: str = _engine.version()

if TYPE_CHECKING:
    from unspool import gpu as gpu
    from unspool import ray as ray
    from unspool import torch as torch
else:

    def __getattr__(name):
        if name in ("gpu", "ray", "torch"):
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
