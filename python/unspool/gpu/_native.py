"""The extension, or a stand-in that says why there is none."""

from importlib import import_module
from typing import TYPE_CHECKING

from .._errors import Error

__all__ = ["native"]


class _Missing:
    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Error("this unspool was built without CUDA: install a GPU wheel, or build it with nvcc on the PATH")


if TYPE_CHECKING:
    from .. import _gpu as native
else:
    try:
        native = import_module("unspool._gpu")
    except ModuleNotFoundError:
        native = _Missing()
