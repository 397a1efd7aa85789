"""Several GPUs and machines, on Ray: `generate` and `embed` for batch jobs, `serve` or `application` for HTTP.

It needs the optional extra: pip install 'unspool[ray]'
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["application", "embed", "generate", "serve"]


def _load(module: str) -> object:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        advice = f"unspool.ray needs Ray, with Data and Serve: pip install 'unspool[ray]' ({error})"
        raise ModuleNotFoundError(advice, name=error.name) from error


_load("ray.actor")

if TYPE_CHECKING:
    from unspool.ray._data import generate
    from unspool.ray._embed import embed
    from unspool.ray._serve import application, serve
else:
    # Data and Serve each take seconds to import, and a worker needs only one.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = {"embed": "_embed", "generate": "_data"}.get(name, "_serve")
        return getattr(_load(f"{__name__}.{module}"), name)
